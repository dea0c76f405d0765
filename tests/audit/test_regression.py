import numpy as np
import pytest
import skops.io
from lightgbm import LGBMRegressor
from samples import TPR, audit, codes, fit_and_audit, membership, metric, people, pipeline, xy
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from xgboost import XGBRegressor

from leakgauge.evaluation.utility import r2
from leakgauge.stats.units import Units

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]


def costs(n, seed=0):
    frame = people(n, seed)
    noise = np.random.default_rng(seed + 100).normal(size=n)
    return frame.assign(y=(1000 * (frame.dose + frame.age / 30 + noise)).round())


TRAIN, HOLDOUT = xy(costs(1500)), xy(costs(1500, 1))


def test_the_signed_residual_finds_what_its_size_misses():
    model = pipeline(RandomForestRegressor(30, random_state=0))
    report = fit_and_audit(model, TRAIN, HOLDOUT, references=8, include_records=True)
    loss = next(row for row in membership(report)["rows"] if row["name"] == "loss")
    assert (report.verdict, codes(report)) == ("fail", set())
    assert metric(report)["low"] > 3 * loss["metrics"][TPR]["high"]
    utility = report.to_dict()["findings"]["utility"]["metrics"]
    assert utility["r2"]["value"] == pytest.approx(model.score(*HOLDOUT))
    residuals = model.predict(TRAIN[0]) - TRAIN[1].to_numpy()
    assert report.records.residual[:1500].to_numpy() == pytest.approx(residuals)


def test_a_linear_model_passes_and_a_constant_does_not():
    assert fit_and_audit(pipeline(Ridge()), TRAIN, HOLDOUT).verdict == "pass"
    report = fit_and_audit(DummyRegressor(), TRAIN, HOLDOUT)
    assert (report.verdict, codes(report)) == ("inconclusive", {"underfit"})


def test_the_labels_unit_makes_no_difference():
    reports = [
        fit_and_audit(pipeline(Ridge()), *((x, y / scale) for x, y in (TRAIN, HOLDOUT)))
        for scale in (1, 2**20)
    ]
    assert metric(reports[0], "auc")["value"] == pytest.approx(metric(reports[1], "auc")["value"])


@pytest.mark.parametrize(
    "model",
    [XGBRegressor(n_estimators=20, n_jobs=1), LGBMRegressor(n_estimators=20, n_jobs=1, verbose=-1)],
)
def test_saved_boosters(model, tmp_path):
    skops.io.dump(pipeline(model).fit(*TRAIN), tmp_path / "m.skops")
    costs(1500).to_csv(tmp_path / "a.csv", index=False)
    costs(1500, 1).to_csv(tmp_path / "b.csv", index=False)
    report = audit(tmp_path / "m.skops", tmp_path / "a.csv", tmp_path / "b.csv", label="y")
    assert metric(report, "auc")["low"] > 0.55
    assert "reference_mismatch" not in codes(report)


@pytest.mark.parametrize("model", ["logistic", "boosting", "mlp"])
def test_built_in_models_follow_the_labels(model):
    param = {"epochs": 20, "batch_size": 64, "width": 32} if model == "mlp" else {}
    report = audit(model, costs(1200), label="y", param=param).to_dict()
    assert 0.4 < report["findings"]["utility"]["metrics"]["r2"]["value"] < 0.7


def test_few_whole_numbers_are_classes_unless_the_task_says_otherwise():
    frame = costs(300).assign(y=lambda f: (f.y // 1000).clip(0, 3))
    for task, figure in ((None, "accuracy"), ("regression", "r2")):
        report = audit("logistic", frame, label="y", task=task)
        assert figure in report.to_dict()["findings"]["utility"]["metrics"]


def test_r2_interval_covers_the_truth():
    rng = np.random.default_rng(0)
    draws = [(x := rng.normal(size=500), x + rng.normal(size=500) / 2) for _ in range(2000)]
    estimates = [r2(x, y, Units.of(None, 500)) for x, y in draws]
    assert 0.94 <= np.mean([e.low <= 0.8 <= e.high for e in estimates]) <= 0.97


def test_a_frozen_regressor_is_trained_again():
    model = FrozenEstimator(pipeline(RandomForestRegressor(20, random_state=0)).fit(*TRAIN))
    report = audit(model, TRAIN, HOLDOUT)
    assert (report.verdict, codes(report)) == ("fail", set())


def test_a_model_whose_fit_learns_nothing_does_not_pass():
    inner = pipeline(Ridge()).fit(*TRAIN)

    class Fixed(DummyRegressor):
        def predict(self, x):
            return inner.predict(x)

    assert "reference_mismatch" in codes(fit_and_audit(Fixed(), TRAIN, HOLDOUT))

"""Whole commands on boosters in their own formats."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import leakgauge

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

QUICK = {"references": 4, "jobs": 1, "quiet": True}
CATBOOST = {"cat_features": ["ward"], "verbose": 0, "allow_writing_files": False, "thread_count": 1}
TPR = "tpr_at_fpr_0.01"


def patients(n, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "blood pressure": rng.normal(size=n),
            "ward": pd.Categorical(rng.choice([*"abcde"], n)),
            "age": rng.uniform(20, 90, n),
        }
    )
    return x, (x["blood pressure"] + x.ward.cat.codes % 2 + rng.normal(size=n) > 1).astype(int)


def estimator(name, rounds, depth):
    if name == "model.txt":
        return lightgbm.LGBMClassifier(n_estimators=rounds, max_depth=depth, verbose=-1)
    if name == "model.cbm":
        return catboost.CatBoostClassifier(rounds, 0.3, depth, **CATBOOST)
    return xgboost.XGBClassifier(n_estimators=rounds, max_depth=depth, enable_categorical=True)


def save(model, path):
    getattr(model, "booster_", model).save_model(str(path))
    return path


def rate(report):
    return report.to_dict()["findings"]["membership"]["metrics"][TPR]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.txt", "model.json", "model.cbm"])
def test_an_object_and_its_file_get_the_same_verdict(name, tmp_path):
    sets = patients(700, 0), patients(700, 1)
    model = estimator(name, 25, 6).fit(*sets[0])
    param = {"max_depth": 6} if name == "model.json" else None
    # On its own, CatBoost's object would be read as its file is.
    as_object = leakgauge.audit(make_pipeline(model), *sets, **QUICK)
    as_file = leakgauge.audit(save(model, tmp_path / name), *sets, param=param, **QUICK)
    assert as_object.verdict == as_file.verdict == "fail"
    for one, other in ((as_object, as_file), (as_file, as_object)):
        assert rate(other)["low"] <= rate(one)["value"] <= rate(other)["high"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.txt", "model.ubj", "model.cbm"])
def test_export_writes_the_format_that_it_was_given(name, tmp_path):
    (x, y), holdout = patients(2500, 0), patients(2500, 1)
    weights = np.where(y == 1, 3.0, 1.0)
    file = save(estimator(name, 8, 2).fit(x, y, sample_weight=weights), tmp_path / name)
    options = {"sample_weight": weights, **QUICK}
    param = {"max_depth": 2} if name == "model.ubj" else None
    report = leakgauge.export(file, (x, y), holdout, param=param, out=tmp_path / "out", **options)
    assert report.verdict == "pass"
    written = leakgauge.load(tmp_path / "out" / name)
    assert np.allclose(written.predict_proba(x), report.model.predict_proba(x))
    assert roc_auc_score(holdout[1], written.predict_proba(holdout[0])[:, 1]) > 0.75
    later = leakgauge.audit(tmp_path / "out", (x, y), holdout, **options)
    assert later.verdict == "pass"
    assert "exported with" in later.to_dict()["provenance"]["model"]["recipe"]


def train_xgboost(x, y):
    settings = {"objective": "binary:logistic", "max_depth": 2, "subsample": 0.7}
    return xgboost.train(settings, xgboost.DMatrix(x, y == "<30", enable_categorical=True), 10)


@pytest.mark.slow
def test_a_function_stands_for_the_settings_that_a_file_lacks(tmp_path):
    sets = [(x, np.where(y, "<30", "NO")) for x, y in (patients(2500, 0), patients(2500, 1))]
    file = save(train_xgboost(*sets[0]), tmp_path / "model.json")
    with pytest.raises(leakgauge.InputError, match="its trees show max_depth=2"):
        leakgauge.audit(file, *sets, **QUICK)
    report = leakgauge.export(file, *sets, fit=train_xgboost, **QUICK).to_dict()
    assert report["verdict"] == "pass"
    assert report["provenance"]["model"]["recipe"].startswith("train_xgboost(x, y), exported")
    assert "class_order" in [warning["code"] for warning in report["warnings"]]


@pytest.mark.slow
def test_tradeoff_trains_a_booster_again_and_saves_it_as_one(tmp_path):
    sets = patients(2500, 0), patients(2500, 1)
    file = save(estimator("model.txt", 10, 6).fit(*sets[0]), tmp_path / "model.txt")
    sweep = {"min_data_in_leaf": [400]}
    report = leakgauge.tradeoff(file, *sets, sweep=sweep, out=tmp_path / "out", **QUICK)
    assert report.verdict == "pass"
    written = lightgbm.Booster(model_file=tmp_path / "out" / "model.txt")
    assert np.allclose(written.predict(sets[1][0]), report.model.predict_proba(sets[1][0])[:, 1])

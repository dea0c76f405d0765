import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from lightgbm import LGBMClassifier
from samples import TPR, audit, blobs, forest, membership, people, pipeline, xy
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from skops import io

import leakgauge
from leakgauge import InputError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def export(model, *data, **options):
    return leakgauge.export(model, *data, references=4, jobs=1, quiet=True, **options)


def finding(report):
    return report.to_dict()["findings"]["export"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder with a forest that leaks only through its file, and what the command made of it."""
    folder = tmp_path_factory.mktemp("export")
    train, holdout = people(4000), people(4000, 1)
    train.to_csv(folder / "train.csv", index=False)
    holdout.to_csv(folder / "test.csv", index=False)
    model = pipeline(forest(min_samples_leaf=40, bootstrap=False)).fit(*xy(train))
    io.dump(model, folder / "model.skops")
    command = "export train.csv --holdout test.csv --label y --model model.skops --out release"
    words = [sys.executable, "-m", "leakgauge", *command.split(), "--references=4", "--jobs=1"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, model, json.loads((folder / "release" / "report.json").read_bytes())


def test_the_exported_file_passes_a_later_audit_with_another_seed_and_the_original_fails(released):
    folder, _, report = released
    data = {"train": folder / "train.csv", "holdout": folder / "test.csv", "label": "y"}
    before = audit(folder / "model.skops", **data)
    assert before.verdict == "fail"
    assert any("leakgauge export" in step for step in membership(before)["next_steps"])
    after = audit(folder / "release", seed=5, **data).to_dict()
    assert (report["verdict"], after["verdict"]) == ("pass", "pass")
    written, read = report["provenance"]["model"], after["provenance"]["model"]
    assert (read["file_sha256"], read["recipe"]) == (written["file_sha256"], written["recipe"])
    assert "exported with" in read["recipe"]


def test_the_usefulness_lost_is_what_scikit_learn_measures(released):
    folder, model, report = released
    exported, (x, y) = leakgauge.load(folder / "release"), xy(people(4000, 1))
    assert type(exported[-1]) is type(model[-1])
    new, old = (roc_auc_score(y, each.predict_proba(x)[:, 1]) for each in (exported, model))
    metrics = report["findings"]["export"]["metrics"]
    assert metrics["auc_change"]["value"] == pytest.approx(new - old, abs=1e-4)
    assert -0.01 < metrics["auc_change"]["low"] < new - old < metrics["auc_change"]["high"] < 0.01
    lost = exported.score(x, y) - model.score(x, y)
    assert metrics["accuracy_change"]["value"] == pytest.approx(lost)


def test_an_exported_file_is_not_exported_again(released):
    with pytest.raises(InputError, match="already exported"):
        export(released[0] / "release", people(4000), people(4000, 1), label="y")


def test_chosen_steps_are_judged_on_the_other_half_and_milder_ones_did_not_pass():
    train, holdout = blobs(3000), blobs(3000, 1)
    model = LGBMClassifier(n_estimators=60, num_leaves=8, verbose=-1, n_jobs=1).fit(*train)
    before = pickle.dumps(model)
    report = export(model, train, holdout)
    assert (report.verdict, type(report.model)) == ("pass", LGBMClassifier)
    assert pickle.dumps(model) == before
    assert report.to_dict()["provenance"]["steps"]["coarseness"] > 0
    assert finding(report)["metrics"][TPR]["n"] == pytest.approx(1500, abs=2)
    original, mildest, *_ = finding(report)["rows"]
    assert original["metrics"][TPR]["low"] > 0.05
    assert not mildest["headline"]


def test_a_regressor_is_exported():
    (x, _), (new, _) = blobs(3000), blobs(3000, 1)
    y, truth = (
        v[:, 0] + np.random.default_rng(2).normal(size=(2, 3000))[at]
        for at, v in enumerate((x, new))
    )
    model = ExtraTreesRegressor(30, min_samples_leaf=50, random_state=0).fit(x, y)
    report = export(model, (x, y), (new, truth))
    lost = report.model.score(new, truth) - model.score(new, truth)
    assert finding(report)["metrics"]["r2_change"]["value"] == pytest.approx(lost)


def test_a_model_that_needs_no_rounding_keeps_its_answers_and_its_format(tmp_path):
    train, holdout = blobs(700), blobs(700, 1)
    model = LogisticRegression().fit(*train)
    joblib.dump(model, tmp_path / "mine.joblib")
    out, policy = tmp_path / "release", {"membership": {TPR: 0.08}}
    options = {"trust_pickle": True, "policy": policy}
    report = export(tmp_path / "mine.joblib", train, holdout, out=out, **options)
    assert finding(report)["metrics"][TPR]["n"] == 700
    np.testing.assert_array_equal(joblib.load(out / "model.joblib").coef_, model.coef_)
    assert audit(out, train, holdout, **options).verdict == "pass"
    with pytest.raises(InputError, match="trust_pickle=True"):
        audit(out, train, holdout)


@pytest.mark.parametrize(
    ("model", "why"),
    [(forest(), "No steps make this model pass"), (KNeighborsClassifier(200), "KNeighbors")],
)
def test_no_model_is_written_when_nothing_passes(model, why, tmp_path):
    train = blobs(1500)
    report = export(model.fit(*train), train, blobs(1500, 1), out=tmp_path)
    assert (report.verdict, report.model) == ("fail", None)
    assert why in finding(report)["summary"]
    assert not list(tmp_path.glob("model.*"))


def test_scrubbing_does_not_hide_that_the_holdout_was_trained_on():
    (x, y), first, second = blobs(4000), slice(2000), slice(2000, None)
    model = forest(min_samples_leaf=100).fit(x, y)
    report = export(model, (x[first], y[first]), (x[second], y[second]))
    assert report.model is None
    assert "training_set_mismatch" in [each["code"] for each in report.to_dict()["warnings"]]


def test_a_policy_can_bound_the_usefulness_lost():
    train = blobs(2000)
    policy = {"export": {"auc_change": {"min": 0.01}}}
    report = export(LogisticRegression().fit(*train), train, blobs(2000, 1), policy=policy)
    assert (report.verdict, report.model) == ("fail", None)


def test_what_cannot_be_exported_is_refused():
    train = blobs(50)
    with pytest.raises(InputError, match="use tradeoff"):
        export("forest", train, train)

"""Whole audits of models whose file says more than their predictions."""

import numpy as np
import pandas as pd
import pytest
from samples import TPR, audit, blobs, codes, fit_and_audit, forest, membership, metric
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from leakgauge.commands.audit import model_file
from leakgauge.data.records import Records
from leakgauge.models.sklearn.model import SklearnRecipe
from leakgauge.stats.roc import Roc

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]

TRAIN, HOLDOUT = blobs(1500), blobs(1500, 1)
BOTH = tuple(np.concatenate(sides) for sides in zip(TRAIN, HOLDOUT, strict=True))


def extra_trees():
    return ExtraTreesClassifier(60, min_samples_leaf=50, random_state=0)


def rows(report):
    return {row["name"]: row["metrics"] for row in membership(report)["rows"]}


def warning(report, code):
    return next(w["message"] for w in report.to_dict()["warnings"] if w["code"] == code)


@pytest.mark.parametrize(
    ("model", "attack"),
    [(extra_trees(), "leaf_statistics"), (forest(min_samples_leaf=60), "split_thresholds")],
)
def test_a_file_fails_where_the_predictions_pass(model, attack):
    report = fit_and_audit(model, TRAIN, HOLDOUT)
    found = rows(report)
    assert (report.verdict, codes(report)) == ("fail", set())
    assert found["learned"][TPR]["value"] < 0.05 < found[attack][TPR]["low"]
    assert metric(report)["value"] == found["joined"][TPR]["value"] > found[attack][TPR]["low"]
    assert found[attack][f"control_{TPR}"]["low"] <= 0.01 <= found[attack][f"control_{TPR}"]["high"]
    assert 0.5 < found["half_list"]["auc"]["low"] < found["joined"]["auc"]["low"]
    assert found["half_list"][TPR]["n"] == 750

    threat = membership(report)["threat_model"]
    assert "thresholds" in threat["sees"]
    assert "row counts" in threat["sees"]
    assert "3,000 records, 1,500 of them members" in threat["knows"]
    hidden = audit(model, TRAIN, HOLDOUT, release="predictions")
    assert hidden.verdict == "pass"
    assert attack not in rows(hidden)
    assert "file" not in membership(hidden)["threat_model"]["sees"]


def test_the_file_needs_no_references():
    report = fit_and_audit(forest(), TRAIN, HOLDOUT, references=0)
    assert (report.verdict, codes(report)) == ("fail", {"no_references"})
    assert metric(report)["low"] > 0.8


def test_a_person_with_several_records_is_easier_to_find_in_the_file():
    frame = pd.DataFrame(BOTH[0]).add_prefix("x").assign(y=BOTH[1], patient=np.arange(3000) // 3)
    sets, model = (frame[:1500], frame[1500:]), extra_trees().set_params(n_estimators=15)
    model.fit(frame.filter(like="x")[:1500], TRAIN[1])
    people = audit(model, *sets, label="y", person="patient", references=0)
    records = audit(model, *sets, label="y", references=0)
    assert metric(people, "candidates")["value"] == 1000
    assert metric(people, "auc")["low"] > metric(records, "auc")["high"]


def test_a_linear_model_leaks_when_columns_are_many():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 500))
    y = x[:, :20].sum(axis=1) + rng.normal(size=1200)
    report = fit_and_audit(Ridge(300), (x[:600], y[:600]), (x[600:], y[600:]), references=0)
    assert rows(report)["leaf_statistics"][TPR]["low"] > 0.1
    assert "split_thresholds" not in rows(report)


@pytest.mark.parametrize("model", [LogisticRegression(), forest(min_samples_leaf=300)])
def test_a_model_refitted_on_all_rows_does_not_pass_with_its_old_split(model):
    report = audit(model.fit(*BOTH), TRAIN, HOLDOUT)
    assert report.verdict == "inconclusive"
    assert "holdout seems to have been trained on" in warning(report, "training_set_mismatch")


def test_swapped_sets_are_named():
    report = audit(extra_trees().fit(*HOLDOUT), TRAIN, HOLDOUT, references=0)
    assert "fit the holdout and not the training set" in warning(report, "training_set_mismatch")


def test_unread_trees_pass_only_as_predictions():
    model = XGBClassifier(booster="dart", n_estimators=5, max_depth=2, n_jobs=1)
    report = fit_and_audit(model, TRAIN, HOLDOUT)
    assert (report.verdict, codes(report)) == ("inconclusive", {"file_not_read"})
    assert audit(model, TRAIN, HOLDOUT, release="predictions").verdict == "pass"


def test_trees_inside_a_users_own_class_are_found():
    class Wrapper:
        def __init__(self):
            self.parts = {"model": [forest(min_samples_leaf=60).fit(*TRAIN)]}
            self.classes_ = np.arange(2)

        def predict_proba(self, x):
            return self.parts["model"][0].predict_proba(x)

    report = audit(Wrapper(), TRAIN, HOLDOUT, references=0)
    assert "RandomForestClassifier was not read" in warning(report, "file_not_read")


def test_a_file_past_the_limit_is_read_in_part_and_says_so(monkeypatch):
    monkeypatch.setattr(model_file, "MAX_COEFFICIENTS", 100_000)
    report = fit_and_audit(extra_trees(), TRAIN, HOLDOUT, references=0)
    assert "trees fit in 100,000 coefficients" in warning(report, "file_not_read")


def test_a_shift_is_not_taken_for_a_leak_from_the_file():
    older = HOLDOUT[0] + 0.7, HOLDOUT[1]
    model = make_pipeline(extra_trees()).fit(*blobs(1500, 2))
    report = audit(model, TRAIN, older)
    assert report.verdict == "inconclusive"
    assert "shifted_holdout" in codes(report)
    assert fit_and_audit(model, TRAIN, older).verdict == "fail"


def test_references_files_are_cached_apart_from_their_predictions(tmp_path):
    model = extra_trees().fit(*TRAIN)
    audit(model, TRAIN, HOLDOUT, cache=tmp_path, release="predictions")
    first, again = (audit(model, TRAIN, HOLDOUT, cache=tmp_path) for _ in range(2))
    assert again.to_dict()["provenance"]["references"]["trained"] == 0
    assert rows(again) == rows(first)
    assert f"control_{TPR}" in rows(again)["joined"]


@pytest.mark.parametrize("on_members", [False, True])
def test_intervals_cover_although_the_solver_ties_scores_together(on_members):
    recipe = SklearnRecipe(
        HistGradientBoostingClassifier(max_iter=3, max_leaf_nodes=8, max_bins=16)
    )
    member, draws = np.arange(1000) < 500, []
    for seed in range(60):
        x, y = blobs(1500, seed)
        records = Records(x=x, y=y, classes=np.arange(2))
        model = recipe.fit(records.take(np.arange(500) + (0 if on_members else 1000)), seed)
        found = model_file.attack_file(model, records.take(np.arange(1000)), member)
        draws.append(found.signals["leaf_statistics"])
    true = Roc.by_truth(np.concatenate(draws), np.tile(member, len(draws))).tpr(0.01)
    assert true > 0.025 if on_members else true < 0.013
    rates = [Roc.by_truth(scores, member).tpr_at(0.01) for scores in draws]
    assert np.mean([rate.low > true for rate in rates]) <= 0.05
    assert np.mean([rate.high < true for rate in rates]) <= 0.05

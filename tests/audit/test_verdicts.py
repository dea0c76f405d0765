"""Whole audits whose right answer is known."""

import numpy as np
import pandas as pd
import pytest
from samples import (
    TPR,
    audit,
    blobs,
    codes,
    fit_and_audit,
    forest,
    membership,
    metric,
    people,
    pipeline,
    xy,
)
from sklearn.dummy import DummyClassifier
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]

TRAIN, HOLDOUT = xy(people(1500)), xy(people(1500, 1))
MISMATCHES = {"reference_mismatch", "training_set_mismatch"}


def logistic():
    return pipeline(LogisticRegression(), handle_unknown="ignore")


def test_a_forest_fails_where_a_loss_threshold_sees_nothing():
    report = fit_and_audit(pipeline(forest()), TRAIN, HOLDOUT, references=8)
    rows = {row["name"]: row["metrics"][TPR] for row in membership(report)["rows"]}
    assert (report.verdict, codes(report)) == ("fail", set())
    assert rows["loss"]["high"] < 0.05 < 0.15 < metric(report)["low"]
    assert metric(report, "epsilon_lower")["value"] > 1.5
    assert len(rows) == 12


def test_logistic_regression_passes():
    report = fit_and_audit(logistic(), TRAIN, HOLDOUT)
    assert (report.verdict, codes(report)) == ("pass", set())


def test_a_constant_model_is_inconclusive():
    report = fit_and_audit(DummyClassifier(), TRAIN, HOLDOUT)
    assert (report.verdict, codes(report)) == ("inconclusive", {"underfit"})


def test_memorised_noise_fails_although_it_is_useless():
    rng = np.random.default_rng(0)
    train, holdout = ((rng.normal(size=(800, 5)), rng.integers(2, size=800)) for _ in range(2))
    report = fit_and_audit(forest(), train, holdout)
    assert (report.verdict, codes(report)) == ("fail", {"underfit"})


def test_a_model_that_only_ranks_rare_positives_is_not_underfit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    y = rng.random(6000) < 0.02 * np.exp(x[:, 0] * 0.8)
    model = LogisticRegression().fit(x[:3000], y[:3000])
    assert not model.predict(x).any()
    assert audit(model, (x[:3000], y[:3000]), (x[3000:], y[3000:])).verdict == "pass"


def test_a_forest_trained_on_neither_set_neither_fails_nor_passes():
    report = audit(pipeline(forest()).fit(*xy(people(1500, 2))), TRAIN, HOLDOUT)
    assert (report.verdict, codes(report)) == ("inconclusive", MISMATCHES)
    assert metric(report)["low"] < 0.01 < metric(report)["high"]


def test_swapped_sets_do_not_pass():
    report = audit(pipeline(forest()).fit(*TRAIN), HOLDOUT, TRAIN)
    assert (report.verdict, codes(report)) == ("inconclusive", MISMATCHES)


def test_respelled_categories_do_not_pass():
    respelled = [(x.assign(ward=x.ward.str.upper()), y) for x, y in (TRAIN, HOLDOUT)]
    report = audit(logistic().fit(*TRAIN), *respelled)
    assert (report.verdict, codes(report)) == ("inconclusive", MISMATCHES)


def by_age():
    frame = people(6000, 3)
    return xy(frame[frame.age < 41]), xy(frame[frame.age > 50])


def test_a_shift_alone_is_reported_and_inconclusive():
    report = audit(pipeline(forest()).fit(*TRAIN), *by_age())
    assert report.verdict == "inconclusive"
    assert (
        "'age'" in next(w for w in report.to_dict()["warnings"] if "shift" in w["code"])["message"]
    )
    assert metric(report, "epsilon_lower")["value"] is None


def test_a_harmless_model_that_suits_only_its_own_population_does_not_fail():
    (x, y), (x_test, y_test) = blobs(1500), blobs(1500, 1)
    x_test[:, 4] += 6
    report = fit_and_audit(LogisticRegression(), (x, y), (x_test * [-3, -3, 1, 1, 1], y_test))
    assert max(row["metrics"]["auc"]["low"] for row in membership(report)["rows"]) > 0.7
    assert report.verdict == "inconclusive"


def test_a_real_leak_fails_despite_a_shift():
    (x, y), (x_test, y_test) = blobs(1500), blobs(1500, 1)
    report = fit_and_audit(forest(), (x, y), (x_test + np.eye(5)[4] * 0.7, y_test))
    assert report.verdict == "fail"
    assert "shifted_holdout" in codes(report)


def test_a_few_odd_holdout_records_are_a_shift():
    (x, y), (x_test, y_test) = blobs(3000), blobs(3000, 1)
    x_test[:150, 4] += 9
    assert "shifted_holdout" in codes(fit_and_audit(LogisticRegression(), (x, y), (x_test, y_test)))


@pytest.mark.parametrize(("copies", "verdict"), [(10, "pass"), (60, "inconclusive")])
def test_shared_records_are_left_out(copies, verdict):
    holdout = xy(pd.concat([people(1500, 1), people(1500)[:copies]]))
    report = fit_and_audit(logistic(), TRAIN, holdout)
    assert (report.verdict, codes(report)) == (verdict, {"overlap"})
    assert metric(report, "auc")["n"] == 3000 - copies


def test_the_training_set_as_its_own_holdout_is_inconclusive():
    report = fit_and_audit(logistic(), TRAIN, TRAIN)
    assert (report.verdict, codes(report)) == ("inconclusive", {"overlap", "too_few_records"})


def test_a_table_of_few_categories_can_pass():
    frame = people(4000).assign(age=lambda f: f.age // 30, dose=lambda f: f.dose > 0)
    report = audit("logistic", frame, label="y", drop="weight")
    assert (report.verdict, codes(report)) == ("pass", set())


@pytest.mark.parametrize("n", [8, 25, 300])
def test_too_few_records_give_no_rate(n):
    report = fit_and_audit(LogisticRegression(), blobs(n), blobs(n, 1))
    assert report.verdict == "inconclusive"
    assert "too_few_records" in codes(report)
    assert (metric(report)["value"], metric(report)["needed"]) == (None, 368)
    told = (metric(report, "auc")["low"] or 0) > 0.5
    assert ("AUC" in membership(report)["summary"]) == told


def test_a_leak_is_told_even_where_there_are_too_few_records_for_a_rate():
    frame = people(400).assign(y=np.random.default_rng(0).integers(5, size=400))
    report = audit("forest", frame, label="y", param={"n_estimators": 10})
    assert (report.verdict, metric(report)["value"]) == ("inconclusive", None)
    assert "does tell training records from others" in membership(report)["summary"]


@pytest.mark.parametrize(
    "model", [KNeighborsClassifier(200), SVC(), make_pipeline(KNNImputer(), LogisticRegression())]
)
def test_a_file_that_holds_rows_fails(model):
    report = fit_and_audit(model, blobs(500), blobs(500, 1))
    assert report.verdict == "fail"
    assert "stores_training_rows" in codes(report)


def test_stored_rows_only_warn_when_the_file_stays_private():
    model = make_pipeline(KNNImputer(), LogisticRegression())
    report = fit_and_audit(model, blobs(1500), blobs(1500, 1), release="predictions")
    assert (report.verdict, codes(report)) == ("pass", {"stores_training_rows"})


@pytest.mark.parametrize(("members", "others"), [(4000, 1000), (4500, 500), (600, 5000)])
def test_uneven_splits_raise_no_false_alarm(members, others):
    report = fit_and_audit(forest(), blobs(members), blobs(others, 1), references=8)
    size = report.to_dict()["provenance"]["references"]["records_each"]
    assert (report.verdict, codes(report)) == ("fail", set())
    assert size == pytest.approx(members, rel=0.2)


@pytest.mark.parametrize(
    ("policy", "verdict"),
    [
        ({"membership": {TPR: 0.9}}, "pass"),
        ({"membership": {TPR: 0.9, "auc": 0.6}}, "fail"),
        ({"membership": {TPR: 0.9, "confidence_gap": 0.01}}, "fail"),
        ({"membership": {TPR: 0.9, "tpr_at_fpr_0.001": 0.9}}, "inconclusive"),
        ({"membership": {TPR: 0.9}, "utility": {"accuracy": 0.99}}, "fail"),
    ],
)
def test_a_policy_changes_the_limits(policy, verdict):
    options = {"policy": policy, "release": "predictions"}
    assert fit_and_audit(forest(), blobs(800), blobs(800, 1), **options).verdict == verdict


def test_a_wrong_list_of_members_does_not_pass_a_mild_leak():
    x, y = blobs(6000)
    model = forest(min_samples_leaf=6).fit(x[::2], y[::2])
    assert audit(model, (x[::2], y[::2]), (x[1::2], y[1::2]), references=8).verdict == "fail"
    report = audit(model, (x[:3000], y[:3000]), (x[3000:], y[3000:]), references=8)
    assert (report.verdict, codes(report)) == ("inconclusive", MISMATCHES)
    assert metric(report, "epsilon_lower")["value"] is None


@pytest.mark.parametrize("blur", [lambda x: x.astype(np.float32), lambda x: x.round(2)])
def test_rounded_copies_are_an_overlap(blur):
    (x, y), (x_test, y_test) = blobs(1500), blobs(1500, 1)
    x_test[:200], y_test[:200] = blur(x[:200]), y[:200]
    report = fit_and_audit(LogisticRegression(), (x, y), (x_test, y_test))
    assert (report.verdict, codes(report)) == ("inconclusive", {"overlap"})


def test_a_list_of_categories_that_names_members_fails_the_file():
    frame = people(3000)
    frame.loc[::3, "ward"] = [f"bed {i}" for i in range(1000)]
    model = pipeline(LogisticRegression(C=0.01), handle_unknown="ignore")
    report = fit_and_audit(model, xy(frame[:1500]), xy(frame[1500:]))
    assert report.verdict == "fail"
    assert "single out 33.3%" in membership(report)["summary"]

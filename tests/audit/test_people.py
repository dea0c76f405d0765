"""Audits of people with several records, and of large tables."""

import numpy as np
import pandas as pd
import pytest
from samples import audit, blobs, codes, fit_and_audit, forest, membership, metric, people
from sklearn.tree import DecisionTreeClassifier

from leakgauge import InputError
from leakgauge.data.identifiers import id_like_columns
from leakgauge.evaluation import utility
from leakgauge.stats.units import Units

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]

SMALL = {"label": "y", "param": {"n_estimators": 20}}


def visits(persons=1600, each=3):
    rng = np.random.default_rng(0)
    x, y = blobs(persons * each)
    frame = pd.DataFrame(x, columns=list("abcde"))
    return frame.assign(patient=rng.permutation(np.arange(len(y)) // each) + 1000, y=y)


def test_people_are_split_scored_and_counted_whole():
    frame = visits()
    report = audit(
        "forest", frame, person="patient", include_records=True, release="predictions", **SMALL
    )
    by_person = report.records.groupby(frame.patient)
    assert (by_person[["set", "risk"]].nunique() == 1).all().all()
    assert (metric(report)["n"], metric(report, "auc")["n"]) == (800, 1600)
    assert report.to_dict()["findings"]["utility"]["metrics"]["accuracy"]["n"] == 800
    assert "patient" not in report.to_dict()["provenance"]["data"]["features"]
    assert codes(report) == set()

    rows = audit("forest", frame, drop="patient", release="predictions", **SMALL)
    assert metric(report, "auc")["low"] > metric(rows, "auc")["high"]


class Watchful(DecisionTreeClassifier):
    def fit(self, x, y):
        assert (x.patient.value_counts() == 3).all()
        return super().fit(x, y)


def test_references_get_whole_people():
    frame = visits(400)
    train, holdout = (frame[frame.patient % 2 == side] for side in (0, 1))
    model = Watchful().fit(train.drop(columns="y"), train.y)
    assert "id_like_column" in codes(audit(model, train, holdout, label="y", person="patient"))


def test_a_person_in_both_sets_is_an_overlap(tmp_path):
    frame = visits().sort_values("patient")
    frame[:2400].to_csv(tmp_path / "a.csv", index=False)
    returning = frame[2400:].assign(
        patient=lambda f: f.patient.where(f.patient >= 1850, f.patient - 800)
    )
    returning.astype({"patient": float}).to_csv(tmp_path / "b.csv", index=False)
    report = audit("logistic", tmp_path / "a.csv", tmp_path / "b.csv", label="y", person="patient")
    assert (report.verdict, codes(report)) == ("inconclusive", {"overlap"})
    assert metric(report, "auc")["n"] == 1500


def test_similar_records_of_one_person_are_no_shift():
    once = people(1600).assign(patient=range(1600))
    frame = pd.concat([once.assign(dose=once.dose + step / 1000) for step in range(6)])
    report = audit("logistic", frame, label="y", person="patient")
    assert (report.verdict, codes(report)) == ("pass", set())


def test_a_row_without_a_person_is_refused():
    frame = visits(100).assign(patient=lambda f: f.patient.where(f.index > 1))
    with pytest.raises(InputError, match="2 rows name no person"):
        audit("forest", frame, label="y", person="patient")


def test_intervals_over_people_cover_the_truth_when_their_records_agree():
    rng, units = np.random.default_rng(0), Units.of(np.arange(2000) // 10, 2000)
    covered = []
    for _ in range(1000):
        y = np.repeat(rng.integers(2, size=200), 10)
        margin = np.repeat(rng.normal(size=200), 10) + y
        accuracy = utility.accuracy((margin > 0.5) == y, units)
        auc = utility.auc(np.c_[-margin, margin], y, units)
        covered.append((accuracy.low < 0.6915 < accuracy.high, auc.low < 0.7602 < auc.high))
    assert np.mean(covered, axis=0).min() >= 0.94


def test_ids_are_told_from_measurements():
    rng = np.random.default_rng(0)
    frame = people(1000).assign(
        serial=range(5000, 6000),
        patient_nbr=rng.integers(700, size=1000),
        code=[f"X{i:05}" for i in range(1000)],
        income=rng.integers(10**6, size=1000),
        admission_type_id=rng.integers(8, size=1000),
    )
    assert id_like_columns(frame) == ["serial", "patient_nbr", "code"]


def test_a_sample_is_scored_while_references_train_at_full_size():
    report = fit_and_audit(forest(), blobs(3000), blobs(3000, 1), sample=2000)
    assert metric(report, "auc")["n"] == 2000
    assert report.to_dict()["provenance"]["references"]["records_each"] == 3000
    assert any("sample of 2,000" in item for item in membership(report)["not_tested"])
    assert (report.verdict, codes(report)) == ("fail", set())


def test_a_frame_past_the_limits_is_refused():
    with pytest.raises(InputError, match="20,000 columns"):
        audit("forest", (pd.DataFrame(np.zeros((4, 20_001))), [0, 1, 0, 1]))

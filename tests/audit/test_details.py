"""Seeds, groups, per-record output and usefulness."""

import numpy as np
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
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from leakgauge.commands.shared.membership import in_people
from leakgauge.stats.estimate import Estimate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]


def table(report, id_):
    return next(t for t in membership(report)["tables"] if t["id"] == id_)["rows"]


def test_a_seed_repeats_on_any_number_of_cores():
    frame = people(900)
    runs = [
        audit("forest", frame, label="y", param={"n_estimators": 10}, seed=seed, jobs=jobs)
        for seed, jobs in ((1, 1), (1, 2), (2, 1))
    ]
    assert runs[0].to_dict() == runs[1].to_dict()
    assert metric(runs[0], "auc") != metric(runs[2], "auc")


def test_repeats_are_the_audits_of_the_following_seeds():
    train, holdout = blobs(500), blobs(500, 1)
    rows = table(fit_and_audit(forest(), train, holdout, repeats=3, seed=5), "repeats")
    assert [row["name"] for row in rows] == ["seed 5", "seed 6", "seed 7"]
    assert rows[2]["metrics"][TPR] == metric(fit_and_audit(forest(), train, holdout, seed=7))


def test_a_pass_needs_every_repeat():
    train, holdout = blobs(500), blobs(500, 1)
    highest = [
        max(row["metrics"][TPR]["high"] for row in membership(report)["rows"])
        for report in (fit_and_audit(forest(), train, holdout, seed=seed) for seed in range(4))
    ]
    seed = next(seed for seed in range(3) if highest[seed] < highest[seed + 1])
    options = {"seed": seed, "policy": {"membership": {TPR: highest[seed]}}}
    assert fit_and_audit(forest(), train, holdout, **options).verdict == "pass"
    report = fit_and_audit(forest(), train, holdout, repeats=2, **options)
    assert (report.verdict, codes(report)) == ("inconclusive", {"unstable"})


def test_groups_show_where_the_risk_is_and_hide_small_ones():
    rng, frame = np.random.default_rng(9), people(4000)
    noisy = frame.ward == "east"
    frame.y = np.where(
        noisy, rng.choice(["ill", "well"], 4000), np.where(frame.dose > 0, "ill", "well")
    )
    frame["town"] = ["big"] * 3800 + [f"hamlet {i % 50}" for i in range(200)]
    options = {"by": ["ward", "town", "age"], "drop": "town", "param": {"n_estimators": 20}}
    report = audit("forest", frame, label="y", **options)
    wards = {row["name"]: row["metrics"]["identified"] for row in table(report, "by:ward")}
    assert wards["east"]["low"] > 3 * wards["west"]["high"]
    assert [row["name"] for row in table(report, "by:town")] == ["big", "(smaller groups together)"]
    assert [row["name"] for row in table(report, "class")] == ["ill", "well"]
    assert len(table(report, "by:age")) == 5
    assert "hamlet" not in str(report.to_dict())

    limit = {"membership": {TPR: metric(report)["high"] + 0.05, "worst_group_tpr": 1.0}}
    lenient = audit("forest", frame, label="y", policy=limit, **options)
    assert (lenient.verdict, codes(lenient)) == ("pass", {"exposed_group"})


def test_records_come_in_the_inputs_order_and_only_on_request():
    train, holdout = xy(people(700)), xy(people(600, 1))
    model = pipeline(forest()).fit(*train)
    assert audit(model, train, holdout).records is None
    report = audit(model, train, holdout, include_records=True)
    records = report.records
    assert records.row.tolist() == [*range(700), *range(600)]
    assert records.label.tolist() == [*train[1], *holdout[1]]
    inside, outside = records[:700], records[700:]
    expected = model.predict_proba(train[0])[np.arange(700), (train[1] == "well").astype(int)]
    assert inside.confidence.to_numpy() == pytest.approx(expected)
    assert np.corrcoef(inside.confidence, inside.confidence_in)[0, 1] > 0.5
    assert np.corrcoef(outside.confidence, outside.confidence_out)[0, 1] > 0.7
    assert (inside.risk >= 0.99).mean() == pytest.approx(metric(report)["value"], abs=0.01)

    gap = inside.confidence.mean() - outside.confidence.mean()
    assert metric(report, "confidence_gap")["value"] == pytest.approx(gap)
    relative = metric(report, "confidence_gap_relative")["value"]
    assert relative == pytest.approx(gap / outside.confidence.mean())


@pytest.mark.parametrize("classes", [2, 4])
def test_usefulness_agrees_with_scikit_learn(classes):
    train, (x, y) = blobs(300, 0, classes), blobs(300, 1, classes)
    model = LogisticRegression().fit(*train)
    finding = audit(model, train, (x, y)).to_dict()["findings"]["utility"]
    scores = model.predict_proba(x)
    auc = roc_auc_score(y, scores[:, 1] if classes == 2 else scores, multi_class="ovr")
    assert finding["metrics"]["auc"]["value"] == pytest.approx(auc)
    accuracies = [row["metrics"]["accuracy"]["value"] for row in finding["rows"]]
    trivial = np.mean(y == np.bincount(train[1]).argmax())
    assert accuracies == pytest.approx([model.score(x, y), model.score(*train), trivial])


def test_the_figure_in_people():
    text = in_people(Estimate.exact(0.3), 0.01)
    assert text.startswith(
        "Of 10,000 people checked, 100 of whom are in the data, the attacker flags 129 and is "
        "right about 30."
    )

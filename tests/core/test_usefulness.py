"""Precision-recall AUC, the Brier score and calibration, against scikit-learn and by simulation."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, brier_score_loss

from leakgauge.commands.shared.utility import noisy_utility_finding, utility_finding
from leakgauge.data.records import LabelColumn, Records
from leakgauge.dp import noisy_metrics
from leakgauge.dp.entropy import Entropy
from leakgauge.evaluation import calibration, utility
from leakgauge.report.plots import svg
from leakgauge.report.policy import Policy
from leakgauge.stats.units import Units

CLASSES = np.array(["ill", "well"])


def patients(people, visits=1, seed=0, shift=0.0, rarity=2.8):
    """Log-probabilities, labels and persons. A person's visits share their label."""
    rng = np.random.default_rng(seed)
    risk = rng.normal(-rarity, 1.3, people)
    y = np.repeat(rng.random(people) < expit(risk), visits).astype(int)
    score = np.repeat(risk, visits) + rng.normal(shift, 0.1, len(y))
    return log_softmax(np.c_[0 * score, score], axis=1), y, np.repeat(np.arange(people), visits)


def several_classes(rows, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.normal([1, 0, 0, -1], 1.5, (rows, 4))
    return log_softmax(scores, axis=1), (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def finding_of(outputs, records, policy=None):
    everyone = np.ones(len(records), bool)
    return utility_finding(outputs, records, ~everyone, everyone, Policy.load(policy))[0]


@pytest.mark.parametrize("digits", [1, 12])
def test_two_classes_give_the_values_of_scikit_learn_for_the_rarer(digits):
    outputs, y, _ = patients(3000)
    p = np.exp(outputs[:, 1]).round(digits)
    with np.errstate(divide="ignore"):
        finding = finding_of(np.log(np.c_[p, 1 - p]), Records(x=p, y=1 - y, classes=CLASSES))
    values = {name: each.value for name, each in finding.metrics.items()}
    assert values["pr_auc"] == pytest.approx(average_precision_score(y, p))
    assert values["brier"] == pytest.approx(brier_score_loss(y, p))
    assert [values["predicted_rate"], values["observed_rate"]] == pytest.approx(
        [p.mean(), y.mean()]
    )
    assert values["calibration_gap"] == pytest.approx(abs(p.mean() - y.mean()))
    guess = finding.rows[-1].metrics
    assert [guess["pr_auc"].value, guess["brier"].value] == pytest.approx([y.mean(), y.var()])
    assert "For class ill it predicts" in finding.summary
    if digits > 1:
        observed, predicted = calibration_curve(y, p, n_bins=10, strategy="quantile")
        curve = finding.plots[0].curves[0]
        assert curve.y == pytest.approx(observed)
        assert curve.x == pytest.approx(predicted, rel=1e-3)
        assert "Observed rate" in svg(finding.plots[0])


def test_many_classes_give_the_values_of_scikit_learn_and_name_no_small_class():
    outputs, y = several_classes(600)
    y[np.flatnonzero(y == 3)[4:]] = 0
    finding = finding_of(outputs, Records(x=y, y=y, classes=np.array([*"abc", "secret"])))
    p, truth = np.exp(outputs), np.eye(4)[y]
    assert finding.metrics["pr_auc"].value == pytest.approx(average_precision_score(truth, p))
    assert finding.metrics["brier"].value == pytest.approx(brier_score_loss(y, p))
    assert finding.metrics["calibration_gap"].value == pytest.approx(abs((p - truth).mean(0)).max())
    assert len(finding.tables[0].rows) == 3
    assert "secret" not in finding.model_dump_json()


def test_several_labels_give_means_and_a_row_and_curve_each():
    (one, y1, _), (two, y2, _) = patients(800), patients(800, seed=1, rarity=1)
    columns = tuple(LabelColumn(name=n, y=y, classes=CLASSES) for n, y in (("a", y1), ("b", y2)))
    records = Records(x=y1, y=y1, classes=CLASSES, label_columns=columns)
    finding, p = finding_of(np.c_[one, two], records), np.exp(np.c_[one[:, 1], two[:, 1]])
    assert finding.metrics["pr_auc"].value == pytest.approx(
        average_precision_score(np.c_[y1, y2], p)
    )
    observed = [row.metrics["observed_rate"].value for row in finding.tables[0].rows]
    assert observed == pytest.approx([y1.mean(), y2.mean()])
    assert [curve.name for curve in finding.plots[0].curves][:2] == ["label a", "label b"]


@pytest.mark.parametrize(("shift", "status"), [(0, "pass"), (-2.5, "fail"), (1, "fail")])
def test_a_limit_on_the_gap_catches_risks_that_are_too_low_or_too_high(shift, status):
    outputs, y, _ = patients(5000, shift=shift)
    policy = {"utility": {"calibration_gap": 0.03, "pr_auc": 0.2, "brier": 0.2}}
    assert finding_of(outputs, Records(x=y, y=y, classes=CLASSES), policy).status == status


def test_a_point_of_the_curve_stands_for_twenty_people_however_many_records_one_has():
    rng = np.random.default_rng(0)

    def sizes(person):
        predicted = np.linspace(0, 1, len(person))
        units = Units.of(person, len(person))
        bins = calibration.calibration_curve(predicted, rng.random(len(person)) < 0.5, units)
        return [each.observed.n for each in bins]

    assert sizes(np.arange(19)) == []
    assert sizes(np.arange(70)) == [21, 21, 28]
    assert sizes(np.repeat(np.arange(70), 50)) == [21, 21, 28]
    assert sizes(np.r_[np.arange(1, 40), np.zeros(400)]) == []
    assert sum(heavy := sizes(np.r_[np.arange(1, 991), np.zeros(10)])) == 991
    assert min(heavy) >= 20


def binary_figures(outputs, y, person):
    units = Units.of(person, len(y))
    return [
        utility.pr_auc(outputs, y, units, 1),
        calibration.brier(outputs, y, units),
        calibration.calibration_gap(outputs, y, units),
        calibration.mean_rate(np.exp(outputs[:, -1]), units),
    ]


def coverage(truths, samples):
    inside = [[e.low <= t.value <= e.high for e, t in zip(s, truths, strict=True)] for s in samples]
    return np.mean(inside, axis=0)


@pytest.mark.parametrize(("people", "visits", "shift"), [(200, 1, 0), (300, 6, -1)])
def test_intervals_cover_with_few_events_and_with_repeated_visits(people, visits, shift):
    truths = binary_figures(*patients(200_000, shift=shift, seed=999))
    samples = [binary_figures(*patients(people, visits, seed, shift)) for seed in range(300)]
    assert coverage(truths, samples).min() >= 0.925
    if visits > 1:
        by_record = [
            binary_figures(*patients(people, visits, s, shift)[:2], None) for s in range(50)
        ]
        assert coverage(truths, by_record).max() < 0.85


def test_intervals_cover_for_many_classes():
    truths = binary_figures(*several_classes(100_000, 999), None)
    samples = [binary_figures(*several_classes(300, seed), None) for seed in range(200)]
    assert coverage(truths, samples).min() >= 0.925


def test_the_noisy_sums_stay_within_their_budget_for_any_record(monkeypatch):
    def released(outputs, y):
        sums = []

        def exact(values, spread, _):
            sums.extend(np.asarray(values, float) / spread)
            return np.asarray(values, float)

        monkeypatch.setattr(noisy_metrics, "_add_noise", exact)
        noisy_metrics.classification(outputs, y, 2, 0.7, None)
        return np.array(sums)

    outputs, y, _ = patients(60, rarity=1)
    without, moves = released(outputs, y), []
    for p, label in [(p, label) for p in (1e-9, 0.5, 1 - 1e-9) for label in (0, 1, 2)]:
        added = released(np.r_[outputs, np.log([[1 - p, p]])], np.append(y, label))
        moves.append(np.linalg.norm(added - without))
    assert 0.6 < max(moves) <= 0.7


def test_noisy_probabilities_cover_the_truth_and_come_without_a_plot():
    def noisy(seed):
        outputs, y, _ = patients(1500, seed=seed, shift=-2)
        records = Records(x=y, y=1 - y, classes=CLASSES)
        options = {"classes": 2, "mu": 0.3, "entropy": Entropy.seeded(seed)}
        return noisy_utility_finding(outputs[:, ::-1], records, Policy({}), **options)[0]

    outputs, y, _ = patients(100_000, seed=999, shift=-2)
    exact = finding_of(outputs, Records(x=y, y=y, classes=CLASSES)).metrics
    names = ["brier", "predicted_rate", "observed_rate", "calibration_gap"]
    findings = [noisy(seed) for seed in range(40)]
    samples = [[each.metrics[name] for name in names] for each in findings]
    assert coverage([exact[name] for name in names], samples).min() >= 0.875
    assert all(each.metrics["calibration_gap"].low > 0.02 for each in findings)
    assert (findings[0].plots, findings[0].tables[0].rows[0].name) == ([], "class ill")

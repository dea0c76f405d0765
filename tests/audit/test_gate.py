"""The gate on simulated scores whose true rates are known."""

import numpy as np
import pytest
from scipy.stats import norm

from leakgauge.evaluation.membership import AttackCurves, rule_on_limit
from leakgauge.stats.limits import Bound
from leakgauge.stats.roc import Roc

LIMIT = Bound(max=0.05)


def attack(rng, name, tpr, control=0.01, n=3000):
    def curve(rate):
        return Roc.of(rng.normal(norm.isf(0.01) - norm.isf(rate), 1, n), rng.normal(size=n))

    return AttackCurves(name=name, target=curve(tpr), control=curve(control), prior=0.01)


def status(attacks, shifted=False, metric="tpr_at_fpr_0.01", bound=LIMIT):
    return rule_on_limit(metric, bound, attacks, headline="0", shifted=shifted).limit.status


@pytest.mark.slow
@pytest.mark.parametrize(
    "rates", [[0.05], [0.05] * 8, [0.01] * 7 + [0.05]], ids=["one", "all", "not the headline"]
)
def test_at_the_limit_wrong_verdicts_are_rare(rates):
    rng = np.random.default_rng(0)
    runs = [
        status([attack(rng, str(i), rate, n=2000) for i, rate in enumerate(rates)])
        for _ in range(400)
    ]
    assert runs.count("pass") <= 20
    assert runs.count("fail") <= 20


def test_clear_cases_are_decided():
    rng = np.random.default_rng(0)
    assert {status([attack(rng, "0", 0.02)]) for _ in range(30)} == {"pass"}
    assert {status([attack(rng, "0", 0.12)]) for _ in range(30)} == {"fail"}


def test_any_attack_can_fail_the_model():
    rng = np.random.default_rng(0)
    attacks = [attack(rng, "0", 0.01), attack(rng, "1", 0.2)]
    ruling = rule_on_limit("tpr_at_fpr_0.01", LIMIT, attacks, headline="0", shifted=False)
    assert (ruling.limit.status, ruling.attack) == ("fail", "1")


@pytest.mark.parametrize(
    ("tpr", "control", "expected"),
    [(0.01, 0.01, "inconclusive"), (0.2, 0.18, "inconclusive"), (0.5, 0.18, "fail")],
)
def test_under_a_shift_only_the_excess_counts(tpr, control, expected):
    assert status([attack(np.random.default_rng(0), "0", tpr, control)], shifted=True) == expected


def test_precision_follows_the_prior():
    scores = np.r_[np.full(8000, 2.0), np.zeros(2000)], np.r_[np.full(100, 2.0), np.ones(9900)]
    curves = AttackCurves(name="0", target=Roc.of(*scores), control=Roc.of(*scores), prior=0.01)
    assert curves.measure("precision").value == pytest.approx(0.447, abs=5e-4)

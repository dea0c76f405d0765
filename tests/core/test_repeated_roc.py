"""Intervals over people and models, against simulations whose truth is known."""

import numpy as np
import pytest
from scipy.stats import norm

from leakgauge.commands.audit.cross_validation import plan_looks
from leakgauge.evaluation.membership import AttackCurves, rule_on_limit
from leakgauge.stats.limits import Bound
from leakgauge.stats.repeated_roc import roc_of
from leakgauge.stats.roc import Roc


def membership(rng, people, blocks):
    return np.vstack([rng.permutation(people) % 5 != np.arange(5)[:, None] for _ in range(blocks)])


def experiment(rng, people, blocks, *, tpr, person=0.6, model=0.1):
    """Normal scores whose variance lies in these shares with the person and the model."""
    known = membership(rng, people, blocks)
    scores = rng.normal(size=known.shape) * np.sqrt(1 - person - model)
    scores += rng.normal(size=people) * np.sqrt(person)
    scores += rng.normal(size=(len(known), 1)) * np.sqrt(model)
    return scores + known * (norm.ppf(0.99) + norm.ppf(tpr)), known


def curve(scores, known):
    return roc_of(scores, known, ~known)


def test_the_figures_are_those_of_all_trials_together():
    scores, known = experiment(np.random.default_rng(0), 300, 3, tpr=0.2)
    scores = scores.round(1)
    pooled, flat = curve(scores, known), Roc.by_truth(scores.ravel(), known.ravel())
    assert pooled.tpr_at(0.01).value == flat.tpr(0.01)
    assert pooled.auc().value == pytest.approx(flat.auc().value)
    assert (pooled.tpr_at(0.01).n, pooled.auc().n) == (300, 300)


@pytest.mark.slow
@pytest.mark.parametrize(("person", "model"), [(0.0, 0.0), (0.9, 0.0), (0.3, 0.3)])
def test_the_intervals_cover(person, model):
    rng, tpr = np.random.default_rng(1), 0.1
    auc = norm.cdf((norm.ppf(0.99) + norm.ppf(tpr)) / np.sqrt(2))
    draws = [experiment(rng, 300, 4, tpr=tpr, person=person, model=model) for _ in range(100)]
    rates, areas = zip(
        *((c.tpr_at(0.01), c.auc()) for c in (curve(*d) for d in draws)), strict=True
    )
    assert sum(e.above(tpr) for e in rates) <= 5
    assert sum(e.below(tpr) for e in rates) <= 5
    assert sum(e.above(auc) or e.below(auc) for e in areas) <= 10
    if person + model:
        naive = [Roc.by_truth(s.ravel(), k.ravel()).tpr_at(0.01) for s, k in draws]
        assert np.mean([e.high - e.low for e in naive]) < np.mean([e.high - e.low for e in rates])


def test_scoring_the_same_people_again_adds_no_precision():
    rng = np.random.default_rng(2)
    inside, outside = rng.normal(1, size=600), rng.normal(size=600)
    once = Roc.of(inside, outside).tpr_at(0.01)
    known = membership(rng, 600, 30)
    repeated = curve(np.where(known, inside, outside), known).tpr_at(0.01)
    assert repeated.high - repeated.low == pytest.approx(once.high - once.low, rel=0.25)


def test_few_people_can_show_a_gross_leak_but_not_its_absence():
    rng = np.random.default_rng(3)
    assert curve(*experiment(rng, 60, 9, tpr=0.99)).tpr_at(0.01).above(0.05)
    assert not curve(*experiment(rng, 40, 9, tpr=0.01)).tpr_at(0.01).below(0.05)


@pytest.mark.parametrize("people", [50, 920, 10_000, 40_000])
def test_the_looks_share_one_error_rate_and_keep_to_the_budget(people):
    blocks, shares = zip(*plan_looks(people, 8), strict=True)
    assert sum(shares) == pytest.approx(1)
    assert blocks[0] == 3
    assert len(blocks) == 1 or blocks[-1] * people <= 100_000


def verdict(rng, tpr):
    looks = plan_looks(500, 8)
    scores, known = experiment(rng, 500, looks[-1][0], tpr=tpr, person=0.3, model=0.02)
    for blocks, spending in looks:
        target = curve(scores[: 5 * blocks], known[: 5 * blocks])
        attack = AttackCurves(name="a", target=target, control=None, prior=0.01, spending=spending)
        ruling = rule_on_limit(
            "tpr_at_fpr_0.01", Bound(max=0.05), [attack], headline="a", shifted=False
        )
        if ruling.limit.status != "inconclusive":
            break
    return ruling.limit.status


@pytest.mark.slow
def test_looking_three_times_keeps_both_error_rates():
    rng = np.random.default_rng(4)
    at_the_limit = [verdict(rng, 0.05) for _ in range(80)]
    assert at_the_limit.count("pass") <= 4
    assert at_the_limit.count("fail") <= 4
    assert {verdict(rng, 0.02) for _ in range(10)} == {"pass"}
    assert {verdict(rng, 0.12) for _ in range(10)} == {"fail"}

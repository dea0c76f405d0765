import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, norm
from sklearn.metrics import roc_auc_score, roc_curve

from leakgauge.stats.roc import Roc, negatives_needed, share_below

tied_scores = st.lists(st.integers(0, 8).map(float), min_size=2, max_size=40).map(np.array)


@given(tied_scores, tied_scores, st.floats(0.001, 0.999))
def test_agrees_with_scikit_learn(positives, negatives, fpr):
    truth = np.r_[np.ones(len(positives)), np.zeros(len(negatives))]
    scores = np.r_[positives, negatives]
    roc = Roc.of(positives, negatives)
    assert roc.auc().value == pytest.approx(roc_auc_score(truth, scores))
    x, y, _ = roc_curve(truth, scores, drop_intermediate=False)
    assert np.interp(fpr - 1e-9, x, y) - 1e-6 <= roc.tpr(fpr) <= np.interp(fpr + 1e-9, x, y) + 1e-6
    assert roc.swapped().auc().value == pytest.approx(1 - roc.auc().value)


@given(tied_scores, tied_scores)
def test_share_below_counts_pairs(scores, others):
    naive = [np.mean((s > others) + 0.5 * (s == others)) for s in scores]
    assert share_below(scores, others) == pytest.approx(naive)


def test_constant_score_is_chance():
    roc = Roc.of(np.zeros(5000), np.zeros(4000))
    assert roc.auc().value == 0.5
    assert roc.tpr_at(0.01).value == pytest.approx(0.01)
    assert roc.tpr_at(0.001).value == pytest.approx(0.001)


def test_too_few_negatives_give_no_figure_and_the_number_needed():
    estimate = Roc.of(np.ones(300), np.zeros(300)).tpr_at(0.01)
    assert (estimate.value, estimate.low, estimate.needed) == (None, None, 368)
    assert 0.99**368 < 0.025 < 0.99**367
    assert negatives_needed(0.001) == 3688


def test_perfect_separation_still_has_an_interval():
    roc = Roc.of(np.arange(1000.0) + 1000, np.arange(1000.0))
    assert roc.tpr_at(0.01).value == roc.auc().value == 1
    assert 0.99 < roc.tpr_at(0.01).low < 1
    assert 0.99 < roc.auc().low < 1


def test_tpr_bounds_solve_the_test_written_out_naively():
    rng = np.random.default_rng(0)
    positives, negatives = rng.normal(1.5, 1, 300), np.sort(rng.normal(size=600))[::-1]
    estimate = Roc.of(positives, negatives).tpr_at(0.01)
    above = [0] + [(positives > negative).sum() for negative in negatives] + [300]
    chance = binom.pmf(np.arange(601), 600, 0.01)
    as_high = sum(chance[k] * binom.sf(above[k] - 1, 300, estimate.low) for k in range(601))
    as_low = sum(chance[k] * binom.cdf(above[k + 1], 300, estimate.high) for k in range(601))
    assert (as_high, as_low) == pytest.approx((0.025, 0.025), abs=1e-6)


def gaussian(shift):
    def draw(rng, n1, n0):
        return rng.normal(shift, 1, n1), rng.normal(size=n0)

    return draw, norm.sf(norm.isf(0.01) - shift), norm.cdf(shift / np.sqrt(2))


def few_exposed(share):
    def draw(rng, n1, n0):
        return rng.random(n1) + (rng.random(n1) < share), rng.random(n0)

    return draw, share + (1 - share) * 0.01, share + (1 - share) / 2


def three_values():
    def draw(rng, n1, n0):
        return rng.choice(3, n1, p=[0.3, 0.5, 0.2]), rng.choice(3, n0, p=[0.7, 0.295, 0.005])

    auc = 0.3 * 0.35 + 0.5 * (0.7 + 0.1475) + 0.2 * 0.9975
    return draw, 0.2 + 0.5 * 0.005 / 0.295, auc


@pytest.mark.slow
@pytest.mark.parametrize(("n1", "n0"), [(400, 400), (4000, 500), (200, 3000)])
@pytest.mark.parametrize(
    "world", [gaussian(0), gaussian(1), gaussian(3), few_exposed(0.04), three_values()]
)
def test_intervals_cover_the_truth(world, n1, n0):
    draw, tpr, auc = world
    rng = np.random.default_rng(1)
    curves = [Roc.of(*draw(rng, n1, n0)) for _ in range(1000)]
    for truth, estimates in (
        (tpr, [roc.tpr_at(0.01) for roc in curves]),
        (auc, [roc.auc() for roc in curves]),
    ):
        assert np.mean([e.low <= truth <= e.high for e in estimates]) >= 0.94


@pytest.mark.parametrize(("coupled", "coverage"), [(True, 0.95), (False, 0.834)])
def test_the_auc_of_mirrored_scores_is_covered_only_as_coupled(coupled, coverage):
    # Twice the variance: an interval for independent scores covers 2Φ(1.96 / √2) - 1.
    truth, draws = norm.cdf(0.2 / np.sqrt(2)), np.random.default_rng(0).normal(0.1, 1, (1000, 400))
    aucs = [Roc.of(scores, -scores, coupled=coupled).auc() for scores in draws]
    covered = np.mean([auc.low <= truth <= auc.high for auc in aucs])
    assert covered == pytest.approx(coverage, abs=0.03)


def test_tpr_interval_is_no_wider_than_theory_asks():
    rng, n, threshold = np.random.default_rng(2), 20_000, norm.isf(0.01)
    tpr, slope = norm.sf(threshold - 2), norm.pdf(threshold - 2) / norm.pdf(threshold)
    width = 2 * 1.96 * np.sqrt((tpr * (1 - tpr) + slope**2 * 0.01 * 0.99) / n)
    runs = [Roc.of(rng.normal(2, 1, n), rng.normal(size=n)).tpr_at(0.01) for _ in range(30)]
    assert np.mean([run.high - run.low for run in runs]) == pytest.approx(width, rel=0.1)

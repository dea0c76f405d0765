import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp

from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate


@pytest.mark.parametrize(("hits", "trials"), [(0, 300), (7, 50), (50, 50)])
def test_proportion_is_clopper_pearson(hits, trials):
    estimate = intervals.proportion(hits, trials)
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(hits, trials).proportion_ci())


def test_mean_is_students_interval():
    values = np.random.default_rng(0).normal(size=12)
    estimate = intervals.mean(values)
    expected = ttest_1samp(values, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(expected)


def test_difference_and_ratio_cover_the_truth():
    rng = np.random.default_rng(0)
    pairs = [
        (intervals.mean(rng.beta(9, 1, 300)), intervals.mean(rng.beta(3, 1, 100)))
        for _ in range(3000)
    ]
    for combine, truth in ((intervals.difference, 0.15), (intervals.ratio, 1.2)):
        estimates = [combine(*pair) for pair in pairs]
        assert 0.94 <= np.mean([e.low <= truth <= e.high for e in estimates]) <= 0.97


def test_a_missing_figure_stays_missing_and_lies_nowhere():
    missing = intervals.difference(intervals.proportion(1, 9), Estimate.missing("none"))
    assert missing.value is None
    assert not any([missing.above(0), missing.below(1), missing.within(None, 1)])


def test_precision_at_a_prior():
    assert intervals.precision(0.8, fpr=0.01, prior=0.01) == pytest.approx(0.447, abs=5e-4)

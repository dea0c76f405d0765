import numpy as np
import pytest

from leakgauge.stats.epsilon import epsilon_lower


@pytest.mark.parametrize("epsilon", [0.0, 0.5, 2.0])
def test_bound_on_the_laplace_mechanism_is_valid_and_close(epsilon):
    rng = np.random.default_rng(0)
    bounds = [
        epsilon_lower(rng.laplace(epsilon, 1, 4000), rng.laplace(0, 1, 4000), rng=rng).value
        for _ in range(200)
    ]
    assert np.mean(np.array(bounds) > epsilon) <= 0.05
    assert np.median(bounds) >= epsilon - 0.35


def test_finds_a_leak_that_only_clears_outsiders():
    rng = np.random.default_rng(0)
    others = (rng.random(4000) < 0.8).astype(float)
    assert epsilon_lower(np.ones(4000), others, rng=rng).value > 4


def test_too_few_records_give_no_bound():
    assert epsilon_lower(np.ones(9), np.zeros(9), rng=np.random.default_rng(0)).value is None

import numpy as np
import pytest

from leakgauge.dp.accounting import gaussian_epsilon, gaussian_mu
from leakgauge.dp.auditing import CanaryScores, epsilon_by_guesses, median_point, one_run_bound


def gaussian_scores(mu, count, seed):
    rng = np.random.default_rng(seed)
    included = rng.random(count) < 0.5
    return CanaryScores(mu * included + rng.normal(size=count), included)


@pytest.mark.parametrize(
    ("canaries", "delta", "published"), [(100, 0, 0.702), (100, 1e-4, 0.699), (1000, 1e-4, 0.673)]
)
def test_the_one_run_bound_gives_its_authors_examples(canaries, delta, published):
    assert one_run_bound(75, 100, canaries, delta) == pytest.approx(published, abs=1e-3)


def test_bounds_on_a_gaussian_mechanism_come_near_its_epsilon_and_rarely_pass_it():
    mu = gaussian_mu(4, 1e-5)
    runs = [gaussian_scores(mu, 5000, seed) for seed in range(200)]
    bounds = np.array([gaussian_epsilon(median_point(run).mu, 1e-5) for run in runs])
    assert np.mean(bounds > 4) <= 0.025
    assert np.median(bounds) > 3.3
    assert 1.3 < epsilon_by_guesses(runs[0], 1e-5) < 4


def test_scores_without_information_bound_nothing():
    run = gaussian_scores(0, 5000, 0)
    assert (epsilon_by_guesses(run, 1e-5), median_point(run).mu) == (0, 0)

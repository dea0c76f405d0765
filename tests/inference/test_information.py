"""The bounds in bits against channels whose information is known."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import softmax
from scipy.stats import norm

from leakgauge.attacks.inference.classifiers import AttackClassifiers, calibrate
from leakgauge.stats import information
from leakgauge.stats.units import Units

EVEN = np.array([0.5, 0.5])


def bits_of_a_sign(mu):
    """Between a fair ±mu and its sum with standard normal noise."""
    lost = quad(lambda y: norm.pdf(y - mu) * np.logaddexp(0, -2 * mu * y), mu - 12, mu + 12)[0]
    return 1 - lost / np.log(2)


def learned_bits(signal, values, amounts, rounds=1):
    """The signal lies along one of six axes, each with standard normal noise."""
    rng, prior = np.random.default_rng(0), np.full(values.max() + 1, 1 / (values.max() + 1))
    seen = rng.normal(size=(len(signal), rounds, 6)) + signal[:, None, None] / np.sqrt(6)
    lesson, check, test = slice(800), slice(800, 1600), slice(1600, None)
    amounts = None if amounts is None else amounts[lesson]
    suite = AttackClassifiers.of(
        seen[lesson, 0], values[lesson], amounts=amounts, projected=1, seed=0
    )
    seen = suite.scale(seen)
    fits = {
        n: calibrate(suite.evidence(n, seen[check]), values[check], prior) for n in suite.scorers
    }
    best = max(fits, key=lambda name: fits[name][1])
    beliefs = softmax(fits[best][0] * suite.evidence(best, seen[test]), axis=1)
    return information.lower_bound(beliefs, values[test], prior, Units.of(None, len(beliefs)))


@pytest.mark.parametrize(("mu", "rounds"), [(1.0, 1), (0.6, 4)])
def test_a_sign_through_gaussian_noise(mu, rounds):
    values = np.arange(6000) % 2
    found = learned_bits(mu * (2 * values - 1), values, None, rounds)
    true = bits_of_a_sign(mu * np.sqrt(rounds))
    assert found.value == pytest.approx(true, rel=0.2)
    assert found.low <= true <= information.noise_bound(mu * np.sqrt(rounds), EVEN)


def test_a_gaussian_number_through_gaussian_noise():
    secret = np.random.default_rng(1).normal(size=6000)
    found = learned_bits(secret, (norm.cdf(secret) * 8).astype(int), secret)
    assert found.value == pytest.approx(0.5, rel=0.2)
    assert found.low <= 0.5


def test_the_noise_bound_is_tight_for_a_faint_signal():
    assert information.noise_bound(0.1, EVEN) == pytest.approx(bits_of_a_sign(0.1), rel=0.01)
    assert information.noise_bound(9, np.array([0.25, 0.75])) == pytest.approx(0.8113, abs=1e-4)


@pytest.mark.parametrize(("mu", "victims", "repeats"), [(0.5, 200, 1), (0.5, 60, 8), (2.5, 60, 1)])
def test_the_lower_limit_is_rarely_above_the_truth(mu, victims, repeats):
    rng, true, truth = np.random.default_rng(0), bits_of_a_sign(mu), np.arange(victims) % 2
    owner, above = np.arange(victims).repeat(repeats), 0
    for _ in range(400):
        seen = mu * (2 * truth - 1) + rng.normal(size=victims)
        beliefs = softmax(np.outer(seen, [-mu, mu]), axis=1)
        above += (
            information.lower_bound(beliefs[owner], truth[owner], EVEN, Units(owner)).low > true
        )
    assert above <= 16


def test_the_prior_counts_and_not_how_often_a_value_was_tried():
    truth, prior = np.array([0] * 5 + [1] * 95), np.array([0.9, 0.1])
    units = Units.of(None, 100)
    sure = information.lower_bound(np.eye(2)[truth], truth, prior, units)
    assert sure.value == pytest.approx(0.469, abs=0.002)
    assert information.lower_bound(np.eye(2)[1 - truth], truth, prior, units).high == 0
    assert information.lower_bound(np.eye(2)[truth * 0], truth * 0, prior, units).value is None

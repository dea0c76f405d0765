"""Bounds, in bits, on the mutual information between a secret and what is seen of it."""

import math

import numpy as np
from scipy.special import entr

from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import student_quantile
from leakgauge.stats.units import Units

# This share of a belief stays with the prior, so that one confident mistake costs 10 bits at most.
_DOUBT = 1e-3


def entropy(prior: Floats) -> float:
    return float(entr(prior).sum() / math.log(2))


def gains(beliefs: Floats, prior: Floats) -> Floats:
    """Return log2(belief / prior) for each case and value, smoothed so that it is finite."""
    return np.asarray(np.log2((1 - _DOUBT) * beliefs / prior + _DOUBT))


def weights(truth: Ints, prior: Floats) -> Floats:
    """Return importance weights that match the cases to the prior over the secret's values."""
    return np.asarray(prior[truth] / np.bincount(truth)[truth])


def lower_bound(beliefs: Floats, truth: Ints, prior: Floats, units: Units) -> Estimate:
    """The prior's entropy less the cross-entropy of `beliefs` (Barber and Agakov).

    It is a lower bound for any beliefs that were formed without these cases. Information is never
    negative, so neither is the figure.

    Args:
        beliefs: For each case, a probability for each value.
        units: Cases of different units are independent. A unit has one true value.
    """
    tried = np.bincount(truth[units.first], minlength=len(prior))
    if tried.min() < 2:
        return Estimate.missing(Message("stats.missing.information"), n=int(tried.min()), needed=2)
    possible = gains(beliefs, prior)
    gained, weight = possible[np.arange(len(truth)), truth], weights(truth, prior)
    means = np.bincount(truth, gained) / np.bincount(truth)
    value = float(prior @ means)
    centred = weight * (gained - means[truth]) * np.sqrt(tried / (tried - 1))[truth]
    half = student_quantile(len(units) - len(prior)) * math.sqrt(units.variance_of_sum(centred))
    # A sure attacker's rare mistakes may be absent from the sample, and then from its variance.
    unseen = float((prior * (means - possible.min(axis=0)) / (tried + 1)).max())
    low, high = value - math.hypot(half, 3 * unseen), value + half
    value, low, high = (float(np.clip(end, 0, entropy(prior))) for end in (value, low, high))
    return Estimate(value=value, low=low, high=high, n=len(units))


def noise_bound(mu: float, prior: Floats) -> float:
    """The most that Gaussian noise lets through.

    Given all else, the information is at most the divergence from the same steps with the secret's
    records left out, which is μ²/2 nats.

    Args:
        mu: How far those records can move the sums, in standard deviations of the noise: the
            root of the sum of squares over all steps.
    """
    return min(mu**2 / 2 / math.log(2), entropy(prior))

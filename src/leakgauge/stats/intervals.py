"""Confidence intervals for rates, means and their differences."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, stdtrit

from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Values
from leakgauge.stats.estimate import Estimate

LEVEL = 0.95


def bonferroni_level(comparisons: float) -> float:
    """The level at which `comparisons` intervals hold together 95% of the time (Bonferroni)."""
    return 1 - (1 - LEVEL) / max(comparisons, 1)


def student_quantile(freedom: float, level: float = LEVEL) -> float:
    """The standard errors on each side of a mean. Infinite `freedom` gives the normal figure."""
    return float(stdtrit(freedom, (1 + level) / 2))


def clopper_pearson(hits: float, trials: float, level: float = LEVEL) -> tuple[float, float]:
    """Exact binomial bounds. The counts may be fractional, as effective sample sizes are."""
    low, high = clopper_pearson_each(np.asarray(hits), trials, level)
    return float(low), float(high)


def clopper_pearson_each(
    hits: Values, trials: float, level: float = LEVEL
) -> tuple[Floats, Floats]:
    """The same for many counts at once."""
    tail = (1 - level) / 2
    low = np.where(hits > 0, betaincinv(hits, trials - hits + 1, tail), 0.0)
    return low, np.where(hits < trials, betaincinv(hits + 1, trials - hits, 1 - tail), 1.0)


def rate(value: float, *, effective: float, n: int, level: float = LEVEL) -> Estimate:
    """A rate as precise as one counted over `effective` independent trials (Korn and Graubard)."""
    low, high = clopper_pearson(value * effective, effective, level)
    return Estimate(value=value, low=min(low, value), high=max(high, value), n=n)


def proportion(hits: float, trials: int, *, level: float = LEVEL) -> Estimate:
    """The share of independent trials that were hits."""
    if trials == 0:
        return Estimate.missing(Message("stats.missing.proportion"), n=0, needed=1)
    return rate(hits / trials, effective=trials, n=trials, level=level)


def mean(values: Floats, *, level: float = LEVEL) -> Estimate:
    """The mean of independent values, with Student's interval."""
    n = len(values)
    if n < 2:
        return Estimate.missing(Message("stats.missing.mean"), n=n, needed=2)
    centre = float(np.mean(values))
    half = float(student_quantile(n - 1, level) * np.std(values, ddof=1) / math.sqrt(n))
    return Estimate(value=centre, low=centre - half, high=centre + half, n=n)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first` minus `second`, combining their margins in quadrature (Newcombe).

    The interval is right for independent figures and cautious for positively correlated ones.
    """
    if first.value is None or first.low is None or first.high is None:
        return first
    if second.value is None or second.low is None or second.high is None:
        return second
    centre = first.value - second.value
    return Estimate(
        value=centre,
        low=centre - math.hypot(first.value - first.low, second.high - second.value),
        high=centre + math.hypot(first.high - first.value, second.value - second.low),
        n=min(first.n or 0, second.n or 0),
    )


def ratio(first: Estimate, second: Estimate) -> Estimate:
    """`first` over `second`, for positive figures: their difference on the log scale."""
    if not (first.above(0) and second.above(0)):
        return Estimate.missing(Message("stats.missing.ratio"))
    return difference(first.through(math.log), second.through(math.log)).through(math.exp)


def reduction(after: Estimate, before: Estimate) -> Estimate:
    """The share of `before` that is gone in `after`, which may be zero (Donner and Zou's MOVER).

    The interval is right for independent figures and cautious for positively correlated ones.
    """
    if after.value is None or after.low is None or after.high is None:
        return after
    if not (before.value and before.low and before.high):
        return Estimate.missing(Message("stats.missing.reduction"), n=before.n)
    a, b = after.value, before.value
    # The ends of a/b are the roots r of (a - rb)² = (a's margin)² + (r times b's margin)².
    a_low, a_high = after.low * (2 * a - after.low), after.high * (2 * a - after.high)
    b_low, b_high = before.low * (2 * b - before.low), before.high * (2 * b - before.high)
    least = a_low and a_low / (a * b + math.sqrt(max((a * b) ** 2 - a_low * b_high, 0)))
    most = (a * b + math.sqrt(max((a * b) ** 2 - a_high * b_low, 0))) / b_low
    n = min(after.n or 0, before.n or 0)
    return Estimate(value=1 - a / b, low=1 - most, high=1 - least, n=n)


def precision(tpr: float, *, fpr: float, prior: float) -> float:
    """The share of flagged people who are members, when `prior` of those checked are."""
    return prior * tpr / (prior * tpr + (1 - prior) * fpr)


def average(estimates: Sequence[Estimate], *, n: int | None) -> Estimate:
    """The mean of figures whose errors may go together, which claims no more precision than one."""
    if missing := next((estimate for estimate in estimates if estimate.value is None), None):
        return missing
    value, low, high = np.array([(e.value, e.low, e.high) for e in estimates], float).mean(axis=0)
    return Estimate(value=value, low=low, high=high, n=n)

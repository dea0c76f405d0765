"""Lower bounds on ε from one run, in which each canary was included by the toss of a coin.

A part of the canaries chooses each threshold, and only the rest are counted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri
from scipy.stats import binom

from leakgauge.dp.accounting import GaussianEvent
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate

_TUNING_SHARE = 0.2
_CANDIDATES = 40
_LARGEST_EPSILON = 30.0


def step_log_likelihood_ratio(released: Floats, entry: GaussianEvent) -> Floats:
    """Return one step's log-likelihood ratio for "included". `released` is in clipping norms."""
    if_sampled = (2 * released - 1) / (2 * entry.noise**2)
    if entry.rate == 1:
        return if_sampled
    return np.asarray(np.logaddexp(np.log1p(-entry.rate), np.log(entry.rate) + if_sampled))


@dataclass(frozen=True)
class OperatingPoint:
    """An attack's true- and false-positive rates at one threshold."""

    tpr: Estimate
    fpr: Estimate

    @property
    def cautious(self) -> tuple[float, float]:
        """The lowest TPR and the highest FPR that the counts allow."""
        return self.tpr.low or 0.0, self.fpr.high or 1.0

    @property
    def mu(self) -> float:
        """A lower bound on the μ of Gaussian DP that could give this point."""
        tpr, fpr = self.cautious
        return max(float(ndtri(tpr) - ndtri(fpr)), 0.0)


@dataclass(frozen=True)
class CanaryScores:
    """An attack's score for each canary, higher for "included", and whether it was."""

    scores: Floats
    included: Mask

    def __len__(self) -> int:
        return len(self.scores)

    def split(self) -> tuple[Self, Self]:
        """Split into a part for tuning and one for counting. Their order is as good as random."""
        cut = int(len(self) * _TUNING_SHARE)
        first, rest = (type(self)(self.scores[s], self.included[s]) for s in np.s_[:cut, cut:])
        return first, rest

    def at(self, threshold: float) -> OperatingPoint:
        flagged = self.scores >= threshold
        tpr, fpr = (
            intervals.proportion(int((flagged & side).sum()), int(side.sum()))
            for side in (self.included, ~self.included)
        )
        return OperatingPoint(tpr, fpr)


@dataclass(frozen=True)
class CanaryObservations:
    """The canaries' scores, and the most that one more unit moved the sum, in clipping norms."""

    canaries: CanaryScores
    sensitivity: float


def median_point(everything: CanaryScores) -> OperatingPoint:
    """Return the rates at the median score, where a Gaussian mechanism's μ shows best."""
    tuning, counted = everything.split()
    return counted.at(float(np.median(tuning.scores)))


def best_point(
    everything: CanaryScores, merit: Callable[[list[OperatingPoint]], Floats]
) -> OperatingPoint:
    """Return the rates at the threshold that has most `merit` on the tuning canaries."""
    tuning, counted = everything.split()
    tails = np.geomspace(0.002, 0.5, _CANDIDATES // 2)
    thresholds = np.quantile(tuning.scores, np.concatenate([tails, 1 - tails]))
    return counted.at(thresholds[np.argmax(merit([tuning.at(each) for each in thresholds]))])


def epsilon_by_guesses(everything: CanaryScores, delta: float) -> float:
    """Return Steinke, Nasr and Jagielski's 95% lower bound on ε, valid for any mechanism."""
    tuning, counted = everything.split()
    shares = np.geomspace(0.005, 0.5, _CANDIDATES // 2)
    best = max(shares, key=lambda share: _by_guesses(tuning, share, delta))
    return _by_guesses(counted, best, delta)


def _by_guesses(canaries: CanaryScores, share: float, delta: float) -> float:
    """Guess "in" for the top `share`, "out" for the bottom, and nothing for the rest."""
    each = max(int(share * len(canaries)), 1)
    ranked = canaries.included[np.argsort(canaries.scores, kind="stable")]
    right = int(ranked[-each:].sum() + (~ranked[:each]).sum())
    return one_run_bound(right, 2 * each, len(canaries), delta)


def one_run_bound(right: int, guesses: int, canaries: int, delta: float) -> float:
    """The largest ε at which so many right guesses have a chance of under 5%."""

    def excess(epsilon: float) -> float:
        chance = expit(epsilon)
        just_short = binom.pmf(np.arange(right - 1, -1, -1), guesses, chance).cumsum()
        slope = (just_short / np.arange(1, right + 1)).max(initial=0)
        tail = binom.sf(right - 1, guesses, chance) + 2 * canaries * delta * slope
        return float(tail) - (1 - intervals.LEVEL)

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, _LARGEST_EPSILON, xtol=1e-4))

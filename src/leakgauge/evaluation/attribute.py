"""Evaluating attribute inference: how much a model helps to guess a secret column, and for whom."""

import math
from dataclasses import dataclass

import numpy as np

from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.units import Units

MEMBER_ADVANTAGE = "member_advantage"
# A value weighs as if at least this many people, and this share of them, had it. Otherwise a
# handful of people would decide the figure.
FEWEST_HOLDERS, _RAREST = 100, 0.025


def count_holders(values: Ints, count: int, units: Units) -> Floats:
    """Count the people who have each value. One whose records differ is shared out."""
    shares = 1 / units.sizes[units.codes]
    return np.bincount(values[values >= 0], shares[values >= 0], minlength=count).astype(float)


def balancing_weights(people: Floats) -> Floats:
    """Weigh each value so that a rare one counts like a common one, from `count_holders`."""
    # Where nearly all have one value, the few others are the whole secret, and must not fade.
    floor = min(_RAREST * people.sum(), people.sum() - people.max())
    return np.asarray(1 / np.maximum(people, max(FEWEST_HOLDERS, floor)))


@dataclass(frozen=True, kw_only=True)
class AttributeGuesses:
    """Whether each record's secret was guessed right without the model, and with it.

    `imputed` holds the guesses without it, and `informed` those with it.
    """

    imputed: Mask
    informed: Mask
    weights: Floats
    member: Mask
    person: Ints

    def metrics(self) -> dict[str, Estimate]:
        """Estimate the accuracies, and what the model adds for outsiders and for members."""
        return {
            "member_advantage": self.member_advantage(),
            "model_advantage": self._gain(~self.member, intervals.LEVEL),
            "imputation_accuracy": self._rate(self.imputed, np.ones_like(self.member)),
            "outsider_accuracy": self._rate(self.informed, ~self.member),
            "member_accuracy": self._rate(self.informed, self.member),
        }

    def member_advantage(self, level: float = intervals.LEVEL) -> Estimate:
        """Estimate how much more the model helps with members than with non-members."""
        return intervals.difference(self._gain(self.member, level), self._gain(~self.member, level))

    def _mean(self, scores: Floats, rows: Mask) -> tuple[float, float, float, int]:
        """Return the weighted mean, its variance, and the effective and real number of people.

        People weigh alike, however many records they have.
        """
        units = Units.of(self.person[rows], int(rows.sum()))
        weights = self.weights[rows] / units.sizes[units.codes]
        weights /= weights.sum()
        value = float(weights @ scores[rows])
        variance = units.variance_of_sum(weights * (scores[rows] - value))
        return value, variance, float(1 / (units.total(weights) ** 2).sum()), len(units)

    def _rate(self, right: Mask, rows: Mask) -> Estimate:
        value, variance, effective, n = self._mean(right.astype(float), rows)
        value = min(value, 1.0)
        trials = value * (1 - value) / variance if variance > 1e-18 else effective
        return intervals.rate(value, effective=min(trials, rows.sum()), n=n)

    def _gain(self, rows: Mask, level: float) -> Estimate:
        value, variance, effective, n = self._mean(self.informed.astype(float) - self.imputed, rows)
        # Guesses that never differed here might in other people, as often as this.
        unseen = intervals.clopper_pearson(0, effective, level)[1]
        half = math.hypot(intervals.student_quantile(n - 1, level) * math.sqrt(variance), unseen)
        return Estimate(value=value, low=value - half, high=value + half, n=n)

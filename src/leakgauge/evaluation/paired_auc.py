"""An AUC over several runs, with an interval that covers both the people and the runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import LEVEL
from leakgauge.stats.roc import auc_trials, share_below


def is_scorable(truth: Mask) -> bool:
    """Return whether `truth` has two of each class, as the variance of an AUC needs."""
    return bool(min(truth.sum(), (~truth).sum()) >= 2)


@dataclass(frozen=True)
class RepeatedAuc:
    """Each run's AUC, and how far each person moves their mean (DeLong's components).

    A person who is scored in several runs therefore counts once, and two results for the same
    people can be compared person by person.
    """

    values: Floats
    influence: Floats
    positives: int
    negatives: int

    @classmethod
    def of(cls, runs: Iterable[tuple[Ints, Floats]], truth: Mask) -> Self | None:
        """Measure each run's AUC, or return None if no run `is_scorable`.

        A run is the positions in `truth` of the people whom it scored, and their scores.
        """
        values, influence, seen = [], np.zeros(len(truth)), np.zeros(len(truth), bool)
        for people, scores in runs:
            yes, no = truth[people], ~truth[people]
            if not is_scorable(yes):
                continue
            beats = share_below(scores[yes], scores[no])
            beaten = 1 - share_below(scores[no], scores[yes])
            values.append(beats.mean())
            for side, placed in ((yes, beats), (no, beaten)):
                count = len(placed)
                influence[people[side]] += (placed - values[-1]) / math.sqrt(count * (count - 1))
            seen[people] = True
        if not values:
            return None
        positives = int(truth[seen].sum())
        return cls(
            np.array(values), influence / len(values), positives, int(seen.sum()) - positives
        )

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    def auc(self, level: float = LEVEL) -> Estimate:
        """Estimate the mean AUC over the runs."""
        area, variance = self.mean, (self._margin(level) / ndtri((1 + level) / 2)) ** 2
        effective = auc_trials(area, variance, self.positives, self.negatives)
        if variance > 1e-30 and 0 < area < 1:
            # That function's floor holds for one sample of people, and runs can differ by more.
            effective = min(effective, area * (1 - area) / variance)
        n = self.positives + self.negatives
        return intervals.rate(area, effective=effective, n=n, level=level)

    def minus(self, other: Self, level: float = LEVEL) -> Estimate:
        """Estimate this AUC less `other`, which scored the same people in the same runs."""
        gap = replace(
            self, values=self.values - other.values, influence=self.influence - other.influence
        )
        # Few people can agree entirely by luck, which would make the margin zero.
        margin = max(gap._margin(level), 1 / (self.positives + self.negatives))
        return Estimate(
            value=gap.mean,
            low=max(gap.mean - margin, -1),
            high=min(gap.mean + margin, 1),
            n=self.positives + self.negatives,
        )

    def _margin(self, level: float) -> float:
        """Return the half-width of Student's interval, with Satterthwaite's degrees of freedom.

        Where runs score different people, their spread counts the sampling of people a second
        time. That is kept: folds share training data, and the usual interval is too narrow.
        """
        runs = len(self.values)
        people = float(self.influence @ self.influence)
        between = float(self.values.var(ddof=1)) / runs if runs > 1 else 0.0
        if people + between < 1e-30:
            return 0.0
        fewest = min(self.positives, self.negatives)
        freedom = (people + between) ** 2 / (
            people**2 / (fewest - 1) + between**2 / max(runs - 1, 1)
        )
        return float(stdtrit(freedom, (1 + level) / 2)) * math.sqrt(people + between)

"""How well scores separate two groups. No model or attack is in sight here."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc
from scipy.stats import binom

from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import LEVEL, rate


def negatives_needed(fpr: float) -> int:
    """The fewest negatives with which a TPR at `fpr` has a 95% lower bound at all.

    With fewer, there is over a 2.5% chance that the true threshold lies above every one of them.
    """
    return math.ceil(math.log((1 - LEVEL) / 2) / math.log1p(-fpr))


def lowest_placeable_fpr(negatives: int, level: float) -> float:
    """The FPR whose threshold lies above every negative with half of an interval's tail chance."""
    return float(1 - ((1 - level) / 4) ** (1 / negatives))


def share_below(scores: Floats, others: Floats) -> Floats:
    """For each score, the share of `others` that are lower, with ties counting half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return below / (2 * len(ordered))


@dataclass(frozen=True)
class Roc:
    """The empirical ROC curve as counts at each distinct score, highest first, from (0, 0).

    Tied scores form one block, which the curve crosses in a straight line: an attacker can flag
    a random part of the block, but cannot order it.

    Attributes:
        coupled: Whether the scores were solved for together, so that what a positive loses a
            negative gains. The two groups' errors then add, which at most doubles an AUC's
            variance.
    """

    false: Floats
    true: Floats
    coupled: bool = False

    @classmethod
    def of(cls, positives: Floats, negatives: Floats, *, coupled: bool = False) -> Self:
        scores = np.concatenate([positives, negatives])
        if np.isnan(scores).any():
            raise ValueError("Scores must not be NaN.")
        distinct, block = np.unique(-scores, return_inverse=True)
        true, false = (
            np.concatenate([[0.0], np.bincount(side, minlength=len(distinct)).cumsum()])
            for side in (block[: len(positives)], block[len(positives) :])
        )
        return cls(false=false, true=true, coupled=coupled)

    @classmethod
    def by_truth(cls, scores: Floats, positive: Mask, *, coupled: bool = False) -> Self:
        return cls.of(scores[positive], scores[~positive], coupled=coupled)

    @property
    def positives(self) -> int:
        return int(self.true[-1])

    @property
    def negatives(self) -> int:
        return int(self.false[-1])

    def swapped(self) -> Self:
        """The curve with the two groups' roles exchanged."""
        return type(self)(false=self.true, true=self.false, coupled=self.coupled)

    def auc(self, *, level: float = LEVEL) -> Estimate:
        """The chance that a positive outscores a negative, with DeLong's variance."""
        n1, n0 = self.positives, self.negatives
        if min(n1, n0) < 2:
            return Estimate.missing(Message("stats.missing.auc"), n=min(n1, n0), needed=2)
        beaten = 1 - (self.false[1:] + self.false[:-1]) / (2 * n0)
        beaten_by = (self.true[1:] + self.true[:-1]) / (2 * n1)
        weights1, weights0 = np.diff(self.true) / n1, np.diff(self.false) / n0
        area = float(np.clip(weights1 @ beaten, 0, 1))
        variance = weights1 @ (beaten - area) ** 2 / (n1 - 1)
        variance += weights0 @ (beaten_by - area) ** 2 / (n0 - 1)
        effective = auc_trials(area, float(variance), n1, n0) / (2 if self.coupled else 1)
        return rate(area, effective=effective, n=n1 + n0, level=level)

    def tpr(self, fpr: float) -> float:
        """The curve's height at `fpr`, with no interval."""
        # Rounded, so that 1% of 300 is 3 and not a hair less.
        allowed = np.array([round(fpr * self.negatives, 9)])
        return float(self._most_hits(allowed)[0]) / max(self.positives, 1)

    def tpr_at(self, fpr: float, *, level: float = LEVEL) -> Estimate:
        """The TPR at `fpr`, with an interval that covers the threshold as well as the count.

        Above the true threshold lie K ~ Binomial(negatives, fpr) negatives and, independently,
        Binomial(positives, TPR) positives, and that pair of counts is a point of the curve. So a
        candidate TPR is rejected when such a pair would too rarely lie as high, or as low, as the
        curve does. This averages Clopper-Pearson's tail over K and assumes nothing of the scores.
        """
        n1, n0, needed = self.positives, self.negatives, negatives_needed(fpr)
        if n0 < needed:
            note = Message("stats.missing.non_members", needed=needed, present=n0)
            return Estimate.missing(note, n=n0, needed=needed)
        if n1 == 0:
            return Estimate.missing(Message("stats.missing.members"), n=0, needed=1)
        value, (low, high) = self.tpr(fpr), self.tpr_bounds(fpr, level)
        return Estimate(value=value, low=min(low, value), high=max(high, value), n=n1)

    def tpr_thinned(self, fpr: float, *, level: float = LEVEL) -> Estimate:
        """Estimate the TPR at `fpr`, however few the negatives are.

        If they cannot place that threshold, they can place one at a higher rate f. An attacker who
        flags a random `fpr`/f of those above it gets that share of its TPR, a lower bound.
        """
        placed = max(fpr, lowest_placeable_fpr(self.negatives, level))
        wider = self.tpr_at(placed, level=level)
        thinned = wider.through(lambda tpr: tpr * fpr / placed)
        value = max(self.tpr(fpr), thinned.value or 0.0)
        return wider.model_copy(update={"value": value, "low": thinned.low})

    def tpr_bounds(self, fpr: float, level: float, slack: float = 0.0) -> tuple[float, float]:
        """Return the ends of `tpr_at`'s interval, allowing `slack` negatives more or fewer."""
        n1, n0 = self.positives, self.negatives
        reach = 8 * math.sqrt(n0 * fpr * (1 - fpr)) + 8
        counts = np.arange(max(0, int(n0 * fpr - reach)), min(n0, int(n0 * fpr + reach)) + 1.0)
        weights, tail = binom.pmf(counts, n0, fpr), (1 - level) / 2
        fewest = np.where(counts < slack, 0.0, self._fewest_hits((counts - slack).clip(0)))
        most = self._most_hits((counts + slack).clip(max=n0))
        low = _lowest_rate(fewest, weights, n1, tail)
        return low, 1 - _lowest_rate(n1 - most, weights, n1, tail)

    def _most_hits(self, false: Floats) -> Floats:
        return _top_of_curve(self.false, self.true, false)

    def _fewest_hits(self, false: Floats) -> Floats:
        # The foot of a vertical step is its top when the curve is turned upside down.
        return -_top_of_curve(-self.false[::-1], -self.true[::-1], -false)


def auc_trials(area: float, variance: float, positives: int, negatives: int) -> float:
    """The number of binomial trials that an AUC with this estimated variance is worth.

    Near 0 or 1 the estimate is often far too small, so no AUC counts as more precise than that
    of a random score; with no variance at all, the worst case applies.
    """
    worst = min(positives, negatives)
    if variance < 1e-30:
        return worst
    random_score = 3 * positives * negatives / (positives + negatives)
    return max(worst, min(area * (1 - area) / variance, random_score))


def _top_of_curve(x: Floats, y: Floats, at: Floats) -> Floats:
    """Interpolate a rising curve that may have vertical steps, taking the top of each."""
    left = np.searchsorted(x, at, "right") - 1
    right = np.minimum(left + 1, len(x) - 1)
    along = (at - x[left]) / np.maximum(x[right] - x[left], 1e-12)
    return np.asarray(y[left] + along * (y[right] - y[left]))


def _lowest_rate(hits: Floats, weights: Floats, trials: int, tail: float) -> float:
    """The rate at which reaching `hits` (a mixture, by `weights`) has probability `tail`."""
    some = hits > 1e-9
    certain = float(weights[~some].sum())
    if certain >= tail:
        return 0.0
    hits, weights = hits[some], weights[some]

    def excess(p: float) -> float:
        return certain + float(weights @ betainc(hits, trials - hits + 1, p)) - tail

    return float(brentq(excess, 0, 1))

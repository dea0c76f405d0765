"""Estimate a column's scale or categories from differentially private histograms.

A unit adds 1 to one cell of each histogram, so k histograms are a Gaussian mechanism of
sensitivity √k, even when each one's bins depend on the noisy ones before it.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from leakgauge.data.schema import MAX_CATEGORIES, CategoricalColumn, NumericColumn
from leakgauge.dp.bounded_sums import drop_low_bits
from leakgauge.dp.entropy import Entropy
from leakgauge.stats.arrays import Floats, Ints

PER_NUMBER = 3
"""The histograms that a numeric column costs: one for its magnitude, and two that close in."""

_POWERS = 4.0 ** np.arange(-15, 31)
MAGNITUDES, BINS = 2 * len(_POWERS), 8
_INDICATOR = (-1.0, 4.0)
# In standard deviations of the noise. An empty bin rarely passes, among many or among few.
_AMONG_MANY, _AMONG_FEW = 3.9, 2.3
_MOST_OF = 0.7
_CLIP = 6.0


def histogram(values: Floats, span: tuple[float, float] | None) -> Ints:
    """Count values over `span`, a start and a width. Without one, by sign and power of four."""
    known = values[np.isfinite(values)]
    if span:
        inner = span[0] + span[1] * np.arange(1, BINS) / BINS
        return np.bincount(np.searchsorted(inner, known), minlength=BINS)
    # A bin holds its outer edge, so that 0 and 1 give the range from 0 to 1.
    power = np.searchsorted(_POWERS[:-1], np.abs(known))
    counts = np.bincount(len(_POWERS) + np.sign(known).astype(int) * power, minlength=MAGNITUDES)
    counts[0] = len(values) - len(known)
    return counts


@dataclass(frozen=True)
class ScaleSearch:
    """The estimate of one column's range and scale, which each noisy histogram refines.

    In a federation, each histogram is the sum of the sites'.
    """

    span: tuple[float, float]
    present: float
    column: NumericColumn

    @classmethod
    def start(cls, name: str, noisy: Floats, spread: float, units: int) -> Self | None:
        """Start from a histogram of magnitudes, or return None if nothing stands out.

        `spread` is the standard deviation of the noise on each count.
        """
        passed = noisy > _AMONG_MANY * spread
        signed = np.flatnonzero(passed[1:]) + 1 - len(_POWERS)
        if not len(signed):
            return None
        ends = np.sign(signed) * _POWERS[[np.abs(signed), np.maximum(np.abs(signed) - 1, 0)]]
        # If only zeros stand out, it is most likely an indicator.
        span = (float(ends.min()), float(np.ptp(ends))) if signed.any() else _INDICATOR
        column = NumericColumn(name=name, centre=0, scale=1, fill=0, flagged=bool(passed[0]))
        return cls(span, units - (noisy[0] if passed[0] else 0), column)

    def after(self, noisy: Floats, spread: float) -> Self:
        """Return the estimate after one more noisy histogram over `span`."""
        low, step = self.span[0], self.span[1] / BINS
        middles, weights = low + step * (np.arange(BINS) + 0.5), np.maximum(noisy - spread, 1e-9)
        centre = float(np.average(middles, weights=weights))
        scale = float(np.sqrt(np.average((middles - centre) ** 2, weights=weights) + step**2 / 4))
        ends = {"low": centre - _CLIP * scale, "high": centre + _CLIP * scale}
        column = self.column.model_copy(
            update={"centre": centre, "scale": scale, "fill": centre, **ends}
        )
        full = np.flatnonzero(noisy > _AMONG_FEW * spread)
        if len(full) and noisy[full].sum() > _MOST_OF * self.present:
            span = float(low + step * full[0]), float(step * (full[-1] + 1 - full[0]))
            return replace(self, span=span, column=column)
        return replace(self, column=column)


@dataclass(frozen=True)
class NoisyCounter:
    """Estimates columns from counts with Gaussian noise of standard deviation `spread`."""

    spread: float
    entropy: Entropy

    def category(self, name: str, values: "pd.Series[Any]", *, delta: float) -> CategoricalColumn:
        """Select the common categories. One that a single unit holds passes with chance `delta`."""
        kept = self.common(values, delta=delta).nlargest(MAX_CATEGORIES)
        return CategoricalColumn(name=name, values=tuple(sorted(kept.index)))

    def common(self, values: "pd.Series[Any]", *, delta: float) -> "pd.Series[float]":
        """The noisy counts that clear the threshold for `delta`, by value."""
        counts = values.value_counts().sort_index()
        noisy: pd.Series[float] = counts + self.spread * self.entropy.normal(len(counts))
        return noisy[noisy > 1 - self.spread * ndtri(delta)]

    def number(self, name: str, values: Floats, units: int) -> NumericColumn | None:
        """Estimate a numeric column's scale, or return None if no range stands out.

        `units` is the noisy count of the values.
        """
        noisy = self._noisy(histogram(values, None))
        if (search := ScaleSearch.start(name, noisy, self.spread, units)) is None:
            return None
        if search.span == _INDICATOR:
            return unscaled_column(name, flagged=search.column.flagged)
        for _ in range(PER_NUMBER - 1):
            search = search.after(self._noisy(histogram(values, search.span)), self.spread)
        return search.column

    def _noisy(self, counts: Any) -> Floats:
        noisy = np.asarray(counts + self.spread * self.entropy.normal(len(counts)))
        return drop_low_bits(noisy, self.spread)


def unscaled_column(name: str, *, flagged: bool = False) -> NumericColumn:
    """Return the encoding for an unknown scale: right for indicators, harmless for the rest."""
    return NumericColumn(name=name, centre=0, scale=1, fill=0, low=-1, high=1, flagged=flagged)

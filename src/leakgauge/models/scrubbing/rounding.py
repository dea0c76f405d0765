"""The strength of scrubbing, and the rounding of a model's numbers to a uniform step."""

from dataclasses import dataclass

import numpy as np

from leakgauge.stats.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class ScrubStrength:
    """The two strengths that can be chosen. What prediction does not need is always removed.

    Attributes:
        cells: About how many cells the grid of a column's thresholds has.
        coarseness: The step that leaves are rounded to, in standard deviations of the leaves.
            0 leaves them as they are.
    """

    cells: int
    coarseness: float

    @property
    def name(self) -> str:
        return f"cells={self.cells}, coarseness={self.coarseness:g}"


STRENGTHS = tuple(
    ScrubStrength(cells=cells, coarseness=coarseness)
    for cells, coarseness in (
        # Fewer cells cost more usefulness than coarser leaves do, for the same gain.
        *((64, each) for each in (0.0, 0.2, 0.35, 0.5, 0.7, 1.0, 1.2, 1.4)),
        *((32, 1.7), (16, 2.0)),
    )
)
"""The strengths that export tries, the mildest first."""


def rounding_step(spread: float, coarseness: float, *, shares: bool = False) -> float:
    """The step, to two digits. That for `shares` divides 1. Zero means no rounding."""
    step = spread * coarseness
    if not step > 0:
        return 0.0
    return 1 / max(round(1 / step), 1) if shares else float(f"{step:.2g}")


def round_to_step(values: Floats, step: float) -> Floats:
    # Adding zero turns -0.0, which would keep the sign of what was there, into 0.0.
    return np.round(values / step) * step + 0.0 if step else values


def round_probabilities(shares: Floats, step: float) -> Floats:
    """Round each row so that it still adds up to 1, by the largest remainders."""
    if not step:
        return shares
    total = round(1 / step)
    whole, remainder = np.divmod(shares * total, 1)
    rank = np.argsort(np.argsort(-remainder, axis=1, kind="stable"), axis=1)
    return np.asarray((whole + (rank < total - whole.sum(axis=1, keepdims=True))) / total)

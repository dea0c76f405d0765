"""The round numbers that a tree's thresholds are moved to.

A threshold gives away the two training values that it lies between. A grid point is the roundest
number between two landmarks of the column, each of which rests on many people: its quantiles, and
the values that many share. So one record seldom moves a point, and a column of a few common values
keeps a point between each two.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from leakgauge.core.arrays import Floats, Ints
from leakgauge.core.records import Features, is_sparse
from leakgauge.data.schema import MIN_HOLDERS

# A threshold beyond every training value only parts the missing values from the rest.
FAR = 1e38
# A value is a landmark if it fills this share of a cell.
_COMMON = 1 / 16
# Of the gap between two landmarks, so that no point rounds onto one of them in single precision.
_MARGIN = 0.05


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The grids of all the columns that a model was fitted on, each made when it is first used.

    Attributes:
        person: Whose each row is, if people have several.
        precision: The type in which the model compares a value with a threshold.
        ties: Where a value goes that equals the threshold.
    """

    x: Any
    person: Ints | None
    cells: int
    precision: type[np.floating[Any]]
    ties: Literal["left", "right"]
    _known: dict[int, tuple[Floats, Floats]] = field(default_factory=dict)

    def moved(self, column: int, thresholds: Floats) -> Floats:
        """Each threshold at the point below or above it, whichever fewer rows lie on the way to."""
        values, points = self._of(column)
        if not len(values):
            return np.full(len(thresholds), FAR)
        side: Literal["left", "right"] = "right" if self.ties == "left" else "left"
        rank, ranks = (np.searchsorted(values, at, side) for at in (thresholds, points))
        upper = np.clip(np.searchsorted(points, thresholds), 1, len(points) - 1)
        down, up = (np.abs(rank - ranks[at]) for at in (upper - 1, upper))
        nearer = thresholds - points[upper - 1] < points[upper] - thresholds
        inside = points[upper - ((down < up) | ((down == up) & nearer))]
        return np.select([rank == 0, rank == len(values)], [-FAR, FAR], inside)

    def _of(self, column: int) -> tuple[Floats, Floats]:
        if column not in self._known:
            values = _column(self.x, column).astype(self.precision).astype(float)
            present = np.isfinite(values)
            values = own = values[present]
            if self.person is not None:
                own = np.unique(np.column_stack([values, self.person[present]]), axis=0)[:, 0]
            points = grid_points(own, self.cells).astype(self.precision).astype(float)
            self._known[column] = np.sort(values), points
        return self._known[column]


def by_column(x: Features) -> Any:
    """`x` in a form whose columns are quick to take."""
    if is_sparse(x):
        return sparse.csc_array(x)
    return x if isinstance(x, pd.DataFrame) else np.asarray(x)


def grid_points(values: Floats, cells: int) -> Floats:
    """A point between each two landmarks of a column, and one beyond each end."""
    if not len(values):
        return values
    marks = _landmarks(np.sort(values), cells)
    ends = np.diff(marks)[[0, -1]] if len(marks) > 1 else np.full(2, abs(marks[0]) or 1.0)
    edges = [marks[0] - ends[0], *marks, marks[-1] + ends[1]]
    return np.array([roundest(low, high) for low, high in pairwise(edges)])


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits well inside the range; of several, the most central."""
    middle, reach = (low + high) / 2, (high - low) * (0.5 - _MARGIN)
    digits = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    while abs(round(middle, digits) - middle) > reach:
        digits += 1
    return float(round(middle, digits)) + 0.0


def _landmarks(ordered: Floats, cells: int) -> Floats:
    count = len(ordered)
    width = max(count / cells, 2 * MIN_HOLDERS)
    # Cells halve towards each end, where a few rows often matter much.
    tail = width / 2 ** np.arange(1, math.floor(math.log2(width / MIN_HOLDERS)) + 1)
    ranks = np.concatenate([tail, np.arange(width, count - width / 2, width), count - tail])
    ranks = ranks[(ranks >= 0) & (ranks < count)] if count > width else np.array([count // 2])
    distinct, holders = np.unique(ordered, return_counts=True)
    common = distinct[holders >= max(_COMMON * width, MIN_HOLDERS)]
    return np.union1d(ordered[ranks.astype(int)], common)


def _column(x: Any, column: int) -> Floats:
    if isinstance(x, pd.DataFrame):
        return x.iloc[:, column].to_numpy(dtype=float, na_value=np.nan)
    own = x[:, [column]]
    return np.asarray(own.toarray() if is_sparse(own) else own, dtype=float).ravel()

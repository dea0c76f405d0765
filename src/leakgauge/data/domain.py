"""The domain of a model's features: the ranges and categories from which valid records can be
made.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from leakgauge.data.records import Features, is_sparse, take
from leakgauge.stats.arrays import Floats, Ints, Mask, Values

# An encoder leaves the row of a category that it never met empty.
_COMPLETE = 0.98
# Flags that should have met this often, and never do, exclude each other.
_MISSED_MEETINGS = 10


def one_hot_groups(table: pd.DataFrame) -> list[list[int]]:
    """The positions of each group: flags of which at most one is set, alike in name or adjacent."""
    flags = {
        at: on for at in range(table.shape[1]) if (on := _as_flag(table.iloc[:, at])) is not None
    }
    stems: dict[str, list[int]] = defaultdict(list)
    for at in flags:
        name = str(table.columns[at])
        for mark in re.finditer(r"[\W_]", name):
            stems[name[: mark.end()]].append(at)
    groups = []
    for stem in sorted(stems, key=len):
        group = [at for at in stems[stem] if at in flags]
        if len(group) > 1 and np.sum([flags[at] for at in group], axis=0).max() == 1:
            groups.append(group)
            flags = {at: on for at, on in flags.items() if at not in group}
    return [*groups, *_adjacent_groups(flags)]


def _as_flag(column: "pd.Series[float]") -> Mask | None:
    """Where a column of two numbers has the higher one. They need not be 0 and 1 once scaled."""
    if column.dtype.kind not in "biuf" or column.isna().any():
        return None
    values = column.to_numpy(dtype=np.float64)
    on = values == values.max()
    return on if not on.all() and (on | (values == values.min())).all() else None


def _adjacent_groups(flags: Mapping[int, Mask]) -> Iterator[list[int]]:
    positions, start = list(flags), 0
    while start < len(positions):
        taken, end, missed = flags[positions[start]], start + 1, 0.0
        while end < len(positions) and not (taken & (on := flags[positions[end]])).any():
            missed += taken.mean() * on.sum()
            taken, end = taken | on, end + 1
        found = end - start > 1 and (taken.mean() >= _COMPLETE or missed >= _MISSED_MEETINGS)
        if found:
            yield positions[start:end]
        start = end if found else start + 1


# A column with this few values may be codes, so only values that occur are ever written to it.
_FEW_VALUES = 256
# An array with more columns than this is taken for pixels or measurements, without categories.
WIDEST_TABLE = 600
_MOST_LEVELS = 1000


@dataclass(frozen=True)
class DomainPoints:
    """Records as standardised numbers, NaN where missing, and the level of each choice."""

    numbers: Floats
    levels: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.numbers[rows], self.levels[rows])


@dataclass(frozen=True)
class CategoricalFeature:
    """A category, a flag or a one-hot group.

    Attributes:
        values: What its columns hold at each level, the commonest level first.
    """

    columns: list[int]
    values: pd.DataFrame
    shares: Floats

    @classmethod
    def of(cls, table: pd.DataFrame, columns: list[int]) -> Self:
        part = table.iloc[:, columns]
        _, first, counts = np.unique(_row_hashes(part), return_index=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return cls(columns, take(part, first[order]), counts[order] / len(table))

    @property
    def width(self) -> int:
        """Its columns in a matrix: one for each level but the commonest and the very rare."""
        return min(len(self.shares), _MOST_LEVELS) - 1

    def read(self, table: pd.DataFrame) -> Ints:
        return pd.Index(_row_hashes(self.values)).get_indexer(
            pd.Index(_row_hashes(table.iloc[:, self.columns]))
        )


@dataclass(frozen=True, kw_only=True)
class FeatureDomain:
    """What a data dictionary tells: each input's range, mean and spread, or its categories.

    Attributes:
        template: One record, for its form and its types.
        numeric: The positions of the numbers, to which the arrays that follow refer.
        gaps: Whether a number can be missing.
        grids: By index in `numeric`, the values of a column that has few.
    """

    template: Features
    numeric: Ints
    centre: Floats
    spread: Floats
    low: Floats
    high: Floats
    whole: Mask
    gaps: Mask
    grids: dict[int, Floats]
    choices: list[CategoricalFeature]

    @staticmethod
    def suits(x: Features) -> bool:
        """Whether `x` is a table or images, and not texts or a sparse matrix."""
        return not is_sparse(x) and x.ndim > 1

    @classmethod
    def of(cls, x: Features, categories: Collection[str] = ()) -> Self:
        """`categories` names columns that the model looks up although they hold numbers."""
        table, groups = as_table(x), []
        mixed = isinstance(x, pd.DataFrame) or x.dtype.kind not in "biuf"
        if tabular := mixed or (x.ndim == 2 and x.shape[1] <= WIDEST_TABLE):
            typed = table.infer_objects()
            groups = one_hot_groups(typed)
            grouped = {at for group in groups for at in group}
            for at, (name, column) in enumerate(typed.items()):
                plain = column.dtype.kind in "iuf" and name not in categories
                if at not in grouped and (not plain or column.nunique() <= 2):
                    groups.append([at])
        numeric = np.delete(np.arange(table.shape[1]), [at for group in groups for at in group])
        # Single precision halves the memory that images need.
        values = _numbers(table, numeric, np.float64 if tabular else np.float32)
        distinct = [np.unique(v[~np.isnan(v)]) for v in values.T] if tabular else []
        return cls(
            template=take(x, np.arange(1)),
            numeric=numeric,
            centre=np.nanmean(values, axis=0, dtype=np.float64),
            spread=np.where((spread := np.nanstd(values, axis=0, dtype=np.float64)) > 0, spread, 1),
            low=np.nanmin(values, axis=0).astype(np.float64),
            high=np.nanmax(values, axis=0).astype(np.float64),
            whole=(np.isnan(values) | (values == np.round(values))).all(axis=0),
            gaps=np.asarray(np.isnan(values).any(axis=0)),
            grids={j: grid for j, grid in enumerate(distinct) if len(grid) <= _FEW_VALUES},
            choices=[CategoricalFeature.of(table, group) for group in groups],
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.template.shape[1:])

    @property
    def width(self) -> int:
        """The number of columns in `matrix`."""
        return len(self.numeric) + int(self.gaps.sum()) + sum(c.width for c in self.choices)

    def usual(self, count: int) -> DomainPoints:
        """Copies of the record that has every mean and every commonest level."""
        return DomainPoints(
            np.zeros((count, len(self.numeric))), np.zeros((count, len(self.choices)), int)
        )

    def read(self, x: Features) -> DomainPoints:
        table = as_table(x)
        levels = np.array([choice.read(table) for choice in self.choices], dtype=np.int64)
        numbers = (_numbers(table, self.numeric) - self.centre) / self.spread
        return DomainPoints(numbers, levels.reshape(-1, len(table)).T)

    def write(self, points: DomainPoints) -> Features:
        """The nearest records that are valid: in range, and whole where the data is."""
        numbers = np.clip(points.numbers * self.spread + self.centre, self.low, self.high)
        numbers = np.where(self.whole, np.round(numbers), numbers)
        for j, grid in self.grids.items():
            nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, numbers[:, j])]
            numbers[:, j] = np.where(np.isnan(numbers[:, j]), np.nan, nearest)
        chosen = [take(c.values, points.levels[:, k]) for k, c in enumerate(self.choices)]
        if isinstance(self.template, pd.DataFrame):
            made = pd.DataFrame(numbers, columns=self.template.columns[self.numeric])
            return pd.concat([made.astype(self.template.dtypes[made.columns]), *chosen], axis=1)[
                self.template.columns
            ]
        flat = np.empty((len(points), self.template.size), dtype=self.template.dtype)
        flat[:, self.numeric if self.choices else slice(None)] = numbers
        for choice, values in zip(self.choices, chosen, strict=True):
            flat[:, choice.columns] = values.to_numpy()
        return flat.reshape(len(points), *self.shape)

    def matrix(self, points: DomainPoints) -> Floats:
        """The numbers, a flag for each that is missing, and a flag for each level."""
        if self.width == len(self.numeric):
            return points.numbers
        flags = (
            points.levels[:, [k]] == 1 + np.arange(c.width) for k, c in enumerate(self.choices)
        )
        missing = np.isnan(points.numbers[:, self.gaps])
        return np.hstack([np.nan_to_num(points.numbers), missing, *flags])


def as_table(x: Features) -> pd.DataFrame:
    """A frame as it is, or an array with a row for each record."""
    if isinstance(x, pd.DataFrame):
        return x
    return pd.DataFrame(x.reshape(len(x), -1), dtype=x.dtype if x.dtype == object else None)


def _numbers(table: pd.DataFrame, columns: Ints, dtype: Any = np.float64) -> Floats:
    part = table if len(columns) == table.shape[1] else table.iloc[:, columns]
    return np.asarray(part.astype(dtype).to_numpy())


def _row_hashes(part: pd.DataFrame) -> Values:
    return pd.util.hash_pandas_object(part, index=False).to_numpy()

"""One form for every library's trees, so that each attack on them is written once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from leakgauge.data.records import Features, is_sparse
from leakgauge.stats.arrays import Floats, Ints, Values

Statistic: TypeAlias = Literal["count", "weight", "value", "gradient", "squares", "rough_weight"]
"""A `rough_weight` is that of a leaf which rows reached in training by other values than now."""


@dataclass(frozen=True, kw_only=True)
class LeafSums:
    """One kind of number that a tree stores, as sums over the training rows in each leaf.

    Attributes:
        group: The sum that each term belongs to: as a rule, its candidate's leaf.
        term: What a candidate adds to its sum if the tree drew it once.
        total: What the file says of each sum. NaN where it says nothing.
        error: The standard deviation that rounding gives each total.
        candidate: Whose each term is, unless there is one for each candidate in turn.
        distinct: Whether a row counts once however often it was drawn.
        exact: Whether the totals follow from the training rows with no approximation of ours.
    """

    statistic: Statistic
    group: Ints
    term: Floats
    total: Floats
    error: Floats | float = 0.0
    candidate: Ints | None = None
    distinct: bool = False
    exact: bool = True


@dataclass(frozen=True)
class RowSampling:
    """How a tree drew its rows: `rate` is how often it drew a training row on average."""

    rate: Floats | float = 1.0
    replacement: bool = False

    @cached_property
    def chance(self) -> Floats | float:
        """The probability that a training row was drawn at all."""
        return -np.expm1(-self.rate) if self.replacement else self.rate


@dataclass(frozen=True, kw_only=True)
class Tree:
    """A tree's nodes, the root first, with the candidates routed through it.

    Attributes:
        left: Each node's left child, or -1 at a leaf. Likewise `right`.
        threshold: NaN unless the split lies between two training values of that very node.
        leaf: The node that each candidate ends in.
    """

    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    leaf: Ints
    bag: RowSampling = RowSampling()
    sums: Sequence[LeafSums] = ()

    @cached_property
    def parent(self) -> Ints:
        """-1 for the root."""
        parent, inner = np.full(len(self.left), -1), np.flatnonzero(self.left >= 0)
        parent[self.left[inner]] = parent[self.right[inner]] = inner
        return parent

    def adds_up(self, amounts: Values) -> bool:
        """Whether nodes' `amounts` are the sums of their children's, unlike erased ones."""
        inner = self.left >= 0
        children = amounts[self.left[inner]] + amounts[self.right[inner]]
        return bool(inner.any() and amounts[0] > 0 and np.allclose(amounts[inner], children, 1e-3))


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """A tree model, read one tree at a time.

    Attributes:
        x: The candidates as the numbers that its thresholds are compared with.
        edges: By feature, the edges of histogram bins: training values, or midpoints of two.
        precision: The relative error with which the library stores a midpoint.
        rows: The number of training rows, if that is stored beside the trees.
        validation: The share of its training rows that it set aside for early stopping.
    """

    x: Features
    trees: Iterator[Tree]
    edges: Mapping[int, Floats] = field(default_factory=dict)
    precision: float = 0.0
    rows: int | None = None
    validation: float = 0.0


def rounding_error(values: Iterable[Floats]) -> float:
    """The standard deviation of the error in leaf values, if they were rounded to even steps."""
    gaps = np.diff(np.unique(np.concatenate([np.ravel(each) for each in values]).astype("f4")))
    return float(np.median(gaps)) / np.sqrt(12) if len(gaps) else 0.0


def as_numbers(x: Features, dtype: type) -> Features:
    """`x` as an array or a CSR matrix of `dtype`, with NaN in the columns that hold categories."""
    if is_sparse(x):
        return x.tocsr().astype(dtype)
    if isinstance(x, pd.DataFrame):
        columns = [
            column.to_numpy(dtype, na_value=np.nan)
            if is_numeric_dtype(column)
            else np.full(len(x), np.nan, dtype)
            for _, column in x.items()
        ]
        return np.column_stack(columns)
    return np.ascontiguousarray(x, dtype=dtype)

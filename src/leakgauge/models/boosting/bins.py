"""How a table's values become the bins that trees split on."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.plain import as_numbers, as_texts
from leakgauge.data.records import Features, is_sparse
from leakgauge.data.schema import CategoricalColumn, NumericColumn, Schema
from leakgauge.errors import InputError, quote
from leakgauge.stats.arrays import Ints
from leakgauge.stats.estimate import FrozenModel

MAX_BINS = 10_000
TABLES_ONLY = "Boosted trees take a table, not images, free text or a sparse matrix."
# The edges reach this many standard deviations from a column's centre.
_REACH = 3.0


class NumberBins(FrozenModel):
    """Bin i holds the values above `edges[i - 1]` and up to `edges[i]`. The last holds missing."""

    kind: Literal["number"] = "number"
    name: str
    edges: tuple[float, ...] = Field(max_length=MAX_BINS)
    has_missing: bool = True
    """Whether missing values are common enough to be worth a split of their own."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError(f"the edges of {quote(self.name)} are not in order")
        return self

    @classmethod
    def of(cls, column: NumericColumn, bins: int) -> Self:
        """Space the edges evenly over a column's declared range, or around its centre."""
        low, high = column.centre - _REACH * column.scale, column.centre + _REACH * column.scale
        low = low if column.low is None else max(low, column.low)
        high = high if column.high is None else min(high, column.high)
        edges = np.linspace(low, high, bins + 1)[1:-1]
        # Of a column without a known scale, only the sign can be used. It suits an indicator.
        if (column.centre, column.scale, column.low, column.high) == (0, 1, -1, 1):
            edges = np.zeros(1)
        kept = np.unique(edges).tolist() if column.used else []
        return cls(name=column.name, edges=tuple(kept), has_missing=column.flagged)

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def codes(self, values: "pd.Series[Any]") -> Ints:
        try:
            numbers = as_numbers(values).to_numpy()
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The model needs numbers in the column {quote(self.name)}."
            ) from error
        return np.where(np.isfinite(numbers), np.searchsorted(self.edges, numbers), self.size - 1)


class CategoryBins(FrozenModel):
    """A bin for each of `values`, where "" stands for missing, and a last one for any other."""

    kind: Literal["category"] = "category"
    name: str
    values: tuple[str, ...] = Field(max_length=MAX_BINS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.values)) < len(self.values):
            raise ValueError(f"{quote(self.name)} lists a category twice")
        return self

    @property
    def size(self) -> int:
        return len(self.values) + 1

    def codes(self, values: "pd.Series[Any]") -> Ints:
        texts = pd.Index(as_texts(values), dtype=object)
        return np.asarray(pd.Index(self.values, dtype=object).get_indexer(texts) % self.size)


class Binning(FrozenModel):
    """The bins of every column. A record's bins depend on that record alone."""

    columns: tuple[Annotated[NumberBins | CategoryBins, Field(discriminator="kind")], ...] = Field(
        min_length=1
    )
    by_name: bool = True
    """Whether a table's columns are found by name. Otherwise they go by position."""

    @classmethod
    def of(cls, schema: Schema, bins: int) -> Self:
        """Derive the bins from a schema. This reads no data, so a private schema stays private."""
        if schema.images or not schema.columns:
            raise InputError(f"{TABLES_ONLY} Use --model mlp or cnn.")
        for column in schema.columns:
            if isinstance(column, CategoricalColumn) and column.width > MAX_BINS:
                raise InputError(
                    f"{quote(column.name)} has over {MAX_BINS:,} categories. Group them."
                )
        columns = [
            NumberBins.of(column, bins)
            if isinstance(column, NumericColumn)
            else CategoryBins(name=column.name, values=column.values)
            for column in schema.columns
        ]
        return cls(columns=tuple(columns), by_name=schema.shape is None)

    @property
    def splittable(self) -> list[int]:
        """The positions of the columns that have something to split."""
        return [
            at
            for at, column in enumerate(self.columns)
            if (column.edges if isinstance(column, NumberBins) else column.values)
        ]

    @property
    def expected(self) -> InputSpec:
        if not self.by_name:
            return InputSpec(count=len(self.columns))
        forms = {
            column.name: ColumnSpec(kind="number")
            if isinstance(column, NumberBins)
            else ColumnSpec(kind="category", known=tuple(filter(None, column.values)))
            for column in self.columns
        }
        return InputSpec(names=tuple(forms), count=len(forms), forms=forms)

    def codes(self, x: Features) -> Ints:
        """Return each record's bins, with a row for each column."""
        by_name = self.by_name and isinstance(x, pd.DataFrame)
        if not by_name and (x.ndim > 2 or math.prod(x.shape[1:]) != len(self.columns)):
            shape = (len(self.columns),)
            raise InputError(f"The model takes records of shape {shape}, not {x.shape[1:]}.")
        table = pd.DataFrame(x.toarray() if is_sparse(x) else x).rename(columns=str)
        if not by_name:
            table = table.set_axis([column.name for column in self.columns], axis=1)
        codes = np.empty((len(self.columns), len(table)), dtype=np.int16)
        for row, column in zip(codes, self.columns, strict=True):
            if column.name not in table:
                raise InputError(f"The model needs the column {quote(column.name)}.")
            row[:] = column.codes(table[column.name])
        return codes

"""How features become a network's inputs, as plain data that can be stored with the network."""

import math
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.plain import as_numbers, as_texts, plain_table, text_columns
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.errors import InputError, quote
from leakgauge.stats.arrays import Floats, Values
from leakgauge.stats.estimate import FrozenModel
from leakgauge.stats.units import Units

MAX_CATEGORIES = 255
"""Of a column's values, the commonest that are told apart. This is histogram boosting's limit."""
MIN_HOLDERS = 10
"""The fewest people whose category or figures an encoding may show, where no ε protects them."""
PIXELS = "pixels"


class NumericColumn(FrozenModel):
    """A column that is filled in, clipped and scaled."""

    kind: Literal["number"] = "number"
    name: str
    centre: float
    scale: float = Field(gt=0)
    fill: float
    """Stands for a missing value."""
    low: float | None = None
    high: float | None = None
    flagged: bool = False
    """Whether a second input says that the value was missing."""

    @classmethod
    def of(cls, name: str, values: Floats) -> Self:
        known = values[np.isfinite(values)]
        fill = float(np.median(known)) if len(known) else 0.0
        filled = np.where(np.isfinite(values), values, fill)
        centre, scale = float(filled.mean()), float(filled.std())
        # The spread of a constant column is rounding error.
        scale = scale if scale > 1e-12 * abs(centre) else 1.0
        return cls(
            name=name, centre=centre, scale=scale, fill=fill, flagged=len(known) < len(values)
        )

    @property
    def width(self) -> int:
        return 1 + self.flagged

    @property
    def used(self) -> bool:
        """Whether its values reach the model."""
        return self.low is None or self.low != self.high

    def scaled(self, values: Floats) -> Floats:
        values = np.where(np.isfinite(values), values, self.fill)
        if self.low is not None or self.high is not None:
            values = np.clip(values, self.low, self.high)
        return (values - self.centre) / self.scale


class CategoricalColumn(FrozenModel):
    """A column with an input for each known value. Any other value leaves them all at 0."""

    kind: Literal["category"] = "category"
    name: str
    values: tuple[str, ...]
    """In sorted order, where "" stands for a missing value."""

    @classmethod
    def of(cls, name: str, values: "pd.Series[Any]") -> Self:
        counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return cls(name=name, values=tuple(sorted(counts.index[:MAX_CATEGORIES])))

    @property
    def width(self) -> int:
        return len(self.values)

    @property
    def used(self) -> bool:
        """Whether its values reach the model."""
        return any(self.values)


class Schema(FrozenModel):
    """The columns of a table; for images, one column that all pixels share; none if sparse."""

    columns: tuple[NumericColumn | CategoricalColumn, ...]
    shape: tuple[int, ...] | None = None
    """Of one record, unless the columns go by name."""
    common_only: bool = Field(default=False, exclude_if=lambda common: not common)
    """Whether it was made by `Schema.common`."""

    @classmethod
    def of(cls, x: Features) -> Self:
        """By the exact figures of `x`, so not for a model that is to be differentially private."""
        if is_sparse(x):
            return cls.like(x, [])
        if x.ndim > 2:
            pixels = np.asarray(x[:2000], dtype=np.float32)
            centre, scale = float(np.nanmean(pixels)), float(np.nanstd(pixels)) or 1.0
            return cls.like(
                x, [NumericColumn(name=PIXELS, centre=centre, scale=scale, fill=centre)]
            )
        table = plain_table(x)
        texts = set(text_columns(table))
        columns = [
            CategoricalColumn.of(n, table[n])
            if n in texts
            else NumericColumn.of(n, table[n].to_numpy())
            for n in table.columns
        ]
        return cls.like(x, columns)

    @classmethod
    def common(cls, records: Records) -> Self:
        """As `of`, without what fewer than MIN_HOLDERS people hold. It is for a model to save."""
        schema = cls.of(records.x)
        if schema.columns and not schema.images:
            table, units = plain_table(records.x), records.units
            columns = [_common(column, table[column.name], units) for column in schema.columns]
            if not any(column.used for column in columns):
                raise InputError(
                    f"No column has values that {MIN_HOLDERS} records or people share, and a model "
                    "would give rarer ones away. Train on more data, or group the values."
                )
            schema = cls.like(records.x, columns)
        return schema.model_copy(update={"common_only": True})

    @classmethod
    def like(cls, x: Features, columns: list[NumericColumn | CategoricalColumn]) -> Self:
        named = isinstance(x, pd.DataFrame)
        return cls(columns=tuple(columns), shape=None if named else x.shape[1:] or (1,))

    @property
    def images(self) -> bool:
        return self.shape is not None and len(self.shape) > 1

    @property
    def inputs(self) -> tuple[int, ...]:
        """The shape of an encoded record: (features,) or (channels, height, width)."""
        if self.shape is not None and self.images:
            return tuple(channels_first(np.empty((0, *self.shape))).shape[1:])
        if self.shape is not None and not self.columns:
            return self.shape
        return (sum(column.width for column in self.columns),)

    @property
    def expected(self) -> InputSpec:
        if self.shape is not None:
            return InputSpec(count=None if self.images else self.shape[0])
        forms = {
            column.name: ColumnSpec(kind="number")
            if isinstance(column, NumericColumn)
            else ColumnSpec(kind="category", known=tuple(filter(None, column.values)))
            for column in self.columns
        }
        return InputSpec(names=tuple(forms), count=len(forms), forms=forms)

    def spans(self) -> Iterator[tuple[NumericColumn | CategoricalColumn, slice]]:
        """Each column of a table, with the inputs that it fills."""
        start = 0
        for column in self.columns:
            yield column, slice(start, start + column.width)
            start += column.width

    def encode(self, x: Features) -> Values:
        """In float32. Each record's inputs depend on that record alone."""
        by_name = self.shape is None and isinstance(x, pd.DataFrame)
        shape = self.shape or (len(self.columns),)
        if not by_name and math.prod(x.shape[1:]) != math.prod(shape):
            raise InputError(f"The model takes records of shape {shape}, not {x.shape[1:]}.")
        if self.shape is not None and self.images:
            pixel = self.columns[0]
            assert isinstance(pixel, NumericColumn)
            pixels = np.asarray(x, dtype=np.float32).reshape(-1, *self.shape)
            return np.ascontiguousarray(channels_first(pixel.scaled(pixels)), dtype=np.float32)
        x = x.toarray() if is_sparse(x) else x
        if not self.columns:
            return np.asarray(x, dtype=np.float32)
        table = pd.DataFrame(x.reshape(len(x), -1) if x.ndim > 2 else x).rename(columns=str)
        if not by_name:
            table = table.set_axis([column.name for column in self.columns], axis=1)
        encoded = np.zeros((*self.inputs, len(table)), dtype=np.float32)
        for column, span in self.spans():
            if column.name not in table:
                raise InputError(f"The model needs the column {quote(column.name)}.")
            _write(encoded[span], column, table[column.name])
        return np.ascontiguousarray(encoded.T)


def _common(
    column: NumericColumn | CategoricalColumn, values: "pd.Series[Any]", units: Units
) -> NumericColumn | CategoricalColumn:
    if isinstance(column, CategoricalColumn):
        once = pd.DataFrame({"value": values.to_numpy(), "unit": units.codes}).drop_duplicates()
        holders = once["value"].groupby(once["value"]).transform("size")
        return CategoricalColumn.of(column.name, once["value"][holders >= MIN_HOLDERS])
    numbers = values.to_numpy()
    held = np.isfinite(numbers)
    # If all but a few have the median, the mean shows those few.
    unusual = units.any(held & (numbers != column.fill)).sum()
    if units.any(held).sum() < MIN_HOLDERS or 0 < unusual < MIN_HOLDERS:
        return NumericColumn(name=column.name, centre=0, scale=1, fill=0, low=0, high=0)
    if units.any(~held).sum() < MIN_HOLDERS:
        return column.model_copy(update={"flagged": False})
    return column


def _write(
    inputs: Values, column: NumericColumn | CategoricalColumn, values: "pd.Series[Any]"
) -> None:
    if isinstance(column, CategoricalColumn):
        texts = pd.Index(as_texts(values), dtype=object)
        codes = pd.Index(column.values, dtype=object).get_indexer(texts)
        inputs[codes[codes >= 0], np.flatnonzero(codes >= 0)] = 1
        return
    try:
        numbers = as_numbers(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"The model needs numbers in the column {quote(column.name)}.") from error
    inputs[0] = column.scaled(numbers.to_numpy())
    inputs[1:] = ~np.isfinite(numbers.to_numpy())


def channels_first(x: Values) -> Values:
    """Images as (record, channel, height, width), from whichever usual layout they are in."""
    if x.ndim > 4:
        raise InputError(
            f"Records of shape {x.shape[1:]} are not images. Give height, width, colour."
        )
    if x.ndim == 3:
        return x[:, None]
    return x.transpose(0, 3, 1, 2) if x.shape[3] <= min(x.shape[1], 4) else x

"""Records as points with values from 0 to 1, where a radius means the same for any file."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from leakgauge.data.plain import as_numbers, plain_table
from leakgauge.data.records import Features
from leakgauge.data.schema import NumericColumn, Schema, channels_first
from leakgauge.errors import InputError
from leakgauge.models.torch.model import Encode, Encoder, to_tensor
from leakgauge.stats.arrays import Floats, Mask

ValueRange: TypeAlias = tuple[float, float]
"""The values that stand for 0 and for 1."""

UNIT: ValueRange = (0.0, 1.0)
BYTES: ValueRange = (0.0, 255.0)


def shared_value_range(x: Features) -> ValueRange | None:
    """What all of the values share, or None for a table whose columns each have their own."""
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "biuf":
        return None
    if x.dtype == np.uint8 and (x.ndim > 2 or x.max() > 1):
        return BYTES
    low, high = float(x.min()), float(x.max())
    if low >= 0 and high <= 1:
        return UNIT
    # Bytes that were saved as another type. Flat rows must show it more clearly than images.
    if low >= 0 and (127 if x.ndim > 2 else 254) < high <= 255:
        return BYTES
    return (low, high if high > low else low + 1) if x.ndim > 2 else None


@dataclass(frozen=True, kw_only=True)
class UnitScaler:
    """The way from records to points, and from points to a network's inputs.

    A point is an image with its channels first, or a row. Categories and the flags of missing
    values are in it as the network takes them.

    Attributes:
        low: With `width`, gives each value of a point in the data's own unit.
        offset: With `gain`, `floor` and `ceiling`, gives each value as the network takes it.
        movable: Which values an attacker may change: numbers that are not constant.
    """

    encode: Encode
    schema: Schema | None
    low: Floats
    width: Floats
    movable: Mask
    offset: Tensor
    gain: Tensor
    floor: Tensor
    ceiling: Tensor
    shape: tuple[int, ...]
    channels_last: bool

    @classmethod
    def of(cls, encode: Encode, x: Features, span: ValueRange | None) -> Self:
        """Without a `span`, each column's range in `x` stands for 0 to 1."""
        schema = encode.schema if isinstance(encode, Encoder) else None
        images = schema.images if schema else x.ndim > 2
        if span is None:
            values = _values(schema, x)
            known = np.isfinite(values)
            low = np.where(known.any(axis=0), values.min(axis=0, where=known, initial=np.inf), 0)
            width = values.max(axis=0, where=known, initial=-np.inf) - low
        else:
            size = _values(schema, x[:1]).shape[1:]
            low, width = np.full(size, span[0]), np.full(size, span[1] - span[0])
        movable = width > 0
        centre, scale = np.zeros(low.shape), np.ones(low.shape)
        floor, ceiling = np.full(low.shape, -np.inf), np.full(low.shape, np.inf)
        if schema is None and images and x.dtype == np.uint8:
            scale[:] = 255
        numbers = np.full(low.shape, schema is None or not schema.columns)
        for column, inputs in schema.spans() if schema else ():
            if isinstance(column, NumericColumn):
                at = slice(None) if images else inputs.start
                numbers[at], centre[at], scale[at] = True, column.centre, column.scale
                floor[at] = -np.inf if column.low is None else column.low
                ceiling[at] = np.inf if column.high is None else column.high
        movable &= numbers
        low, width = np.where(numbers, low, 0), np.where(movable, width, 1)
        moved = x.ndim == 4 and channels_first(x[:1]).strides != x[:1].strides
        return cls(
            encode=encode,
            schema=schema,
            low=low,
            width=width,
            movable=movable,
            offset=_tensor((low - centre) / scale),
            gain=_tensor(width / scale),
            floor=_tensor((floor - centre) / scale),
            ceiling=_tensor((ceiling - centre) / scale),
            shape=tuple(encode(x[:1]).shape[1:]),
            channels_last=schema is None and moved and x.dtype != np.uint8,
        )

    @property
    def images(self) -> bool:
        return self.low.ndim > 1

    def points(self, x: Features) -> tuple[Tensor, Tensor]:
        """The points, and which of their values may change. A missing value stays missing."""
        values = _values(self.schema, x)
        known = np.isfinite(values)
        points = _tensor((values - self.low.astype(values.dtype)) / self.width.astype(values.dtype))
        if not known.all():
            if self.images or self.schema is None:
                raise InputError("Some values are missing or infinite. Fill them in.")
            points = points.where(
                torch.from_numpy(known), (self.encode(x) - self.offset) / self.gain
            )
        return points, torch.from_numpy(known & self.movable)

    def inputs(self, points: Tensor) -> Tensor:
        """What the network is given for these points. Gradients pass through."""
        inputs = self.offset.to(points.device) + self.gain.to(points.device) * points
        if self.floor.isfinite().any() or self.ceiling.isfinite().any():
            inputs = inputs.clamp(self.floor.to(points.device), self.ceiling.to(points.device))
        inputs = inputs.permute(0, 2, 3, 1).contiguous() if self.channels_last else inputs
        return inputs.reshape(len(points), *self.shape)


def _values(schema: Schema | None, x: Features) -> Floats:
    """In the layout of points and in the data's own unit, with NaN for a missing number."""
    if schema is None and x.ndim <= 2:
        return to_tensor(x).double().numpy().reshape(len(x), -1)
    if schema is None or schema.images:
        shape = schema.shape if schema and schema.shape else x.shape[1:]
        pixels = np.asarray(x, dtype=np.float32).reshape(-1, *shape)
        return np.ascontiguousarray(channels_first(pixels))
    values = schema.encode(x).astype(np.float64)
    table = plain_table(x)
    for at, (column, inputs) in enumerate(schema.spans()):
        if isinstance(column, NumericColumn):
            by_name = schema.shape is None and not isinstance(x, np.ndarray)
            cells = table[column.name] if by_name else table.iloc[:, at]
            values[:, inputs.start] = as_numbers(cells)
    return values


def _tensor(values: Floats) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype=np.float32))

"""The input domains that gradient inversion searches: images and table rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leakgauge.data.domain import one_hot_groups
from leakgauge.data.schema import CategoricalColumn, NumericColumn, Schema, channels_first
from leakgauge.messages import Message
from leakgauge.stats.arrays import Values

_BYTE = 255


@dataclass(frozen=True, kw_only=True)
class ImageDomain:
    """The shape and range of images as the network takes them.

    Attributes:
        shape: Of one encoded image, unflattened, with its channels first or last.
        low: The encoded value of black, as `high` is that of white.
        whole: Whether a pixel is one of 256 levels.
    """

    shape: tuple[int, ...]
    channels_last: bool = False
    low: float
    high: float
    whole: bool = False

    @classmethod
    def of(cls, images: Values, schema: Schema | None) -> Self:
        """Infer the domain from the user's images. `schema` is None for their own network."""
        ends = np.array([np.nanmin(images), np.nanmax(images)], dtype=np.float64)
        if images.dtype == np.uint8:
            whole, ends = True, np.array([0.0, _BYTE])
        else:
            top = next((top for top in (1, _BYTE) if top / 4 < ends[1] <= top), None)
            ends = np.array([0.0, top]) if top and ends[0] >= 0 else ends
            whole = top == _BYTE and ends[0] == 0 and bool((images % 1 == 0).all())
        shape = channels_first(images[:1]).shape[1:]
        last = False
        if schema is not None:
            pixel = schema.columns[0]
            assert isinstance(pixel, NumericColumn)
            shape, ends = schema.inputs, (ends - pixel.centre) / pixel.scale
        elif images.dtype == np.uint8:
            ends /= _BYTE
        elif last := images.ndim == 4 and shape != images.shape[1:]:
            shape = images.shape[1:]
        low, high = map(float, ends)
        high = high if high > low else low + 1
        return cls(shape=shape, channels_last=last, low=low, high=high, whole=whole)

    def planes(self, x: Tensor) -> Tensor:
        """Reshape `x` to (image, channel, height, width), and scale it from 0 to 1."""
        images = (x.reshape(-1, *self.shape) - self.low) / (self.high - self.low)
        return images.movedim(-1, 1) if self.channels_last else images

    def bounds(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return torch.full_like(like, self.low), torch.full_like(like, self.high)

    def snap(self, x: Tensor) -> Tensor:
        """Return the nearest valid images: within range, and on whole levels if they must be."""
        x, level = x.clamp(self.low, self.high), (self.high - self.low) / _BYTE
        return ((x - self.low) / level).round() * level + self.low if self.whole else x

    def roughness(self, x: Tensor) -> Tensor:
        """Total variation: the mean step between neighbours, down and across."""
        images = self.planes(x)
        return (images.diff(dim=-1).abs().sum() + images.diff(dim=-2).abs().sum()) / x.numel()


@dataclass(frozen=True, kw_only=True)
class TableColumn:
    """One cell of a record, and the network's inputs that hold it.

    Attributes:
        values: For a category, what each input stands for. At most one of them is high.
        other: What it means that none is, if that can happen.
        flag: For a number, the input that says that it is missing.
    """

    name: str
    inputs: tuple[int, ...]
    values: tuple[str, ...] = ()
    other: str | None = None
    flag: int | None = None
    centre: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class TableDomain:
    """The columns and ranges of encoded table rows. Each tensor has a value for each input."""

    columns: tuple[TableColumn, ...]
    low: Tensor
    high: Tensor
    spread: Tensor

    @classmethod
    def of(cls, x: Tensor, schema: Schema | None, names: Sequence[str] | None = None) -> Self:
        """Infer the domain from encoded rows. Without a schema, each input is one of `names`."""
        low, high = x.amin(dim=0), x.amax(dim=0)
        if schema is None or not schema.columns:
            plain = [str(name) for name in names or range(x.shape[1])]
            numbers = [NumericColumn(name=name, centre=0, scale=1, fill=0) for name in plain]
            schema = Schema(columns=tuple(numbers))
        columns, loose = [], {}
        for column, span in schema.spans():
            if isinstance(column, CategoricalColumn):
                low[span], high[span] = 0, 1
                other = None if x[:, span].sum(dim=1).all() else Message("reconstruct.cases.rare")
                inputs = tuple(range(span.start, span.stop))
                columns.append(
                    TableColumn(name=column.name, inputs=inputs, values=column.values, other=other)
                )
            elif column.flagged:
                low[span.start + 1], high[span.start + 1] = 0, 1
                columns.append(_number(column, span.start))
            else:
                loose[span.start] = column
        columns += _grouped(x, loose, low, high)
        columns.sort(key=lambda column: column.inputs[0])
        return cls(columns=tuple(columns), low=low, high=high, spread=x.std(dim=0, correction=0))

    @cached_property
    def choices(self) -> list[tuple[list[int], bool]]:
        """The inputs of each category or flag, and whether all of them can be low."""
        groups = [(list(c.inputs), c.other is not None) for c in self.columns if c.values]
        return groups + [([c.flag], True) for c in self.columns if c.flag is not None]

    def bounds(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return self.low.expand_as(like), self.high.expand_as(like)

    def shares(self, x: Tensor) -> Tensor:
        """Scale each input from 0 at its lowest to 1 at its highest."""
        return (x - self.low) / (self.high - self.low).clamp_min(1e-30)

    def snap(self, x: Tensor) -> Tensor:
        """Return the nearest valid rows: within range, and with one value for each category."""
        shares, x = self.shares(x), x.clamp(self.low, self.high)
        for inputs, optional in self.choices:
            on = torch.arange(len(inputs), device=x.device) == _pick(shares[..., inputs], optional)
            x[..., inputs] = torch.where(on, self.high[inputs], self.low[inputs])
        return x

    def read(self, x: Tensor) -> Tensor:
        """Decode each cell to a category's position, a number, or NaN for a missing one."""
        shares, cells = self.shares(x), []
        for column in self.columns:
            if column.values:
                cell = _pick(shares[:, list(column.inputs)], column.other is not None)[:, 0].to(x)
            elif column.flag is None:
                cell = x[:, column.inputs[0]]
            else:
                cell = x[:, column.inputs[0]].masked_fill(shares[:, column.flag] > 0.5, torch.nan)
            cells.append(cell)
        return torch.stack(cells, dim=1)

    def agreement(self, first: Tensor, second: Tensor, tolerance: float) -> Tensor:
        """For each pair of rows, the share of cells that agree. `tolerance` is in deviations."""
        hits = first.new_zeros(len(first), len(second))
        for column, a, b in zip(self.columns, self.read(first).T, self.read(second).T, strict=True):
            within = 0.0 if column.values else tolerance * self.spread[column.inputs[0]]
            hits += ((a[:, None] - b).abs() <= within) | (a.isnan()[:, None] & b.isnan())
        return hits / len(self.columns)


def _pick(shares: Tensor, optional: bool) -> Tensor:
    if optional:
        shares = torch.cat([shares, 1 - shares.clamp_min(0).sum(dim=-1, keepdim=True)], dim=-1)
    return shares.argmax(dim=-1, keepdim=True)


def _number(column: NumericColumn, at: int) -> TableColumn:
    flag = at + 1 if column.flagged else None
    return TableColumn(
        name=column.name, inputs=(at,), flag=flag, centre=column.centre, scale=column.scale
    )


def _grouped(
    x: Tensor, loose: dict[int, NumericColumn], low: Tensor, high: Tensor
) -> Iterator[TableColumn]:
    """Yield the numeric inputs as columns, recognising flags and the user's one-hot groups."""
    places, left = list(loose), dict(loose)
    names = [column.name for column in loose.values()]
    for group in one_hot_groups(pd.DataFrame(x[:, places].cpu().numpy(), columns=names)):
        inputs = [places[at] for at in group]
        values = tuple(left.pop(at).name for at in inputs)
        complete = (x[:, inputs] == high[inputs]).any(dim=1).all()
        yield TableColumn(
            name=Message("reconstruct.cases.one_hot_group", first=values[0], last=values[-1]),
            inputs=tuple(inputs),
            values=values,
            other=None if complete else Message("reconstruct.cases.none"),
        )
    two_valued = ((x == low) | (x == high)).all(dim=0) & (low < high)
    for at, column in left.items():
        if two_valued[at]:
            ends = [float(end[at]) * column.scale + column.centre for end in (high, low)]
            on, off = (f"{round(end, 5):z.6g}" for end in ends)
            yield TableColumn(name=column.name, inputs=(at,), values=(on,), other=off)
        else:
            yield _number(column, at)

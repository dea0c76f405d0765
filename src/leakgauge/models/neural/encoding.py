"""Features as tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch

from leakgauge.core.errors import InputError, listing
from leakgauge.core.records import Features, is_sparse
from leakgauge.data.plain import plain_table, text_columns
from leakgauge.models.scikit.builtin import table_encoder

Encode: TypeAlias = Callable[[Features], torch.Tensor]


def as_given(x: Features) -> torch.Tensor:
    """For the user's own network: as they are, but byte images channels first and from 0 to 1."""
    if isinstance(x, pd.DataFrame | pd.Series):
        x = plain_table(x)
        if unusable := text_columns(x) or list(x.columns[x.isna().any()]):
            raise InputError(
                f"Your network needs numbers, but {listing(unusable)} hold text or missing values. "
                "Give the table as it was encoded for training, or --drop those columns."
            )
    array = np.array(x.toarray() if is_sparse(x) else x)
    if array.dtype == np.uint8 and array.ndim in (3, 4):
        return _channels_first(array) / 255
    return torch.from_numpy(array)


def learn_encoding(x: Features, *, images: bool) -> Encode:
    """For a built-in network: an encoding that scales and fills by the figures of `x` alone."""
    if x.ndim > 2:
        sample = _channels_first(x[:2000])
        return _Pixels(float(sample.mean()), float(sample.std()) or 1.0, flat=not images)
    if images:
        raise InputError("cnn and lenet take images, as an .npz or a folder. For a table use mlp.")
    if is_sparse(x):
        return _Table(None)
    return _Table(table_encoder(x, numbers="scaled", texts="dense").fit(x))


@dataclass(frozen=True)
class _Pixels:
    mean: float
    spread: float
    flat: bool

    def __call__(self, x: Features) -> torch.Tensor:
        pixels = (_channels_first(x) - self.mean) / self.spread
        return pixels.flatten(1) if self.flat else pixels


@dataclass(frozen=True)
class _Table:
    encoder: Any

    def __call__(self, x: Features) -> torch.Tensor:
        array = x.toarray() if self.encoder is None else self.encoder.transform(x)
        return torch.from_numpy(np.ascontiguousarray(array, dtype=np.float32))


def _channels_first(x: Features) -> torch.Tensor:
    if x.ndim > 4:
        raise InputError(
            f"Records of shape {x.shape[1:]} are not images. Give height, width, colour."
        )
    pixels = torch.from_numpy(np.array(x, dtype=np.float32))
    if pixels.ndim == 3:
        return pixels[:, None]
    return (
        pixels.permute(0, 3, 1, 2).contiguous()
        if x.shape[3] <= x.shape[1] and x.shape[3] <= 4
        else pixels
    )

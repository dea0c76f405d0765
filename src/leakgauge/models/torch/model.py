"""Encode records as tensors, and ask a PyTorch network for outputs, losses and gradient norms."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from scipy.special import log_expit, log_softmax
from torch import nn

from leakgauge.data.plain import plain_table, text_columns
from leakgauge.data.polars_frames import is_polars
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.data.schema import Schema, channels_first
from leakgauge.errors import InputError, listing
from leakgauge.models.base import predict_outputs
from leakgauge.models.signals import Signals, log_odds
from leakgauge.models.torch.gradient_norms import gradient_norms
from leakgauge.stats.arrays import Floats, Ints

Encode: TypeAlias = Callable[[Features], torch.Tensor]


def to_tensor(x: Features) -> torch.Tensor:
    """For the user's own network: as they are, but byte images channels first and from 0 to 1."""
    if isinstance(x, pd.DataFrame | pd.Series) or is_polars(x):
        x = plain_table(x)
        if unusable := text_columns(x) or list(x.columns[x.isna().any()]):
            raise InputError(
                f"Your network needs numbers, but {listing(unusable)} hold text or missing values. "
                "Give the table as it was encoded for training, or name those columns in --drop."
            )
    array = np.array(x.toarray() if is_sparse(x) else x, order="C")
    if array.dtype == np.uint8 and array.ndim in (3, 4):
        return torch.from_numpy(np.ascontiguousarray(channels_first(array), dtype=np.float32)) / 255
    return torch.from_numpy(array)


@dataclass(frozen=True)
class Encoder:
    """For a built-in network. A dense one takes an image as one long row."""

    schema: Schema
    dense: bool

    def __post_init__(self) -> None:
        if not (self.dense or self.schema.images):
            raise InputError(
                "cnn and lenet take images, as an .npz or a folder. For a table use mlp."
            )

    @property
    def inputs(self) -> tuple[int, ...]:
        return (math.prod(self.schema.inputs),) if self.dense else self.schema.inputs

    def __call__(self, x: Features) -> torch.Tensor:
        return torch.from_numpy(self.schema.encode(x)).reshape(-1, *self.inputs)


_VALUES_PER_BATCH = 200_000
_ROWS_PER_BATCH = 10_000


@dataclass(frozen=True, kw_only=True)
class TorchModel:
    """A trained network that is ours to use: a copy, in evaluation mode, that gives logits.

    Attributes:
        columns: The output that stands for each class, or -1 for a class that the network does
            not have. None for regression.
        centre: With `scale`, turns a regression's output into the label's unit.
        probabilities: The network applies softmax or a sigmoid in a way that cannot be removed.
    """

    network: nn.Module
    encode: Encode
    columns: Ints | None
    centre: float = 0.0
    scale: float = 1.0
    probabilities: bool = False

    def outputs(self, records: Records) -> Floats:
        with torch.no_grad():
            parts = [
                self.to_logits(self.network(x), len(x)).cpu() for x, _ in self._batches(records)
            ]
        raw = torch.cat(parts).double().numpy()
        if not np.isfinite(raw).all():
            raise ValueError("some of its outputs are not finite; training may have diverged")
        if self.columns is None:
            return np.asarray(raw * self.scale + self.centre)
        aligned = np.where(self.columns < 0, -np.inf, raw[:, self.columns])
        return np.asarray(log_softmax(aligned, axis=1))

    def targets(self, records: Records) -> torch.Tensor:
        """The labels, in the form that `losses` takes."""
        if self.columns is None:
            return torch.tensor((records.y - self.centre) / self.scale, dtype=torch.float32)
        return torch.tensor(self.columns[records.y], dtype=torch.int64)

    def losses(self, output: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Each record's training loss, from the network's output."""
        logits = self.to_logits(output, len(targets))
        if self.columns is None:
            return (logits[:, 0] - targets).square()
        return nn.functional.cross_entropy(logits, targets, ignore_index=-1, reduction="none")

    def white_box(self, records: Records) -> Signals:
        """The loss's gradient is that of the logit, or prediction, times the error.

        Taken apart like that, it keeps its digits where a confident answer would round it to 0.
        """
        norms = [gradient_norms(self.network, self._quantity, *b) for b in self._batches(records)]
        sensitivity = np.log(np.maximum(torch.cat(norms).cpu().double().numpy(), 1e-30))
        outputs = predict_outputs(self, records)
        if self.columns is None:
            error = np.log(np.maximum(np.abs(outputs[:, 0] - records.y) / self.scale, 1e-12))
        else:
            error = log_expit(-log_odds(outputs, records.y))
        return {"gradient": error + sensitivity, "sensitivity": sensitivity}

    def _batches(self, records: Records) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        size = min(max(_VALUES_PER_BATCH // int(np.prod(records.x.shape[1:])), 1), _ROWS_PER_BATCH)
        for batch in records.batches(size):
            own = np.zeros(len(batch), int) if self.columns is None else self.columns[batch.y]
            x = to_network_input(self.encode(batch.x), self.network)
            yield x, torch.as_tensor(own, dtype=torch.int64, device=x.device)

    def to_logits(self, output: torch.Tensor, rows: int) -> torch.Tensor:
        output = as_matrix(output, rows)
        if self.columns is None:
            return output
        if self.probabilities:
            output = torch.cat([1 - output, output], dim=1) if output.shape[1] == 1 else output
            return output.clamp_min(torch.finfo(output.dtype).tiny).log()
        return torch.cat([torch.zeros_like(output), output], 1) if output.shape[1] == 1 else output

    def _quantity(self, output: torch.Tensor, column: torch.Tensor) -> torch.Tensor:
        """Each record's log-odds of its own class, or its prediction."""
        logits = self.to_logits(output, len(column))
        if self.columns is None:
            return logits[:, 0]
        own = torch.arange(logits.shape[1], device=logits.device) == column[:, None]
        return (logits * own).sum(dim=1) - logits.masked_fill(own, -torch.inf).logsumexp(dim=1)


def as_matrix(output: object, rows: int) -> torch.Tensor:
    """A row of outputs per record, from a tensor or from a structure whose logits come first."""
    output = getattr(output, "logits", output)
    tensor = output[0] if isinstance(output, tuple | list) else output
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"The network returns a {type(tensor).__name__}. Make it return logits.")
    # A network that ends in squeeze() loses its first axis on a single record.
    return tensor.reshape(rows, -1)


def to_network_input(x: torch.Tensor, network: nn.Module) -> torch.Tensor:
    """`x` on the network's device and, unless it holds indices, in its precision."""
    weight = next(w for w in network.parameters() if w.is_floating_point())
    indices = not x.is_floating_point() and any(
        isinstance(module, nn.Embedding | nn.EmbeddingBag) for module in network.modules()
    )
    return x.to(weight.device, torch.int64 if indices else weight.dtype)


def output_columns(records: Records, width: int) -> Ints | None:
    """Labels that are valid indices stand for themselves. Others count in sorted order."""
    classes = records.classes
    if classes is None:
        if width != 1:
            raise InputError(
                f"The labels look like a regression's, but the network has {width} outputs. "
                "Give one output, or pass --task classification."
            )
        return None
    width = max(width, 2)
    if classes.dtype.kind in "iuf" and np.isin(classes, np.arange(width)).all():
        return classes.astype(np.int64)
    if width != len(classes):
        raise InputError(
            f"The network has {width} outputs for the {len(classes)} classes {listing(classes)}. "
            "Give labels that index its outputs or, for a regression, pass --task regression."
        )
    return np.argsort(np.argsort(classes))

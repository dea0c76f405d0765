"""Train the built-in networks with Adam, one at a time or several dense ones in one stack."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.errors import InputError
from leakgauge.models.base import ONE_LABEL_ONLY
from leakgauge.models.presets import DENSE, NetworkConfig, describe_network
from leakgauge.models.torch import networks
from leakgauge.models.torch.model import Encoder, TorchModel
from leakgauge.models.torch.runtime import seed_torch
from leakgauge.stats.arrays import Floats

_LARGE_BLOCK = 30 * 2**20

Objective: TypeAlias = Callable[[Tensor, Tensor, float], Tensor]
"""Each record's loss, from a batch, its labels and the share of all steps that this one ends."""


def train_networks(
    networks: Sequence[nn.Sequential],
    xs: Sequence[Tensor],
    ys: Sequence[Tensor],
    seeds: Sequence[int],
    design: NetworkConfig,
    device: str,
    objective: Objective | None = None,
    sample_weights: Sequence[Floats] = (),
) -> None:
    """Train each network on its own data with Adam, in place.

    Each has its own order of records and, since Adam treats every weight separately, learns just
    as it would alone. All must need the same number of batches an epoch. An `objective` takes the
    place of the usual loss, for a single network, which it runs itself. `sample_weights` scale
    each set's losses, and only their ratios matter.
    """
    # After freeing one large block, glibc keeps smaller ones for reuse. Otherwise it hands each
    # step's activations back to the system, and the page faults add a third to the time.
    torch.empty(_LARGE_BLOCK, dtype=torch.uint8)
    dense = xs[0].ndim == 2 and objective is None
    model = (_StackedNetworks(networks) if dense else _SingleNetwork(*networks)).to(device)
    width = max(x.shape[1] for x in xs)
    x = torch.cat([nn.functional.pad(x, (0, width - x.shape[1])) for x in xs]).to(device)
    y = torch.cat(list(ys)).to(device)
    scales = [torch.tensor(each / each.mean(), dtype=torch.float32) for each in sample_weights]
    scale = torch.cat(scales).to(device) if scales else None
    sizes = torch.tensor([len(part) for part in ys])
    starts = (sizes.cumsum(0) - sizes)[:, None]
    # A shorter set's last batch is filled up with records that weigh nothing.
    real = (torch.arange(int(sizes.max())) < sizes[:, None]).split(design.batch_size, dim=1)
    weights = [(part / part.sum(dim=1, keepdim=True)).to(device) for part in real]
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    optimiser = torch.optim.Adam(
        model.parameters(), lr=design.learning_rate, weight_decay=design.weight_decay, fused=True
    )
    done, steps = 0, design.epochs * len(weights)
    for _ in range(design.epochs):
        orders = [torch.randperm(len(p), generator=g) for p, g in zip(ys, generators, strict=True)]
        order = (pad_sequence(orders, batch_first=True) + starts).to(device)
        for batch, weight in zip(order.split(design.batch_size, dim=1), weights, strict=True):
            inputs = x.index_select(0, batch.flatten()).unflatten(0, batch.shape)
            done += 1
            if objective is None:
                losses = _losses(model(inputs), y[batch])
            else:
                losses = objective(inputs[0], y[batch[0]], done / steps)
            if scale is not None:
                losses = losses * scale[batch]
            optimiser.zero_grad()
            (losses * weight).sum().backward()
            optimiser.step()
    if isinstance(model, _StackedNetworks):
        model.write_back()


def _losses(output: Tensor, y: Tensor) -> Tensor:
    """By network and record, from outputs by network, unit and record."""
    if y.is_floating_point():
        return (output[:, 0] - y).square()
    return nn.functional.cross_entropy(output, y, reduction="none")


class _SingleNetwork(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.network(x[0])
        return output.T[None]


class _StackedNetworks(nn.Module):
    """Dense networks as one batched product per layer. Narrower inputs are padded with zeros."""

    def __init__(self, networks: Sequence[nn.Sequential]) -> None:
        super().__init__()
        activation = networks[0][1] if len(networks[0]) > 1 else nn.Identity()
        self._activation = torch.relu_ if isinstance(activation, nn.ReLU) else activation
        self._layers = list(zip(*(network[::2] for network in networks), strict=True))
        self.weights = nn.ParameterList(
            pad_sequence([layer.weight.detach().T for layer in level], True).mT.contiguous()
            for level in self._layers
        )
        self.biases = nn.ParameterList(
            torch.stack([layer.bias.detach()[:, None] for layer in level]) for level in self._layers
        )

    def forward(self, x: Tensor) -> Tensor:
        # With records as columns, the narrow last layer runs at full speed.
        x = x.mT
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, weight, self._activation(x) if depth else x)
        return x

    @torch.no_grad()
    def write_back(self) -> None:
        for level, weights, biases in zip(self._layers, self.weights, self.biases, strict=True):
            for layer, weight, bias in zip(level, weights, biases, strict=True):
                layer.weight.copy_(weight[:, : layer.in_features])
                layer.bias.copy_(bias[:, 0])


# Beyond these, a stack outgrows a CPU's caches or a worker's memory and gains nothing.
_STACK = {"cpu": 4, "accelerator": 64}
_STACK_VALUES = 10_000_000


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe:
    name: str
    design: NetworkConfig
    device: str
    common_only: bool = False
    """Whether the encoding leaves out what few people hold."""
    libraries: tuple[str, ...] = ("torch",)

    def describe(self) -> str:
        return describe_network(self.name, self.design)

    def fit(self, records: Records, seed: int) -> TorchModel:
        return self.fit_together([records], [seed])[0]

    def stacking(self, records: Records, rows: int) -> tuple[Hashable, int]:
        # A convolution already fills the processor.
        dense = self.name in DENSE
        most = _STACK["cpu" if self.device == "cpu" else "accelerator"] if dense else 1
        room = _STACK_VALUES // (rows * math.prod(records.x.shape[1:]))
        return math.ceil(rows / self.design.batch_size), max(min(most, room), 1)

    def fit_together(self, sets: Sequence[Records], seeds: Sequence[int]) -> list[TorchModel]:
        models, built, xs, ys = [], [], [], []
        for records, seed in zip(sets, seeds, strict=True):
            if records.label_columns:
                raise InputError(ONE_LABEL_ONLY)
            schema = Schema.common(records) if self.common_only else Schema.of(records.x)
            encode = Encoder(schema, dense=self.name in DENSE)
            xs.append(encode(records.x))
            if records.classes is None:
                columns, centre, scale = None, float(records.y.mean()), float(records.y.std()) or 1
                ys.append(torch.tensor((records.y - centre) / scale, dtype=torch.float32))
            else:
                columns, centre, scale = np.arange(len(records.classes)), 0.0, 1.0
                ys.append(torch.tensor(records.y, dtype=torch.int64))
            with seed_torch(seed):
                width = 1 if columns is None else len(columns)
                network = networks.build_network(self.name, self.design, encode.inputs, width)
            built.append(network)
            models.append(
                TorchModel(
                    network=network, encode=encode, columns=columns, centre=centre, scale=scale
                )
            )
        with torch.enable_grad():
            weights = [each.weight for each in sets if each.weight is not None]
            train_networks(built, xs, ys, seeds, self.design, self.device, sample_weights=weights)
        for model in models:
            model.network.to(self.device).eval()
        return models

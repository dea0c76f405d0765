"""Computing the client updates of many trials."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.attacks.inference.features import DenseLayerSlice
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.data.records import Records
from leakgauge.dp.dpsgd.clipping import clip_factors
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import InputError
from leakgauge.federated.horizontal.defences import (
    DpDefence,
    UpdateDefence,
    VariationalBottleneck,
    torch_generator,
)
from leakgauge.federated.horizontal.local_sgd import mean_gradient, trainable, unflatten
from leakgauge.models.torch.networks import ACTIVATION_LAYERS
from leakgauge.stats.arrays import Floats, Ints

# Many clients' updates at once, for a plain stack of dense layers.
#
# It gives what `federated.horizontal.local_sgd` gives, about ten times as fast.


def is_stackable(scene: RoundSimulator) -> bool:
    """Whether `stacked_updates` applies: only to built-in dense networks on the CPU.

    Only those are known to do nothing but what their layers say.
    """
    network = scene.model.network
    return (
        scene.schema is not None
        and all(
            type(layer) in (nn.Linear, *ACTIVATION_LAYERS.values()) for layer in network.children()
        )
        and all(w.requires_grad and w.is_cpu for w in network.parameters())
    )


def stacked_updates(
    scene: RoundSimulator, x: Tensor, y: Tensor, defence: UpdateDefence, entropy: Entropy
) -> Tensor:
    """Compute many clients' updates at once.

    `x` and `y` have a client on the first axis. Each takes its records in their order.
    """
    start = list(unflatten(scene.model.network, scene.weights).values())
    update = torch.zeros(len(x), scene.size)
    parts = update.split([weight.numel() for weight in start], dim=1)
    moved = [part.view(len(x), *weight.shape) for part, weight in zip(parts, start, strict=True)]
    batch = scene.sharing.batch_size
    for step, (inputs, labels) in enumerate(zip(x.split(batch, 1), y.split(batch, 1), strict=True)):
        weights = [w + change for w, change in zip(start, moved, strict=True)] if step else start
        seen, errors = _backward(scene, weights, inputs, labels, defence, entropy)
        rate = scene.sharing.learning_rate / inputs.shape[1]
        scale = torch.full((*labels.shape, 1), -rate)
        if isinstance(defence, DpDefence):
            # A record's gradient in a dense layer is its error times its input and a 1.
            squares = [
                error.square().sum(2) * (own.square().sum(2) + 1)
                for own, error in zip(seen, errors, strict=True)
            ]
            scale *= clip_factors(torch.stack(squares).sum(0).sqrt(), defence.clip)[..., None]
            if defence.noise:
                noise = torch.randn(update.shape, generator=torch_generator(entropy))
                update.add_(noise, alpha=rate * defence.noise * defence.clip)
        for own, error, weight, bias in zip(seen, errors, moved[::2], moved[1::2], strict=True):
            scaled = error * scale
            weight += scaled.mT @ own
            bias += scaled.sum(dim=1)
    return defence.finish(update, entropy)


@torch.enable_grad()
def _backward(
    scene: RoundSimulator,
    weights: list[Tensor],
    x: Tensor,
    y: Tensor,
    defence: UpdateDefence,
    entropy: Entropy,
) -> tuple[list[Tensor], tuple[Tensor, ...]]:
    """Each dense layer's inputs, and the gradient of the summed loss at its outputs."""
    layers, remaining = list(scene.model.network.children()), iter(weights)
    seen, outputs, cost = [], [], torch.zeros(())
    for layer in layers:
        if not isinstance(layer, nn.Linear):
            x = layer(x)
            continue
        if layer is layers[-1] and isinstance(defence, VariationalBottleneck):
            x, cost = defence.drawn(x, entropy)
        seen.append(x.detach())
        x = (x @ next(remaining).mT + next(remaining)[..., None, :]).requires_grad_()
        outputs.append(x)
    loss = scene.model.losses(x.flatten(0, 1), y.flatten()).sum() + cost
    return seen, torch.autograd.grad(loss, outputs)


_VALUES_AT_ONCE = 1_500_000
# Beyond this, the attackers' sums of squares overflow.
_LONGEST = 1e14


@dataclass(frozen=True, kw_only=True)
class UpdateSource:
    """Computes clients' updates from row numbers into the encoded records `x` and `y`."""

    scene: RoundSimulator
    x: Tensor
    y: Tensor

    @classmethod
    def of(cls, scene: RoundSimulator, records: Records) -> Self:
        x, y = scene.encode(records)
        return cls(scene=scene, x=x, y=y)

    def plus(self, records: Records) -> Self:
        x, y = self.scene.encode(records)
        return replace(self, x=torch.cat([self.x, x]), y=torch.cat([self.y, y]))

    @property
    def cost(self) -> float:
        """Estimate the work of one round, where 1 is a gradient of the default network."""
        sharing = self.scene.sharing
        step = 0.3 + self.scene.size / 30_000 * (1 + sharing.batch_size / 50)
        if not is_stackable(self.scene):
            step += 12 + sharing.batch_size * self.x[0].numel() / 400
        return step * sharing.local_steps * sharing.cohort

    @property
    def layer(self) -> DenseLayerSlice | None:
        """The first dense layer whose weights and biases are both part of an update."""
        weights = trainable(self.scene.model.network)
        ends = np.cumsum([weight.numel() for weight in weights]).tolist()
        starts = {id(w): end - w.numel() for w, end in zip(weights, ends, strict=True)}
        for layer in self.scene.model.network.modules():
            if isinstance(layer, nn.Linear) and {id(layer.weight), id(layer.bias)} <= set(starts):
                return DenseLayerSlice(
                    weights=starts[id(layer.weight)],
                    biases=starts[id(layer.bias)],
                    outputs=layer.out_features,
                    inputs=layer.in_features,
                )
        return None

    def sent(self, rows: Ints, defence: UpdateDefence, entropy: Entropy) -> Tensor:
        """The update of each client, whose records are a row of `rows`."""
        index = torch.as_tensor(np.ascontiguousarray(rows))
        if is_stackable(self.scene):
            return stacked_updates(self.scene, self.x[index], self.y[index], defence, entropy)
        clients = [(self.x[own], self.y[own]) for own in index]
        seed = int.from_bytes(entropy.read(4))
        return torch.stack(self.scene.updates(clients, defence=defence, seed=seed, entropy=entropy))

    def chunks(self, plays: int) -> Iterator[slice]:
        sharing = self.scene.sharing
        each = sharing.cohort * (self.scene.size + sharing.per_client * self.x[0].numel())
        size = math.ceil(_VALUES_AT_ONCE / each)
        return (slice(start, start + size) for start in range(0, plays, size))

    def observed(self, rows: Ints, defence: UpdateDefence, entropy: Entropy) -> Floats:
        """Return what the observer sees in each trial. `rows` is by trial, client and record."""
        plays, cohort, records = rows.shape
        updates = self.sent(rows.reshape(-1, records), defence, entropy).view(plays, cohort, -1)
        seen = updates[:, 0] if cohort == 1 else self.scene.observe(updates.unbind(dim=1))
        if not seen.norm() <= _LONGEST:
            raise InputError("A client's training diverges. Lower --learning-rate or the noise.")
        return seen.numpy()

    def gradients(self, rows: Ints, defence: UpdateDefence) -> Floats:
        """What the records along the last axis add to a step, before noise. -1 is no record."""
        total = torch.zeros(math.prod(rows.shape[:-1]), len(self.scene.weights))
        rate, size = self.scene.sharing.learning_rate, self.scene.size
        for column in rows.reshape(len(total), -1).T:
            if not (present := np.flatnonzero(column >= 0)).size:
                break
            if is_stackable(self.scene):
                each = self.sent(column[present, None], UpdateDefence(), Entropy()) / -rate
            else:
                model, alone = self.scene.model, column[present, None].tolist()
                each = torch.stack([mean_gradient(model, self.x[r], self.y[r]) for r in alone])
            if isinstance(defence, DpDefence):
                each = each * clip_factors(each.norm(dim=1, keepdim=True), defence.clip)
            total[:, :size].index_add_(0, torch.as_tensor(present), each.float().cpu(), alpha=-rate)
        return total.view(*rows.shape[:-1], -1).numpy()

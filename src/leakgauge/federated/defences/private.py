"""Differential privacy for each record, in the client's own steps."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from leakgauge.core import checks
from leakgauge.core.errors import InputError
from leakgauge.federated.defences.base import Named, setting
from leakgauge.models.neural.adapter import NeuralModel
from leakgauge.models.neural.private import Losses
from leakgauge.privacy import accounting
from leakgauge.privacy.accounting import Gaussian
from leakgauge.privacy.dpsgd import layers
from leakgauge.privacy.dpsgd.clipping import clipper
from leakgauge.privacy.entropy import Entropy

_PROBE = 8
_CLIP_RANGE = (1e-6, 1e6)


class _Twin:
    """A copy of a network that stays fitted for clipping, which is slow to set up.

    Its BatchNorm layers keep the statistics that they were sent. The original never runs, so its
    stored figures, which would travel without noise, do not change.
    """

    def __init__(self, model: NeuralModel, x: Tensor, y: Tensor) -> None:
        own = copy.deepcopy(model)
        network, losses = own.network, Losses(own.network, own.losses)
        layers.set_for_training(losses)
        rows = torch.arange(_PROBE) % len(y)
        probe = [x[rows], y[rows]]
        if x.is_floating_point():
            # Shows up a network that scales by the batch's largest value.
            probe[0][0] *= 3
        self._parts = [*network.parameters(), *network.buffers()]
        self.losses, self._open = losses, ExitStack()
        with torch.random.fork_rng(devices=[]):
            with layers.WriteGuard(losses).watching():
                losses(*probe)
            for layer in network.modules():
                # Opacus refuses a layer with weights and buffers. These have proved constant.
                vars(layer).update(layer._buffers)
                layer._buffers.clear()
            self.clip = self._open.enter_context(clipper(losses, probe))

    @torch.no_grad()
    def follow(self, network: nn.Module) -> None:
        theirs = chain(network.parameters(), network.buffers())
        for part, source in zip(self._parts, theirs, strict=True):
            part.copy_(source)


@dataclass(frozen=True, kw_only=True)
class Private(Named):
    """Each record's gradient is clipped, and each step's sum gets noise of `noise` × `clip`.

    Batches are not secret samples, so nothing is claimed for sampling. The guarantee compares a
    record's gradient with none in its place, and the number of records is public.
    """

    noise: float = setting(1.0)
    clip: float = setting(1.0)
    _twins: WeakKeyDictionary[nn.Module, _Twin] = field(
        default_factory=WeakKeyDictionary, init=False, compare=False, repr=False
    )

    @property
    def about(self) -> str:
        return (
            f"Each record's gradient is clipped to norm {self.clip:g}, and each step's sum gets "
            f"noise of {self.noise:g} × that norm."
        )

    def check(self, where: str) -> None:
        ranges = {"noise": (accounting.MIN_NOISE, accounting.MAX_NOISE), "clip": _CLIP_RANGE}
        for key, (low, high) in ranges.items():
            if checks.positive(f"{where} {key}", getattr(self, key), high) < low:
                raise InputError(f"{where} {key} must be at least {low:g}.")

    def spent(self, passes: int) -> Gaussian:
        return Gaussian(name="updates", noise=self.noise, steps=passes)

    def gradient(self, model: NeuralModel, x: Tensor, y: Tensor, entropy: Entropy) -> Tensor:
        twin = self._twins.get(model.network)
        if twin is None:
            twin = self._twins[model.network] = _Twin(model, x, y)
        twin.follow(model.network)
        with layers.WriteGuard(twin.losses).watching():
            total = twin.clip([x, y], torch.ones(len(y), device=y.device), self.clip).total
        noisy = total.cpu().double()
        if self.noise:
            noisy += self.noise * self.clip * torch.from_numpy(entropy.normal(len(total)))
        # Rounding to float32 afterwards discards the low bits, where samplers betray the sum.
        return (noisy / len(y)).float().to(total)

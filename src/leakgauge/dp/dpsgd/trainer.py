"""The DP-SGD training loop, and the sampled Gaussian mechanism that gives it each gradient."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.dpsgd import layers
from leakgauge.dp.dpsgd.clipping import (
    Batch,
    Clipper,
    choose_clipper,
    supports_ghost_clipping,
    trainable_weights,
)
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.guarantee import rough_count
from leakgauge.stats.arrays import Ints
from leakgauge.stats.units import Units

CLIP_COUNT_SHARE = 0.05
"""Of a step's budget, the share that adaptive clipping spends on counting (Andrew et al.)."""

# How many input values go through the network at once.
_VALUES = 400_000


class NoisyGradient(NamedTuple):
    """What one DP-SGD step releases.

    Attributes:
        gradient: The noisy sum, in units of the clipping norm.
        surplus: With noise, half of how many more units were within the norm than beyond it.
    """

    gradient: Tensor
    surplus: float | None


@dataclass(frozen=True, kw_only=True)
class SampledGaussianMechanism:
    """Samples a batch, sums its clipped gradients and adds noise, as `entry` describes.

    A person's gradient is the mean of their records' clipped ones, so it is within the norm too.

    Attributes:
        watching: Surrounds each batch, and raises if the network wrote to itself.
        size: The number of trainable weights.
    """

    clip: Clipper
    watching: Callable[[], AbstractContextManager[None]]
    data: Batch
    units: Units
    size: int
    entry: GaussianEvent
    adaptive: bool
    entropy: Entropy

    def sample(self) -> Ints:
        return np.flatnonzero(
            self.entropy.chosen(len(self.units), self.entry.rate)[self.units.codes]
        )

    def clipped_sum(self, rows: Ints, limit: float) -> tuple[Tensor, float]:
        """Return the clipped gradients' sum and `NoisyGradient.surplus`, both without noise."""
        device = self.data[0].device
        shares = torch.tensor(1 / self.units.sizes[self.units.codes[rows]], dtype=torch.float32)
        total, surplus = torch.zeros(self.size, dtype=torch.float64), 0.0
        chunk = max(_VALUES // self.data[0][0].numel(), 1)
        with self.watching():
            for start in range(0, len(rows), chunk):
                index = torch.as_tensor(rows[start : start + chunk], device=device)
                share = shares[start : start + chunk].to(device)
                part, norms = self.clip([values[index] for values in self.data], share, limit)
                total += part.cpu()
                surplus += float(share @ ((norms <= limit).float() - 0.5))
        return total, surplus

    def release(self, limit: float) -> NoisyGradient:
        """Take one step at the clipping norm `limit`. An empty batch gets its noise too."""
        total, surplus = self.clipped_sum(self.sample(), limit)
        noise = self.entry.noise / math.sqrt(1 - CLIP_COUNT_SHARE if self.adaptive else 1)
        draws = self.entropy.normal(self.size + 1)
        # Rounding to float32 afterwards discards the low bits, where samplers betray the sum.
        gradient = (total / limit + noise * torch.from_numpy(draws[1:])).float()
        if not self.adaptive:
            return NoisyGradient(gradient, None)
        return NoisyGradient(
            gradient, surplus + draws[0] * self.entry.noise / (2 * CLIP_COUNT_SHARE**0.5)
        )


_PROBE = 8
_CLIP_RATE = 0.2
_CLIP_RANGE = (1e-6, 1e6)


class DpSgdTrainer:
    """Trains a module's weights in place with DP-SGD, a step at a time.

    Attributes:
        done: The steps taken, including those before a checkpoint.
        clip: The current clipping norm.
    """

    def __init__(
        self, losses: nn.Module, mechanism: SampledGaussianMechanism, schedule: DpSgdSchedule
    ) -> None:
        self.mechanism, self.schedule = mechanism, schedule
        self.done, self.clip = 0, schedule.clip
        self._weights = trainable_weights(losses)
        self._optimiser = torch.optim.AdamW(
            self._weights, weight_decay=schedule.weight_decay, fused=True
        )

    def step(self) -> NoisyGradient:
        released = self.mechanism.release(self.clip)
        self.done += 1
        # The batch's own size is private, so the sum is divided by its expected size.
        units = self.schedule.units or rough_count(len(self.mechanism.units))
        batch = self.schedule.entry.rate * units
        parts = (released.gradient / batch).split([weight.numel() for weight in self._weights])
        for weight, part in zip(self._weights, parts, strict=True):
            weight.grad = torch.empty_like(weight).copy_(part.view(weight.shape))
        self._optimiser.param_groups[0]["lr"] = self.schedule.rate_at(self.done - 1)
        self._optimiser.step()
        self._optimiser.zero_grad()
        if released.surplus is not None:
            # Towards the median norm.
            change = math.exp(-_CLIP_RATE * np.clip(released.surplus / batch, -1, 1))
            self.clip = float(np.clip(self.clip * change, *_CLIP_RANGE))
        return released

    def memory(self) -> dict[str, Tensor]:
        """Return the optimiser's state, which is a function of released gradients alone."""
        state = self._optimiser.state_dict()["state"]
        return {f"{at}.{key}": value for at, own in state.items() for key, value in own.items()}

    def restore(self, memory: Mapping[str, Tensor], *, done: int, clip: float) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in memory.items():
            at, key = name.split(".")
            state.setdefault(int(at), {})[key] = value
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
        self.done, self.clip = done, clip


@contextmanager
def dpsgd_trainer(
    losses: nn.Module, data: Batch, units: Units, schedule: DpSgdSchedule, entropy: Entropy
) -> Iterator[DpSgdTrainer]:
    """Yield a trainer for `losses`, a module that maps rows of `data` to one loss each."""
    layers.set_for_training(losses)
    rows = np.unique(np.linspace(0, len(data[0]) - 1, _PROBE).astype(int))
    probe = [part[rows] for part in data]
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        # With a known seed, a record's presence would show in the others' dropout masks.
        torch.manual_seed(int(entropy.generator().integers(2**63)))
        guard = layers.WriteGuard(losses)
        with guard.watching():
            losses(*probe)
        # Those are stock layers without code of the user's, and none of them writes to itself.
        watching = nullcontext if supports_ghost_clipping(losses) else guard.watching
        with ExitStack() as stack:
            with guard.watching():
                clip = stack.enter_context(choose_clipper(losses, probe))
            mechanism = SampledGaussianMechanism(
                clip=clip,
                watching=watching,
                data=data,
                units=units,
                size=sum(weight.numel() for weight in trainable_weights(losses)),
                entry=schedule.entry,
                adaptive=schedule.adaptive,
                entropy=entropy,
            )
            yield DpSgdTrainer(losses, mechanism, schedule)
    losses.eval()

"""The training loop. It sees nothing of the data but what the mechanism releases."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.core.units import Units
from leakgauge.privacy.dpsgd import layers
from leakgauge.privacy.dpsgd.clipping import Batch, clipper, trainable
from leakgauge.privacy.dpsgd.mechanism import Mechanism, Release
from leakgauge.privacy.dpsgd.settings import Schedule
from leakgauge.privacy.entropy import Entropy
from leakgauge.privacy.guarantee import rough_count

_PROBE = 8
_CLIP_RATE = 0.2
_CLIP_RANGE = (1e-6, 1e6)


class Trainer:
    """Steps a module's weights in place.

    Attributes:
        done: The steps taken, including those before a checkpoint.
        clip: The current clipping norm.
    """

    def __init__(self, losses: nn.Module, mechanism: Mechanism, schedule: Schedule) -> None:
        self.mechanism, self.schedule = mechanism, schedule
        self.done, self.clip = 0, schedule.clip
        self._weights = trainable(losses)
        self._optimiser = torch.optim.AdamW(
            self._weights, weight_decay=schedule.weight_decay, fused=True
        )

    def step(self) -> Release:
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
        """The optimiser's averages, which are functions of released gradients."""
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
def training(
    losses: nn.Module, data: Batch, units: Units, schedule: Schedule, entropy: Entropy
) -> Iterator[Trainer]:
    """A trainer for `losses`, a module that maps rows of `data` to one loss each."""
    layers.set_for_training(losses)
    rows = np.unique(np.linspace(0, len(data[0]) - 1, _PROBE).astype(int))
    probe = [part[rows] for part in data]
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        # With a known seed, a record's presence would show in the others' dropout masks.
        torch.manual_seed(int(entropy.generator().integers(2**63)))
        guard = layers.WriteGuard(losses)
        with guard.watching():
            losses(*probe)
        with ExitStack() as stack:
            with guard.watching():
                clip = stack.enter_context(clipper(losses, probe))
            mechanism = Mechanism(
                clip=clip,
                watching=guard.watching,
                data=data,
                units=units,
                size=sum(weight.numel() for weight in trainable(losses)),
                entry=schedule.entry,
                adaptive=schedule.adaptive,
                entropy=entropy,
            )
            yield Trainer(losses, mechanism, schedule)
    losses.eval()

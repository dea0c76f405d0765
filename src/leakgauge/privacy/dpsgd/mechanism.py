"""One step's private gradient. Sampling, clipping and noise are bound together here."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leakgauge.core.arrays import Ints
from leakgauge.core.units import Units
from leakgauge.privacy.accounting import Gaussian
from leakgauge.privacy.dpsgd.clipping import Batch, Clipper
from leakgauge.privacy.entropy import Entropy

COUNT_SHARE = 0.05
"""Of a step's budget, the share that adaptive clipping spends on counting (Andrew et al.)."""

# How many input values go through the network at once.
_VALUES = 400_000


class Release(NamedTuple):
    """All that leaves a step.

    Attributes:
        gradient: The noisy sum, in units of the clipping norm.
        surplus: With noise, half of how many more units were within the norm than beyond it.
    """

    gradient: Tensor
    surplus: float | None


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """Each call of `release` is one step of `entry`.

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
    entry: Gaussian
    adaptive: bool
    entropy: Entropy

    def sample(self) -> Ints:
        return np.flatnonzero(
            self.entropy.chosen(len(self.units), self.entry.rate)[self.units.codes]
        )

    def clipped_sum(self, rows: Ints, limit: float) -> tuple[Tensor, float]:
        """The sum and the surplus, without noise."""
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

    def release(self, limit: float) -> Release:
        """An empty batch gets its noise like any other."""
        total, surplus = self.clipped_sum(self.sample(), limit)
        noise = self.entry.noise / math.sqrt(1 - COUNT_SHARE if self.adaptive else 1)
        draws = self.entropy.normal(self.size + 1)
        # Rounding to float32 afterwards discards the low bits, where samplers betray the sum.
        gradient = (total / limit + noise * torch.from_numpy(draws[1:])).float()
        if not self.adaptive:
            return Release(gradient, None)
        return Release(gradient, surplus + draws[0] * self.entry.noise / (2 * COUNT_SHARE**0.5))

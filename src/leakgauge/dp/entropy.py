"""The randomness that a guarantee rests on."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.seeds import stream


@dataclass(frozen=True)
class Entropy:
    """Draws made from the operating system's generator. It has no state that could be saved."""

    read: Callable[[int], bytes] = os.urandom

    @classmethod
    def seeded(cls, seed: int) -> Self:
        """For models that are never released, such as an attacker's. They have no guarantee."""
        return cls(stream(seed, "imitated noise").bytes)

    def normal(self, count: int) -> Floats:
        """In float64, from 64 bits each: a sign, and a tail probability down to 2⁻⁶⁵."""
        return self._symmetric(count, ndtri)

    def laplace(self, count: int) -> Floats:
        """Of scale 1, and made as `normal` is."""
        return self._symmetric(count, lambda tail: np.log(2 * tail))

    def _symmetric(self, count: int, quantile: Callable[[Floats], Floats]) -> Floats:
        words = np.frombuffer(self.read(8 * count), dtype=np.int64)
        tail = ((words & (2**63 - 1)) + 0.5) * 2.0**-64
        return np.asarray(np.copysign(quantile(tail), words))

    def chosen(self, count: int, rate: float) -> Mask:
        """Each of `count` things independently, with a chance of at most `rate`."""
        return np.frombuffer(self.read(4 * count), dtype=np.uint32) < np.uint64(rate * 2**32)

    def generator(self) -> np.random.Generator:
        """For choices that no guarantee rests on, but that `--seed` should not reveal."""
        return np.random.default_rng(int.from_bytes(self.read(32)))

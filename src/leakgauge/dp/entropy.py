"""Cryptographic randomness for the noise and sampling that a DP guarantee rests on."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import ndtri

from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.seeds import stream

# Fewer bytes than this come sooner from the operating system than a cipher is set up.
_DIRECT = 4096
# The library takes less than 2 GiB in one call.
_PIECE = 2**24


def random_bytes(count: int) -> bytes:
    """Return the AES-256-CTR keystream of a fresh key from the operating system.

    The key serves this call alone, so there is no state that a fork, a pickle or a copy repeats.
    """
    if count < _DIRECT:
        return os.urandom(count)
    cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()
    return b"".join(cipher.update(bytes(min(_PIECE, count - at))) for at in range(0, count, _PIECE))


@dataclass(frozen=True)
class Entropy:
    """A source of cryptographic draws, with no state to save or seed."""

    read: Callable[[int], bytes] = random_bytes

    @classmethod
    def seeded(cls, seed: int) -> Self:
        """Return a repeatable source, for models that are never released. It guarantees nothing."""
        return cls(stream(seed, "imitated noise").bytes)

    def normal(self, count: int) -> Floats:
        """Draw standard normals from 64 bits each: a sign, and a tail probability down to 2⁻⁶⁵."""
        return self._symmetric(count, ndtri)

    def laplace(self, count: int) -> Floats:
        """Draw from the Laplace distribution of scale 1, from 64 bits each."""
        return self._symmetric(count, lambda tail: np.log(2 * tail))

    def _symmetric(self, count: int, quantile: Callable[[Floats], Floats]) -> Floats:
        words = np.frombuffer(self.read(8 * count), dtype=np.int64)
        tail = ((words & (2**63 - 1)) + 0.5) * 2.0**-64
        return np.asarray(np.copysign(quantile(tail), words))

    def chosen(self, count: int, rate: float) -> Mask:
        """Poisson sampling: mark each of `count` things with a chance of at most `rate`."""
        return np.frombuffer(self.read(4 * count), dtype=np.uint32) < np.uint64(rate * 2**32)

    def generator(self) -> np.random.Generator:
        """Return a NumPy generator, for secret choices that no guarantee rests on."""
        return np.random.default_rng(int.from_bytes(self.read(32)))

"""Independent random streams from one seed. Never for keys or for noise that DP rests on."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """A generator of its own for each purpose, so that one step's draws never move another's."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


def subseed(seed: int, purpose: str, index: int = 0) -> int:
    """A seed for a library that wants an integer."""
    return int(stream(seed, purpose, index).integers(2**31 - 1))

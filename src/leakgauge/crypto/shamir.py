"""Shamir's (n, t) sharing of 32-byte secrets, over the first prime above 2^256.

PyCryptodome's takes 16 bytes at a time and over 10 ms to combine them, which would cost more than
the rest of a masked round.
"""

import math
import secrets
from collections.abc import Mapping

from leakgauge.crypto.formats import Malformed

PRIME = 2**256 + 297
SHARE_BYTES = 33


def split(secret: bytes, *, holders: int, threshold: int) -> list[bytes]:
    """Split a secret into shares. Any `threshold` of them give it, and fewer say nothing."""
    if len(secret) != 32 or not 1 <= threshold <= holders:
        raise ValueError("The secret must be 32 bytes, and the threshold from 1 to the holders.")
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret))
    shares = []
    for x in range(1, holders + 1):
        y = 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append((y % PRIME).to_bytes(SHARE_BYTES))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Recover the secret from shares, keyed by their place in the list that `split` returned."""
    points = [place + 1 for place in shares]
    secret = 0
    for x, share in zip(points, shares.values(), strict=True):
        above = math.prod(other for other in points if other != x)
        below = math.prod(other - x for other in points if other != x)
        secret += int.from_bytes(share) * above * pow(below, -1, PRIME)
    secret %= PRIME
    if secret >> 256:
        raise Malformed("the shares do not belong to one secret")
    return secret.to_bytes(32)

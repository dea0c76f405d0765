"""Packed BFV through TenSEAL, for adding vectors of integers.

Every client holds the secret key, so the symmetric form serves: it has less noise, and the server's
context holds parameters only.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.crypto.formats import Malformed
from leakgauge.errors import require

# SEAL accepts 109 bits of modulus at this degree for 128-bit security, and refuses more.
SLOTS = 4096
MODULI = [60, 49]
# A prime that is 1 modulo 2 × SLOTS, which packing needs.
PLAIN_MODULUS = 17_592_186_028_033
CAPACITY = PLAIN_MODULUS // 2
# Decryption is right while the noise is below 2^60 / (2 × PLAIN_MODULUS), about 32,768. A fresh
# ciphertext has at most 21 from SEAL's sampler and a half from rounding.
MAX_TERMS = 1500
# A ciphertext is two polynomials of 8-byte coefficients, and some framing.
_MAX_PIECE = 16 * SLOTS + 1024


def _tenseal() -> Any:
    require("federated", "tenseal")
    import tenseal

    return tenseal


def generate() -> tuple[bytes, bytes]:
    """Return a new secret context for the clients, and one without a key for the server."""
    ts = _tenseal()
    context = ts.context(
        ts.SCHEME_TYPE.BFV,
        SLOTS,
        PLAIN_MODULUS,
        MODULI,
        encryption_type=ts.ENCRYPTION_TYPE.SYMMETRIC,
        n_threads=1,
    )
    only = {"save_public_key": False, "save_galois_keys": False, "save_relin_keys": False}
    return (
        context.serialize(save_secret_key=True, **only),
        context.serialize(save_secret_key=False, **only),
    )


def max_bytes(size: int) -> int:
    """Return the most bytes that `size` encrypted values can take."""
    return -(-size // SLOTS) * (4 + _MAX_PIECE)


class Bfv:
    """The BFV cipher. Encrypting and decrypting need the secret context; adding takes either."""

    def __init__(self, context: bytes) -> None:
        self._ts = _tenseal()
        try:
            self._context = self._ts.context_from(context, n_threads=1)
        except (ValueError, RuntimeError):
            raise Malformed("the BFV key is damaged") from None

    def encrypt(self, values: NDArray[np.int64]) -> bytes:
        padded = np.pad(values, (0, -len(values) % SLOTS)).reshape(-1, SLOTS)
        return self.dump([self._ts.bfv_vector(self._context, row.tolist()) for row in padded])

    def decrypt(self, pieces: list[Any], size: int) -> NDArray[np.int64]:
        return np.concatenate([np.array(piece.decrypt(), np.int64) for piece in pieces])[:size]

    def dump(self, pieces: list[Any]) -> bytes:
        parts = (piece.serialize() for piece in pieces)
        return b"".join(len(part).to_bytes(4) + part for part in parts)

    def load(self, raw: memoryview, size: int) -> list[Any]:
        pieces, at = [], 0
        for _ in range(0, size, SLOTS):
            length = int.from_bytes(raw[at : at + 4])
            if length > _MAX_PIECE:
                raise Malformed("a ciphertext is too long")
            pieces.append(self._piece(bytes(raw[at + 4 : at + 4 + length])))
            at += 4 + length
        if at != len(raw):
            raise Malformed("the ciphertexts have the wrong length")
        return pieces

    def add(self, left: list[Any], right: list[Any]) -> list[Any]:
        try:
            return [a + b for a, b in zip(left, right, strict=True)] if left else right
        except (ValueError, RuntimeError):
            raise Malformed("a ciphertext cannot be added to the others") from None

    def _piece(self, raw: bytes) -> Any:
        try:
            piece = self._ts.bfv_vector_from(self._context, raw)
            inner = piece.ciphertext()
        except (ValueError, RuntimeError):
            raise Malformed("a ciphertext cannot be read") from None
        # TenSEAL loads empty bytes as an empty vector. One of an odd shape, if it came first, would
        # make all the good ones fail to add.
        shapes = [(c.size(), c.is_ntt_form(), c.is_transparent()) for c in inner]
        if shapes != [(2, False, False)] or piece.size() != SLOTS:
            raise Malformed("a ciphertext is empty or has the wrong shape")
        return piece

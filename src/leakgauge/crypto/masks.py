"""Key agreement, sealed notes between two clients, and the masks that hide a vector."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from leakgauge.crypto.formats import Malformed

# Masks are made in pieces that stay in the processor's cache, and never held whole.
_PIECE_BYTES = 1 << 17
_NONCE_BYTES = 12
SEAL_BYTES = _NONCE_BYTES + 16


def digest(purpose: str, *parts: bytes | memoryview) -> bytes:
    """SHA-256 of the parts. Lengths are included, so no two lists of parts share an input."""
    state = hashlib.sha256()
    for part in (f"leakgauge {purpose}".encode(), *parts):
        state.update(memoryview(part).nbytes.to_bytes(8))
        state.update(part)
    return state.digest()


class KeyExchange:
    """One side of an X25519 key agreement."""

    def __init__(self, secret: bytes) -> None:
        self._key = X25519PrivateKey.from_private_bytes(secret)
        self.public = self._key.public_key().public_bytes_raw()

    def agree(self, public: bytes, context: bytes) -> bytes:
        """Derive 32 secret bytes that both sides share, and that differ for each context."""
        try:
            shared = self._key.exchange(X25519PublicKey.from_public_bytes(public))
        except ValueError:
            raise Malformed("its public key is not usable") from None
        return HKDF(SHA256(), 32, salt=None, info=context).derive(shared)


def seal(key: bytes, note: bytes, context: bytes) -> bytes:
    """Encrypt `note` with AES-GCM, bound to `context`."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, note, context)


def unseal(key: bytes, sealed: bytes, context: bytes) -> bytes:
    """Decrypt what `seal` made. Raises Malformed if the key, context or content differs."""
    try:
        return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context)
    except (InvalidTag, ValueError):
        raise Malformed("its sealed shares do not open") from None


def apply_masks(vector: NDArray[Any], masks: Iterable[tuple[bytes, bool]]) -> None:
    """Add (True) or subtract (False) each seed's AES-256-CTR stream, in place and wrapping."""
    streams = [
        (Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor(), add)
        for seed, add in masks
    ]
    zeros, buffer = memoryview(bytes(_PIECE_BYTES)), bytearray(_PIECE_BYTES + 16)
    step = _PIECE_BYTES // vector.itemsize
    for start in range(0, len(vector), step):
        piece = vector[start : start + step]
        mask = np.frombuffer(buffer, vector.dtype, len(piece))
        for stream, add in streams:
            stream.update_into(zeros[: piece.nbytes], buffer)
            (np.add if add else np.subtract)(piece, mask, out=piece)

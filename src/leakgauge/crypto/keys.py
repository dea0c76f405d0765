"""Keys for homomorphic aggregation: the clients' shared secret, and the server's public part."""

import secrets
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from leakgauge.crypto import bfv, dghv
from leakgauge.crypto.formats import Bytes32, Malformed, StoredData
from leakgauge.errors import InputError

EncryptionScheme = Literal["bfv", "dghv"]
# The largest magnitude that a sum may reach. Beyond it, both schemes wrap without a sign.
CAPACITY: dict[EncryptionScheme, int] = {"bfv": bfv.CAPACITY, "dghv": dghv.CAPACITY}


def max_bytes(scheme: EncryptionScheme, size: int) -> int:
    """The most that a ciphertext of `size` values can take."""
    return 32 + (bfv.max_bytes(size) if scheme == "bfv" else dghv.max_bytes(size))


class _Key(StoredData):
    scheme: EncryptionScheme
    # Random, and sent with each ciphertext, since a wrong key decrypts to garbage with no error.
    key_id: Bytes32
    material: bytes = Field(repr=False)

    @classmethod
    def from_bytes(cls, raw: bytes) -> Self:
        key = super().from_bytes(raw)
        try:
            _ = key._cipher
        except Malformed as error:
            raise InputError(f"Cannot use this key: {error}. Restore it from a copy.") from None
        return key

    @cached_property
    def _cipher(self) -> bfv.Bfv | dghv.Dghv:
        return bfv.Bfv(self.material) if self.scheme == "bfv" else dghv.Dghv(self.material)

    def _load(self, ciphertext: bytes | memoryview, size: int) -> list[Any]:
        if ciphertext[:32] != self.key_id:
            raise Malformed("the ciphertext was made under another key")
        return self._cipher.load(memoryview(ciphertext)[32:], size)


class PublicKey(_Key):
    """The server's key, which can add ciphertexts but not encrypt or decrypt."""

    kind: Literal["public"] = "public"


class SharedKey(_Key):
    """The clients' secret key. It reads every ciphertext, so keep it from the server."""

    kind: Literal["secret"] = "secret"
    public: PublicKey

    def encrypt(self, values: NDArray[np.int64]) -> bytes:
        if max(int(values.max()), -int(values.min())) > CAPACITY[self.scheme]:
            raise OverflowError(f"{self.scheme} holds values up to {CAPACITY[self.scheme]:,}.")
        return self.key_id + self._cipher.encrypt(values)

    def decrypt(self, ciphertext: bytes | memoryview, size: int) -> NDArray[np.int64]:
        return self._cipher.decrypt(self._load(ciphertext, size), size)


def generate_key(scheme: EncryptionScheme) -> SharedKey:
    """Return a new key from the operating system's generator. Give `.public` to the server."""
    secret, public = bfv.generate() if scheme == "bfv" else dghv.generate()
    key_id = secrets.token_bytes(32)
    return SharedKey(
        scheme=scheme,
        key_id=key_id,
        material=secret,
        public=PublicKey(scheme=scheme, key_id=key_id, material=public),
    )


class CiphertextSum:
    """A running sum of fresh ciphertexts. One that is refused leaves the sum as it was."""

    def __init__(self, key: PublicKey, size: int) -> None:
        self._key, self._size = key, size
        self._cipher = key._cipher
        self._pieces: list[Any] = []
        self._room = bfv.MAX_TERMS if key.scheme == "bfv" else dghv.MAX_TERMS

    def add(self, ciphertext: bytes | memoryview) -> None:
        if not self._room:
            raise OverflowError("The noise budget is spent: a longer sum might not decrypt.")
        self._pieces = self._cipher.add(self._pieces, self._key._load(ciphertext, self._size))
        self._room -= 1

    def ciphertext(self) -> bytes:
        return self._key.key_id + self._cipher.dump(self._pieces)

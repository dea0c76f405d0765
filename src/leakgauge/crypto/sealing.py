"""A model file encrypted with AES-256-GCM, under a key of its own.

The file is a header (signature, version, id, nonce), then the model's name and content, encrypted.
The tag covers the header too.
"""

import secrets
import struct
from dataclasses import dataclass, field
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from leakgauge.errors import InputError

SIGNATURE = b"leakgauge sealed"
FORMAT = 1
# One call of AESGCM takes less than 2 GiB.
MAX_BYTES = 2 * 10**9
_HEADER = struct.Struct("16s B 16s 12s")


@dataclass(frozen=True)
class SealedFile:
    """The content of a sealed file."""

    content: bytes = field(repr=False)

    @classmethod
    def read(cls, content: bytes, name: str) -> Self:
        if len(content) < _HEADER.size or not content.startswith(SIGNATURE):
            raise InputError(f"{name} is not a sealed file, or was altered. Get it again.")
        if (version := _HEADER.unpack_from(content)[1]) != FORMAT:
            raise InputError(
                f"{name} is sealed in format {version}, and this leakgauge reads {FORMAT}. It was "
                "altered or needs a later version."
            )
        return cls(content)

    @property
    def id(self) -> str:
        """The file's random id, by which a holder asks for its key."""
        return bytes(_HEADER.unpack_from(self.content)[2]).hex()

    def open(self, key: bytes, name: str) -> tuple[str, bytes]:
        """Decrypt the file, and return the model's file name and content."""
        header, body = self.content[: _HEADER.size], memoryview(self.content)[_HEADER.size :]
        try:
            plain = AESGCM(key).decrypt(_HEADER.unpack(header)[3], body, header)
        except InvalidTag:
            raise InputError(
                f"{name} was altered or damaged after it was sealed. Get it again from its owner."
            ) from None
        inner, _, content = plain.partition(b"\0")
        return inner.decode(), content


def seal(name: str, content: bytes) -> tuple[SealedFile, bytes]:
    """Encrypt a model file under a new key, and return the sealed file and that key."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES // 10**9} GB for sealing.")
    key, nonce = AESGCM.generate_key(256), secrets.token_bytes(12)
    header = _HEADER.pack(SIGNATURE, FORMAT, secrets.token_bytes(16), nonce)
    plain = name.encode(errors="replace") + b"\0" + content
    return SealedFile(header + AESGCM(key).encrypt(nonce, plain, header)), key

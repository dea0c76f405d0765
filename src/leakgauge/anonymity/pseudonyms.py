"""Keyed hashes in place of identifiers, and the file that keeps their key."""

import hmac
import secrets
from pathlib import Path
from typing import Literal

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from leakgauge.errors import InputError
from leakgauge.runtime.files import write_atomically

# The prefix lets a later scan know them, and keeps a spreadsheet from reading 12e3… as a number.
_PREFIX = "hmac_"
PSEUDONYM_PATTERN = rf"^{_PREFIX}[0-9a-f]{{32}}$"
_KEY_BYTES = 32
_MAX_FILE_BYTES = 1_000


class _KeyFile(BaseModel):
    format: Literal[1]
    hmac_sha256_key: str = Field(pattern=rf"^[0-9a-f]{{{2 * _KEY_BYTES}}}$")


def pseudonymise(ids: pa.Array, key: bytes) -> pa.Array:
    """Replace each id with 128 bits of its HMAC-SHA-256.

    A missing id stays empty, so that it joins nothing.
    """
    hashed = (
        "" if text is None else _PREFIX + hmac.digest(key, text.encode(), "sha256")[:16].hex()
        for text in ids.to_pylist()
    )
    return pa.array(hashed, ids.type)


def load_or_create_key(path: Path | None) -> bytes:
    """Return the key in `path`, which is made if new. Without a path, return a throwaway key."""
    if path is None:
        return secrets.token_bytes(_KEY_BYTES)
    try:
        if not path.exists():
            fresh = _KeyFile(format=1, hmac_sha256_key=secrets.token_hex(_KEY_BYTES))
            write_atomically(path, f"{fresh.model_dump_json()}\n".encode(), private=True)
        with path.open("rb") as file:
            stored = _KeyFile.model_validate_json(file.read(_MAX_FILE_BYTES))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path after --key.") from error
    except ValidationError:
        # pydantic's message would show what the file holds.
        raise InputError(
            f"{path.name} is not a key file of this version of scan. Give --key the file from an "
            "earlier scan, or a new name."
        ) from None
    return bytes.fromhex(stored.hmac_sha256_key)

"""The user's record of revoked keys, kept outside every state folder.

A state folder that is restored from an older copy has forgotten the revocations since. This record
has not: it holds one file for each revoked key, named by the key's SHA-256.
"""

from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from leakgauge.errors import InputError, first_line
from leakgauge.runtime.files import write_atomically


def folder() -> Path:
    return user_state_path("leakgauge", appauthor=False) / "revoked"


def revoked_at(digest: bytes) -> str | None:
    """When the key with this hash was revoked, if it was."""
    try:
        return (folder() / digest.hex()).read_text(encoding="utf-8") or "-"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(
            f"The record of revoked keys in {folder()} cannot be read ({first_line(error)}). Make "
            "it readable, or set XDG_STATE_HOME to a folder of your own."
        ) from error


def record(digest: bytes, when: str) -> None:
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder() / digest.hex(), when.encode(), private=True)
    except OSError as error:
        raise InputError(
            f"The key is revoked, but {folder()} cannot be written ({first_line(error)}), so an "
            "older copy of the state would bring it back. Set XDG_STATE_HOME to a lasting folder "
            "that you can write to, and run `keys list`."
        ) from error


def merge(digest: bytes, when: str | None) -> str | None:
    """Return when a key was revoked, by its state (`when`) or this record, and record it."""
    recorded = revoked_at(digest)
    if when and not recorded:
        # A home folder that is read-only must not stop a service.
        with suppress(InputError):
            record(digest, when)
    return when or recorded

"""Key files, as `keygen` writes them and `federate` and `deploy` read them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from leakgauge.crypto.formats import StoredData
from leakgauge.errors import InputError, listing
from leakgauge.runtime.files import write_files

SERVER = "(server)"
"""The name of the server on the roster."""
CLIENTS_KEY, SERVER_KEY = "clients.key", "server.key"
IDENTITY, MEMBER_SUFFIX = "identity.key", ".member"
_MAX_BYTES = 50_000_000

T = TypeVar("T", bound=StoredData)


def read_stored(kind: type[T], path: Path) -> T:
    try:
        with path.open("rb") as file:
            return kind.from_bytes(file.read(_MAX_BYTES))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_keys(folder: Path, keys: Mapping[str, StoredData]) -> list[Path]:
    """Write key files that only their owner can read. No key is ever overwritten."""
    if there := [name for name in keys if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {listing(there)}. Choose another with --out.")
    write_files(folder, {name: key.to_bytes() for name, key in keys.items()}, private=True)
    return [folder / name for name in keys]


def check_site_names(names: list[str]) -> None:
    """Refuse site names that could not serve as folder names and command arguments."""
    if odd := [name for name in names if not re.fullmatch(r"\w[\w.-]{0,63}", name)]:
        raise InputError(
            f"A site's name takes up to 64 letters, digits, dots and dashes, unlike "
            f"{listing(odd)}. Give it another, as NAME=FILE in deploy."
        )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(
            f"The sites {listing(names)} need different names. Give each as NAME=FILE."
        )

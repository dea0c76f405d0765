"""Reading settings, and writing files so that a crash leaves the old content or the new."""

import hashlib
import os
import secrets
import tomllib
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from leakgauge.errors import InputError

MAX_TOML_BYTES = 1_000_000


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `path` in one step. Only its owner can read a private file."""
    write_together(path.parent, {path.name: content}, private=[path.name] if private else [])


def write_together(folder: Path, files: Mapping[str, bytes], *, private: Collection[str]) -> None:
    """Replace files in their order, but only once all are on the disk, which may be full.

    Only their owner can read those that `private` names.
    """
    drafts = {name: folder / f".{name}.{secrets.token_hex(8)}.tmp" for name in files}
    try:
        for name, draft in drafts.items():
            opener = partial(os.open, mode=0o600 if name in private else 0o666)
            with open(draft, "xb", opener=opener) as file:
                file.write(files[name])
                file.flush()
                os.fsync(file.fileno())
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_files(folder: Path, files: Mapping[str, bytes], *, private: bool = True) -> None:
    """Write files together into the folder that the user named, by default for its owner only."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_together(folder, files, private=files if private else [])
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Choose another with --out."
        ) from error


def read_toml(path: Path, flag: str, example: str) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise InputError(f"{path.name}: {flag} takes at most {MAX_TOML_BYTES:,} bytes.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path after {flag}.") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path.name}: not TOML in UTF-8 ({error}). {example}") from error


def sha256_of(path: Path) -> str:
    """Return a file's SHA-256. A folder's is that of its files' names and hashes, in order."""
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        names = sorted(file.relative_to(path).as_posix() for file in files)
        lines = "".join(f"{sha256_of(path / name)}  {name}\n" for name in names)
        return hashlib.sha256(os.fsencode(lines)).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

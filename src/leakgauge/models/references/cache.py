"""A folder of reference models' signals, so that no reference is trained twice.

An entry is named by a hash of all that decides its content, and is never changed. So a changed
model or table simply finds nothing, and audits can share the folder without locks.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from leakgauge.core.errors import InputError
from leakgauge.core.files import write_atomically
from leakgauge.core.signals import Signals
from leakgauge.models.references.work import Job, Shared

# Raise this when the same recipe, data and seed would give other signals than before.
FORMAT = 3
# And this when only the scores from a reference's file would differ.
_FILE_ATTACKS = 1


@dataclass(frozen=True)
class Cache:
    """The entries for one recipe, which `identity` describes."""

    folder: Path
    identity: Mapping[str, object]

    @classmethod
    def open(cls, root: Path, identity: Mapping[str, object]) -> Self:
        folder = root / f"references-{FORMAT}"
        try:
            root.mkdir(parents=True, exist_ok=True)
            # A folder that already holds other things keeps the permissions that it has.
            if not any(root.iterdir()):
                root.chmod(0o700)
            folder.mkdir(mode=0o700, exist_ok=True)
            # This fails unless the folder is ours, so nobody else can have planted entries.
            folder.chmod(0o700)
        except OSError as error:
            raise _unusable(root, error) from error
        return cls(folder, identity)

    def keys(self, shared: Shared, jobs: list[Job]) -> dict[int, str]:
        parts = [
            self.identity,
            shared.pool.digest(),
            shared.weights,
            shared.shown.name,
            shared.copies,
        ]
        common = hashlib.sha256(json.dumps(parts, sort_keys=True).encode())
        common.update(hashlib.sha256(shared.scored.astype("<i8").tobytes()).digest())
        keys = {}
        for job in jobs:
            key = common.copy()
            key.update(np.append(job.rows, job.seed).astype("<i8").tobytes())
            if job.read:
                key.update(b"file %d" % _FILE_ATTACKS)
            keys[job.index] = key.hexdigest()
        return keys

    def get(self, key: str) -> Signals | None:
        """The entry, unless it is absent or damaged. A zip file checks each array's CRC."""
        try:
            with np.load(io.BytesIO(self._path(key).read_bytes()), allow_pickle=False) as entry:
                stored, *names = entry["contents"].tolist()
                return {name: entry[name] for name in names} if stored == key else None
        except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.error):
            return None

    def put(self, key: str, signals: Signals) -> None:
        content = io.BytesIO()
        arrays: dict[str, Any] = {"contents": [key, *signals], **signals}
        np.savez(content, **arrays)
        try:
            write_atomically(self._path(key), content.getvalue(), private=True)
        except OSError as error:
            raise _unusable(self.folder.parent, error) from error

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"


def _unusable(root: Path, error: OSError) -> InputError:
    return InputError(f"Cannot keep a cache in {root} ({error.strerror}). Choose another --cache.")

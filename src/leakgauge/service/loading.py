"""Reading a model file once, so that the bytes that are checked are the bytes that are run."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from leakgauge.core.errors import InputError
from leakgauge.crypto.sealing import SIGNATURE, Sealed
from leakgauge.models.options import ModelOptions
from leakgauge.models.saved import load_saved, model_file, read_model
from leakgauge.models.target import Target, refuse_poisoned
from leakgauge.service.lease import Lease, leased

SEALED = ".sealed"


@dataclass(frozen=True)
class ModelFile:
    """`folder` is where it lies, unless it came out of a sealed file."""

    name: str
    content: bytes = field(repr=False)
    folder: Path | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        path = model_file(path)
        return cls(path.name, read_model(path), path.parent)

    def load(self, options: ModelOptions) -> Target:
        """The model, unless it is one that must not be released."""
        target = load_saved(self.content, self.name, options, folder=self.folder)
        refuse_poisoned(self.name, target.poisoned)
        return target

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def is_sealed(self) -> bool:
        return self.content.startswith(SIGNATURE) or self.name.lower().endswith(SEALED)


@contextmanager
def unsealed(file: ModelFile, owner: str | None, key: str) -> Iterator[tuple[ModelFile, Lease]]:
    """The model inside `file`, in memory only, while its lease is kept."""
    sealed = Sealed.read(file.content, file.name)
    if not (owner and key):
        raise InputError(
            f"{file.name} is sealed. Give its owner's service as --owner URL, and the key that the "
            "owner gave you in the environment variable LEAKGAUGE_KEY."
        )
    if sys.platform != "win32":
        import resource

        # A crash would write the weights to a core file.
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with leased(owner, key, sealed.id) as lease:
        name, content = sealed.open(bytes.fromhex(lease.grant.key), file.name)
        yield ModelFile(name, content), lease

"""Reading a model file once, so that the bytes that are checked are the bytes that are run."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from leakgauge.crypto.sealing import SIGNATURE, SealedFile
from leakgauge.errors import InputError
from leakgauge.models.files import find_model_file, load_saved, read_model_file
from leakgauge.models.target import LoadOptions, TargetModel, refuse_poisoned
from leakgauge.service.lease import Lease, hold_lease

SEALED = ".sealed"


@dataclass(frozen=True)
class ModelFile:
    """`folder` is where it lies, unless it came out of a sealed file."""

    name: str
    content: bytes = field(repr=False)
    folder: Path | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        path = find_model_file(path)
        return cls(path.name, read_model_file(path), path.parent)

    def load(self, options: LoadOptions) -> TargetModel:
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
def unseal(file: ModelFile, owner: str | None, key: str) -> Iterator[tuple[ModelFile, Lease]]:
    """The model inside `file`, in memory only, while its lease is kept."""
    sealed = SealedFile.read(file.content, file.name)
    if not (owner and key):
        raise InputError(
            f"{file.name} is sealed. Give its owner's service as --owner URL, and the key that the "
            "owner gave you in the environment variable LEAKGAUGE_KEY."
        )
    if sys.platform != "win32":
        import resource

        # A crash would write the weights to a core file.
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with hold_lease(owner, key, sealed.id) as lease:
        name, content = sealed.open(bytes.fromhex(lease.grant.key), file.name)
        yield ModelFile(name, content), lease

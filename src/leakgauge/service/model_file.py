"""Reading a model file once, so that the bytes that are checked are the bytes that are run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from leakgauge.crypto.sealing import SIGNATURE, SealedFile
from leakgauge.errors import InputError
from leakgauge.models.files import ModelFile
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions, TargetModel, refuse_poisoned
from leakgauge.service.lease import Lease, hold_lease

SEALED = ".sealed"


def load_for_release(file: ModelFile, options: LoadOptions) -> TargetModel:
    """Load the model, unless it is one that must not be released."""
    target = load_model(file, options)
    refuse_poisoned(file.name, target.poisoned)
    return target


def is_sealed(file: ModelFile) -> bool:
    return file.content.startswith(SIGNATURE) or file.name.lower().endswith(SEALED)


@contextmanager
def unseal(file: ModelFile, owner: str | None, key: str) -> Iterator[tuple[ModelFile, Lease]]:
    """Yield the model inside a sealed file, in memory only, while its lease is kept."""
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

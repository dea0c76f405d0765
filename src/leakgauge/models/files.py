"""Model files of any kind: finding, reading and making them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from leakgauge.errors import InputError
from leakgauge.models.base import Model

ESTIMATOR_FILE, NETWORK_FILE = "model.skops", "model.safetensors"
TREES_FILE = "model.trees"
PICKLE_SUFFIXES = (".joblib", ".pkl", ".pickle")
_OTHER_SUFFIXES = (*PICKLE_SUFFIXES, ".txt", ".json", ".ubj", ".cbm", ".onnx")
_OWN_FILES = (ESTIMATOR_FILE, NETWORK_FILE, TREES_FILE)
MODEL_FILES = (*_OWN_FILES, *(f"model{suffix}" for suffix in _OTHER_SUFFIXES))
"""The names under which leakgauge saves a model, and looks for one in a folder."""
MAX_BYTES = 8 * 2**30


@dataclass(frozen=True)
class ModelFile:
    """A model's file, read into memory. Nothing in it has been parsed or run.

    Attributes:
        folder: Where the file lies. None if it never touched the disk, as an unsealed one.
    """

    name: str
    content: bytes = field(repr=False)
    folder: Path | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file at `path`, or the model's file in that folder."""
        path = find_model_file(path)
        return cls(path.name, read_model_file(path), path.parent)

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True, kw_only=True)
class ModelArtifact:
    """A model that was trained for the user.

    Attributes:
        predictor: It as the user gets it, with `predict`.
        files: Their contents by name, the model's own first.
    """

    model: Model
    predictor: Any
    files: Mapping[str, bytes]

    @property
    def sha256(self) -> str:
        return hashlib.sha256(next(iter(self.files.values()))).hexdigest()


def find_model_file(path: Path) -> Path:
    """`path` or, if it is a folder that a model was saved in, that model's file."""
    if not path.is_dir():
        return path
    found = [name for name in MODEL_FILES if (path / name).is_file()]
    # A pickle beside a model that needs no trust is taken to be the user's own copy.
    found = [name for name in found if name in _OWN_FILES] or found
    if len(found) != 1:
        which = "both {} and {}" if found else "neither {} nor {}"
        named = which.format(*found or MODEL_FILES)
        raise InputError(f"{path} holds {named}. Name the model's file.")
    return path / found[0]


def read_model_file(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the model's path.")
    if path.stat().st_size > MAX_BYTES:
        limit = MAX_BYTES // 2**30
        raise InputError(f"{path.name} is over the limit of {limit} GB for a model.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from error

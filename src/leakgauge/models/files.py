"""Model files of any kind: finding, reading and making them."""

import hashlib
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from leakgauge.errors import InputError, require
from leakgauge.models.base import Model
from leakgauge.models.sklearn import adapter, files
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.target import LoadOptions, TargetModel

ESTIMATOR_FILE, NETWORK_FILE = "model.skops", "model.safetensors"
SUFFIXES = (*files.SKOPS, *files.PICKLES, ".safetensors")
MODEL_FILES = (ESTIMATOR_FILE, NETWORK_FILE, *(f"model{suffix}" for suffix in files.PICKLES))


@runtime_checkable
class Auditable(Protocol):
    """A model that knows its own recipe."""

    def as_target(self, device: str) -> TargetModel: ...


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

    @classmethod
    def of_estimator(cls, model: SklearnModel) -> "ModelArtifact":
        content = files.dump_estimator(model.estimator)
        return cls(model=model, predictor=model.estimator, files={ESTIMATOR_FILE: content})

    @property
    def sha256(self) -> str:
        return hashlib.sha256(next(iter(self.files.values()))).hexdigest()


def find_model_file(path: Path) -> Path:
    """`path` or, if it is a folder that a model was saved in, that model's file."""
    if not path.is_dir():
        return path
    found = [name for name in MODEL_FILES if (path / name).is_file()]
    # A pickle beside a model that needs no trust is taken to be the user's own copy.
    found = [name for name in found if name in (ESTIMATOR_FILE, NETWORK_FILE)] or found
    if len(found) != 1:
        which = "both {} and {}" if found else "neither {} nor {}"
        named = which.format(*found or MODEL_FILES)
        raise InputError(f"{path} holds {named}. Name the model's file.")
    return path / found[0]


def exported_name(model: object) -> str:
    """The name of the file that an estimator is exported to, in the format that it came in."""
    suffix = (
        find_model_file(Path(model)).suffix.lower() if isinstance(model, str | os.PathLike) else ""
    )
    return f"model{suffix}" if suffix in files.PICKLES else ESTIMATOR_FILE


def round_trip(estimator: Any, name: str) -> tuple[bytes, Any]:
    """The content of the estimator's file of this name, and what its recipient loads from that."""
    if name != ESTIMATOR_FILE:
        # joblib reads a plain pickle too.
        content = pickle.dumps(estimator)
        return content, pickle.loads(content)
    from skops import io

    content = files.dump_estimator(estimator)
    return content, io.loads(content, trusted=io.get_untrusted_types(data=content))


def read_model_file(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the model's path.")
    if path.stat().st_size > files.MAX_BYTES:
        limit = files.MAX_BYTES // 2**30
        raise InputError(f"{path.name} is over the limit of {limit} GB for a model.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from error


def load_saved(
    content: bytes, name: str, options: LoadOptions, *, folder: Path | None = None
) -> TargetModel:
    """The model in a file called `name`. `folder` may hold the weights that it started from."""
    if _is_network(name):
        from leakgauge.models.torch.trained import TrainedNetwork

        target = replace(
            TrainedNetwork.read(content, name, folder).as_target(options.device), name=name
        )
    else:
        target = adapter.saved(
            content, name, trust_pickle=options.trust_pickle, trust_type=options.trust_type
        )
    return replace(target, sha256=hashlib.sha256(content).hexdigest())


def load_usable(path: Path, options: LoadOptions) -> Any:
    """The saved model, as an object with `predict`."""
    path = find_model_file(path)
    content = read_model_file(path)
    if _is_network(path.name):
        from leakgauge.models.torch.trained import TrainedNetwork

        return TrainedNetwork.read(content, path.name, path.parent)
    return files.load_estimator(
        content, path.name, trust_pickle=options.trust_pickle, trust_type=options.trust_type
    )


def _is_network(name: str) -> bool:
    if network := name.lower().endswith(".safetensors"):
        require("torch", "torch", "safetensors")
    return network

"""Saving an estimator, and loading one without running its code unless the user says so."""

import json
import os
import pickle
import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import joblib

from leakgauge.errors import InputError, first_line, listing
from leakgauge.models.files import (
    ESTIMATOR_FILE,
    MAX_BYTES,
    PICKLE_SUFFIXES,
    ModelArtifact,
    find_model_file,
)
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.sklearn.skops_trust import ForgedFileError, untrusted_names


def dump_estimator(estimator: Any) -> bytes:
    # Importing skops takes a second or more.
    from skops import io

    return bytes(io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1))


def estimator_artifact(model: SklearnModel) -> ModelArtifact:
    """Package a fitted estimator with its .skops file."""
    content = dump_estimator(model.estimator)
    return ModelArtifact(model=model, predictor=model.estimator, files={ESTIMATOR_FILE: content})


def load_estimator(
    content: bytes, name: str, *, trust_pickle: bool, trust_type: Sequence[str]
) -> Any:
    pickled = Path(name).suffix.lower() in PICKLE_SUFFIXES
    if pickled and not trust_pickle:
        raise InputError(
            f"{name} is a pickle, and loading one runs any code that it holds. If you made "
            "it or trust who did, pass --trust-pickle; or save the model with skops.io.dump."
        )
    try:
        return joblib.load(BytesIO(content)) if pickled else _skops(content, name, trust_type)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} cannot be loaded ({first_line(error)}). Check that it is whole, and "
            "that the libraries that saved it are installed in the same versions."
        ) from error


def _skops(content: bytes, name: str, trust_type: Sequence[str]) -> Any:
    with zipfile.ZipFile(BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{name} unpacks to over {MAX_BYTES // 2**30} GB.")
        schema = json.loads(archive.read("schema.json"))
    from skops import io

    unusual = io.get_untrusted_types(data=content)
    try:
        refused = untrusted_names(schema, set(unusual), trust_type)
    except ForgedFileError as error:
        raise InputError(
            f"{name} is refused, because {error}. Save the model again with skops.io.dump."
        ) from None
    if refused:
        raise InputError(
            f"{name} holds {listing(refused, width=200)} where an ordinary model does not, which "
            "could run code when loaded or used. If you know and trust each, name it with "
            "--trust-type."
        )
    return io.loads(content, trusted=unusual)


def exported_name(model: object) -> str:
    """The name of the file that an estimator is exported to, in the format that it came in."""
    suffix = (
        find_model_file(Path(model)).suffix.lower() if isinstance(model, str | os.PathLike) else ""
    )
    return f"model{suffix}" if suffix in PICKLE_SUFFIXES else ESTIMATOR_FILE


def round_trip(estimator: Any, name: str) -> tuple[bytes, Any]:
    """The content of the estimator's file of this name, and what its recipient loads from that."""
    if name != ESTIMATOR_FILE:
        # joblib reads a plain pickle too.
        content = pickle.dumps(estimator)
        return content, pickle.loads(content)
    from skops import io

    content = dump_estimator(estimator)
    return content, io.loads(content, trusted=io.get_untrusted_types(data=content))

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

from leakgauge.errors import InputError, first_line, listing, quote
from leakgauge.models.files import (
    ESTIMATOR_FILE,
    MAX_BYTES,
    PICKLE_SUFFIXES,
    ModelArtifact,
    find_model_file,
)
from leakgauge.models.formats.booster import NativeBooster
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.sklearn.skops_trust import ForgedFileError, untrusted_names
from leakgauge.models.user_code import allow_imports_from


def dump_estimator(estimator: Any) -> bytes:
    # Importing skops takes a second or more.
    from skops import io

    return bytes(io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1))


def estimator_artifact(model: SklearnModel) -> ModelArtifact:
    """Package a fitted estimator with its .skops file, or a booster with its library's."""
    estimator, name = model.estimator, file_name_for(model.estimator)
    is_native = isinstance(estimator, NativeBooster)
    content = estimator.serialise(Path(name).suffix) if is_native else dump_estimator(estimator)
    return ModelArtifact(model=model, predictor=estimator, files={name: content})


def file_name_for(estimator: Any) -> str:
    """The name of the file that an estimator is saved in, unless its user chose a format."""
    is_native = isinstance(estimator, NativeBooster)
    return f"model{estimator.suffixes[0]}" if is_native else ESTIMATOR_FILE


def load_estimator(
    content: bytes, name: str, *, trust_pickle: bool, trust_type: Sequence[str]
) -> Any:
    pickled = Path(name).suffix.lower() in PICKLE_SUFFIXES
    if pickled and not trust_pickle:
        raise InputError(
            f"{name} is a pickle, and loading one runs any code that it holds. If you made "
            "it or trust who did, pass --trust-pickle; or save the model with skops.io.dump."
        )
    if trust_pickle or trust_type:
        allow_imports_from(Path.cwd())
    try:
        return joblib.load(BytesIO(content)) if pickled else _skops(content, name, trust_type)
    except InputError:
        raise
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        raise InputError(
            f"{name} needs the module {quote(error.name)}, which is neither installed nor in the "
            f"current folder. Install it, or run leakgauge in the folder that holds {module}.py."
        ) from error
    except Exception as error:
        if isinstance(error, AttributeError) and "__main__" in str(error):
            raise InputError(
                f"{name} uses code that was defined in the script or notebook that saved it "
                f"({first_line(error)}). Move that code to a module in this folder, import it from "
                "there and save the model again, or call leakgauge in that script."
            ) from error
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
    if isinstance(estimator, NativeBooster):
        content = estimator.serialise(Path(name).suffix)
        return content, estimator.reloaded(content)
    if name != ESTIMATOR_FILE:
        # joblib reads a plain pickle too.
        content = pickle.dumps(estimator)
        return content, pickle.loads(content)
    from skops import io

    content = dump_estimator(estimator)
    return content, io.loads(content, trusted=io.get_untrusted_types(data=content))

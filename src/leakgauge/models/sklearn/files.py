"""Saving an estimator, and loading one without running its code unless the user says so."""

import json
import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import joblib

from leakgauge.errors import InputError, first_line, listing
from leakgauge.models.sklearn.skops_trust import ForgedFileError, untrusted_names

SKOPS = (".skops",)
PICKLES = (".joblib", ".pkl", ".pickle")
MAX_BYTES = 8 * 2**30


def dump_estimator(estimator: Any) -> bytes:
    # Importing skops takes a second or more.
    from skops import io

    return bytes(io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1))


def load_estimator(
    content: bytes, name: str, *, trust_pickle: bool, trust_type: Sequence[str]
) -> Any:
    pickled = Path(name).suffix.lower() in PICKLES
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

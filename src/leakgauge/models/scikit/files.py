"""Loading a saved estimator without running code from the file, unless the user says so."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib

from leakgauge.core.errors import InputError, first_line, listing
from leakgauge.models.scikit.trusted import is_trusted

SKOPS = (".skops",)
PICKLES = (".joblib", ".pkl", ".pickle")
MAX_BYTES = 8 * 2**30


def load_estimator(path: Path, *, trust_pickle: bool, trust_type: Sequence[str]) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path after --model.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} is over the limit of {MAX_BYTES // 2**30} GB for a model.")
    if path.suffix.lower() in PICKLES and not trust_pickle:
        raise InputError(
            f"{path.name} is a pickle, and loading one runs any code that it holds. If you made "
            "it or trust who did, pass --trust-pickle; or save the model with skops.io.dump."
        )
    try:
        return _skops(path, trust_type) if path.suffix.lower() in SKOPS else joblib.load(path)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path.name} cannot be loaded ({first_line(error)}). Check that it is whole, and "
            "that the libraries that saved it are installed in the same versions."
        ) from error


def _skops(path: Path, trust_type: Sequence[str]) -> Any:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path.name} unpacks to over {MAX_BYTES // 2**30} GB.")
    # Importing skops takes a second or more.
    from skops import io

    unusual = io.get_untrusted_types(file=path)
    if refused := [name for name in unusual if not is_trusted(name) and name not in trust_type]:
        raise InputError(
            f"{path.name} holds {listing(refused, width=200)}, which could run code when loaded "
            "or used. If you know and trust each, name it with --trust-type."
        )
    return io.load(path, trusted=unusual)

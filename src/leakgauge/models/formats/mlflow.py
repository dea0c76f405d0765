"""An MLflow model's folder, or a PyFuncModel that was loaded from one.

`MLmodel` names the file of a flavour, which goes to the adapter for its own format. MLflow itself
is imported only for a model that is Python code, and no tracking server is ever asked.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy import sparse

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.records import Features, Records
from leakgauge.errors import InputError, first_line, listing, quote, require
from leakgauge.messages import Message
from leakgauge.models.adapter import ModelAdapter
from leakgauge.models.base import Model
from leakgauge.models.files import PICKLE_SUFFIXES, ModelFile, read_model_file
from leakgauge.models.sklearn.model import library_of
from leakgauge.models.target import LoadOptions, ModelWarning, TargetModel

DESCRIPTION = "MLmodel"
MAX_TEXT_BYTES = 64 * 2**20
MAX_FILES = 10_000

# Each flavour's key for its file, and our suffix for those that MLflow makes up.
_FLAVOURS: dict[str, tuple[str, dict[str, str]]] = {
    "sklearn": ("pickled_model", {}),
    "xgboost": ("data", {".xgb": ".ubj"}),
    "lightgbm": ("data", {".lgb": ".txt"}),
    "catboost": ("data", {".cb": ".cbm"}),
    "onnx": ("data", {}),
    "statsmodels": ("data", {".statsmodels": ".pickle"}),
}
_EXAMPLES = ("input_example.json", "serving_input_example.json")
_HOLD_NO_RECORDS = (
    *(DESCRIPTION, "conda.yaml", "python_env.yaml", "requirements.txt", "constraints.txt"),
    *("registered_model_meta", "environment_variables.txt"),
)
_NUMBERS = ("double", "float", "long", "integer")


@dataclass
class MLflowFolder:
    """What a release of the folder hands over beside the model, for the search for stored values.

    Attributes:
        other_files: Some bytes for each file that cannot be searched, so that it is said so.
    """

    input_example: list[Any] = field(default_factory=list)
    metadata: Any = None
    other_files: list[bytes] = field(default_factory=list)


class MLflowAdapter(ModelAdapter):
    # The flavour's own adapter decides about both.
    takes_param = calls_fit = True

    def accepts(self, source: object) -> bool:
        if not isinstance(source, str | os.PathLike):
            return library_of(source) == "mlflow" and type(source).__name__ == "PyFuncModel"
        path = Path(source)
        return os.path.isfile(path if path.name == DESCRIPTION else path / DESCRIPTION)  # noqa: PTH113

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        # The loader imports this module.
        from leakgauge.models.loader import load_model

        if not isinstance(source, str | os.PathLike):
            target = load_model(_unwrapped(source), options)
            columns = _signature(source.metadata.to_dict(), type(source).__name__)
            return replace(target, expected=_with_columns(target.expected, columns))
        folder = (Path(source) if Path(source).is_dir() else Path(source).parent).resolve()
        description = _read_description(folder)
        model, own_file = _model_in(folder, description["flavors"], options)
        beside = _beside(folder, description, own_file)
        target = load_model(model, options)

        def fitted(records: Records) -> Model:
            assert target.fitted is not None
            model = target.fitted(records)
            # The search walks a model's `vars`, and the model must stay of its own class.
            vars(model)["mlflow_folder"] = beside
            return model

        found = target.warnings
        if beside.input_example:
            note = ModelWarning(
                "input_example", Message("formats.mlflow.example", name=folder.name)
            )
            # An adapter may add to its list once the data is known.
            found = found if isinstance(found, list) else list(found)
            found.append(note)
        return replace(
            target,
            name=folder.name,
            fitted=fitted if target.fitted else None,
            expected=_with_columns(target.expected, _signature(description, folder.name)),
            warnings=found,
        )


def _inside(folder: Path, name: object) -> Path:
    """Return the path that the description names, unless it or a link leads out of the folder."""
    try:
        path = (folder / str(name)).resolve()
    except (OSError, ValueError, RuntimeError):
        path = folder.parent
    if not isinstance(name, str | Path) or not path.is_relative_to(folder):
        raise InputError(
            f"{folder.name} refers to {quote(name)}, which is not inside it and is not opened. "
            "Save the model again, or copy the folder with its links resolved."
        )
    return path


def _read_text(folder: Path, name: object) -> str:
    path = _inside(folder, name)
    if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
        limit = MAX_TEXT_BYTES // 2**20
        raise InputError(f"{path.name} is over the limit of {limit} MB. Save the model without it.")
    return read_model_file(path).decode(errors="replace")


def _read_description(folder: Path) -> dict[str, Any]:
    text = _read_text(folder, DESCRIPTION)
    try:
        description = yaml.safe_load(text)
        if not all(isinstance(each, dict) for each in description["flavors"].values()):
            raise ValueError("a flavour has no settings")
    except (
        yaml.YAMLError,
        RecursionError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as e:
        raise InputError(
            f"The {DESCRIPTION} of {folder.name} cannot be read ({first_line(e)}). Save the model "
            "again with MLflow."
        ) from e
    return dict(description)


def _model_in(
    folder: Path, flavours: Mapping[str, Any], options: LoadOptions
) -> tuple[object, Path | None]:
    """Return the first known flavour's file and its path, or else a function that predicts."""
    for flavour, (key, suffixes) in _FLAVOURS.items():
        if flavour not in flavours:
            continue
        settings = flavours[flavour]
        path = _inside(folder, settings.get(key))
        name = path.stem + suffixes.get(path.suffix, path.suffix)
        if options.trust_pickle and name.endswith(PICKLE_SUFFIXES):
            _allow_imports(folder, settings)
        return ModelFile(name, read_model_file(path), path.parent), path
    if "python_function" not in flavours:
        raise InputError(
            f"{folder.name} has the flavours {listing(flavours)}, and none that predicts here. "
            f"Save it as one of {listing(_FLAVOURS)}, or audit its --predictions."
        )
    if not options.trust_pickle:
        raise InputError(
            f"{folder.name} is a pyfunc model, and loading one runs any code that it holds. If you "
            "made it or trust who did, pass --trust-pickle."
        )
    return _load_pyfunc(folder, flavours["python_function"]), None


def _allow_imports(folder: Path, settings: Mapping[str, Any]) -> None:
    if settings.get("code") and (code := str(_inside(folder, settings["code"]))) not in sys.path:
        sys.path.append(code)


def _load_pyfunc(folder: Path, settings: Mapping[str, Any]) -> object:
    """Call the flavour's loader itself, since `mlflow.pyfunc.load_model` may ask a tracker."""
    require("mlflow", "mlflow")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    path = _inside(folder, settings.get("data") or ".")
    _allow_imports(folder, settings)
    try:
        loader = import_module(settings["loader_module"])
        configured = {"model_config": settings["config"]} if settings.get("config") else {}
        return _predicting(loader._load_pyfunc(str(path), **configured))
    except Exception as error:
        raise InputError(
            f"{folder.name} cannot be loaded ({first_line(error)}). Install what its "
            "requirements.txt lists."
        ) from error


def _unwrapped(model: Any) -> object:
    try:
        return model.get_raw_model()
    except NotImplementedError:
        return _predicting(model)


def _predicting(model: Any) -> object:
    def predict(x: Features) -> Any:
        return model.predict(x)

    return predict


def _signature(description: Mapping[str, Any], name: str) -> dict[str, ColumnSpec]:
    """Return the columns that the signature names, in order. That of a tensor names none."""
    try:
        inputs = json.loads((description.get("signature") or {}).get("inputs") or "[]")
        if not all(
            isinstance(each.get("name"), str) and each["type"] != "tensor" for each in inputs
        ):
            return {}
        kinds: dict[str, Any] = dict.fromkeys(_NUMBERS, "number") | {"string": "category"}
        return {each["name"]: ColumnSpec(kind=kinds.get(each["type"])) for each in inputs}
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The signature of {name} cannot be read ({first_line(error)}). Save the model again "
            "with MLflow."
        ) from error


def _with_columns(expected: InputSpec, columns: Mapping[str, ColumnSpec]) -> InputSpec:
    """Add the signature's columns where the model does not know its own."""
    if (
        not columns
        or expected.names
        or expected.texts
        or expected.count not in (None, len(columns))
    ):
        return expected
    forms = {**columns, **expected.forms}
    return replace(expected, names=tuple(columns), count=len(columns), forms=forms)


def _beside(folder: Path, description: Mapping[str, Any], own_file: Path | None) -> MLflowFolder:
    info = description.get("saved_input_example_info")
    keys = ("artifact_path", "serving_input_path") if isinstance(info, dict) else ()
    named = [info[key] for key in keys if isinstance(info, dict) and info.get(key)]
    examples = {_inside(folder, name) for name in (*named, *_EXAMPLES)}
    beside = MLflowFolder(metadata=description.get("metadata"))
    for count, entry in enumerate(folder.rglob("*")):
        if count >= MAX_FILES:
            raise InputError(f"{folder.name} holds over {MAX_FILES:,} files. Name the model's own.")
        path = _inside(folder, entry.relative_to(folder))
        is_code = path.suffix in (".py", ".pyc")
        if not path.is_file() or path == own_file or path.name in _HOLD_NO_RECORDS or is_code:
            continue
        if path in examples:
            try:
                beside.input_example += _tables(json.loads(_read_text(folder, path)))
                continue
            except (ValueError, TypeError, RecursionError):
                pass
        beside.other_files.append(bytes(min(path.stat().st_size, 1024)))
    return beside


def _tables(example: Any) -> Iterator[Any]:
    """Yield the records in an input example, in any of the layouts that MLflow writes."""
    match example:
        case {"data": data, "indices": indices, "indptr": starts, "shape": [rows, _] as shape}:
            layout = sparse.csr_array if len(starts) == rows + 1 else sparse.csc_array
            yield layout((data, indices, starts), tuple(shape))
        case {"data": list(data)}:
            yield _as_saved(pd.DataFrame(data, columns=example.get("columns")))
        case [dict(), *_]:
            yield _as_saved(pd.DataFrame(example))
        case [[[*_], *_], *_]:
            yield _as_saved(pd.DataFrame(np.reshape(example, (len(example), -1))))
        case [[*_], *_]:
            yield _as_saved(pd.DataFrame(example))
        case dict() if not any(isinstance(each, dict) for each in example.values()):
            columns = [np.array(each, object).ravel() for each in example.values()]
            if len(columns) > 1 and len(set(map(len, columns))) == 1:
                yield _as_saved(pd.DataFrame(dict(zip(example, columns, strict=True))))
            else:
                yield from (table for each in example.values() for table in _tables(each))
        case dict():
            yield from (table for each in example.values() for table in _tables(each))
        case _:
            yield example


def _as_saved(frame: pd.DataFrame) -> pd.DataFrame:
    """Give float32 columns their type back, so that they are compared at that precision."""
    frame = frame.infer_objects()
    for name, column in frame.select_dtypes("float64").items():
        with np.errstate(over="ignore"):
            if (single := column.astype(np.float32)).astype(np.float64).equals(column):
                frame[name] = single
    return frame

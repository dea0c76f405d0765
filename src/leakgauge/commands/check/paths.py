"""The files that leakgauge.toml names. They count from its folder, wherever it is run."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from leakgauge.commands.options import FileRole
from leakgauge.errors import InputError, quote
from leakgauge.models.files import find_model_file
from leakgauge.models.presets import BUILT_IN


def resolve_path(key: str, value: Any, role: FileRole | None, folder: Path) -> Any:
    """Count a key's path from `folder`, and refuse one that leads nowhere.

    Args:
        role: The kind of file that the key's option names, if it names one.
    """
    if role in ("data", "input") and isinstance(value, list):
        return [resolve_path(key, each, role, folder) for each in value]
    if role is None or not isinstance(value, str) or (role == "model" and value in BUILT_IN):
        return value
    if not value.isprintable():
        raise InputError(
            f"{key} = {quote(value)} holds a control character, as a \\ makes in double quotes. "
            "Write the path with / or in 'single quotes'."
        )
    file, code, name = value.partition(".py:")
    path = folder / Path(f"{file}.py" if code else file).expanduser()
    if (value and path.exists()) or role == "cache":
        return f"{path}:{name}" if code else str(path)
    if role == "model" and _is_name(value):
        return value
    raise InputError(f"{key} = {quote(value)}: there is no {path}. Paths count from this file.")


def _is_name(value: str) -> bool:
    """Whether `value` is a model's name, such as one on a hub, and not a path."""
    return not (value.startswith((".", "/", "~")) or Path(value).exists()) and (
        Path(value).suffix not in (".skops", ".safetensors", ".trees", ".joblib", ".pkl", ".py")
    )


def canonical_path(value: object) -> object:
    """One spelling for each file. A saved model's folder stands for the file in it."""
    if not isinstance(value, str) or value in BUILT_IN:
        return value
    with suppress(InputError):
        return find_model_file(Path(value)).resolve()
    return Path(value).resolve()


def model_identity(arguments: Mapping[str, Any]) -> tuple[object, ...]:
    """Return a value that is equal for two sections if they are about the same model."""
    return (
        *(canonical_path(arguments.get(key)) for key in ("model", "weights")),
        arguments.get("param") or {},
    )


def relative_path(path: str | os.PathLike[str], folder: Path) -> str:
    """Return a path as leakgauge.toml in `folder` would name it."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # It is on another drive.
        return Path(path).absolute().as_posix()

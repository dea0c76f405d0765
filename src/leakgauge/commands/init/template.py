"""`init`: a first leakgauge.toml, from a look at the user's data and model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined

from leakgauge.commands.check.paths import relative_path
from leakgauge.dp.guarantee import Guarantee
from leakgauge.models.presets import BUILT_IN

_PATHS = ("train", "holdout", "model", "weights", "fit", "base", "canaries")


@dataclass(frozen=True, kw_only=True)
class DetectedSetup:
    """What decides which checks suit."""

    table: bool = True
    network: bool = False
    language: bool = False
    guarantee: Guarantee | None = None


def render_config(given: Mapping[str, Mapping[str, Any]], seen: DetectedSetup, folder: Path) -> str:
    """`given` holds the keys of each section that the user has named. tomli-w escapes them."""
    sections = {
        name: tomli_w.dumps({name: {k: _from(folder, k, v) for k, v in keys.items() if v}}).rstrip()
        for name, keys in given.items()
    }
    environment = Environment(
        loader=PackageLoader("leakgauge.commands.check", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("leakgauge.toml.j2").render(given=sections, seen=seen)


def _from(folder: Path, key: str, value: Any) -> Any:
    if key == "param":
        return {name: "none" if each is None else each for name, each in value.items()}
    if key not in _PATHS or value in BUILT_IN:
        return value
    file, code, name = str(value).partition(".py:")
    if not Path(file + code[:3]).exists():
        return str(value)
    return relative_path(file + code[:3], folder) + (f":{name}" if code else "")

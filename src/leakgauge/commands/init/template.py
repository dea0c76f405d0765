"""The text of a first leakgauge.toml, from a look at the user's data and model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined

from leakgauge.commands.check.paths import relative_path
from leakgauge.commands.context import RunContext
from leakgauge.commands.init.command import InitOptions
from leakgauge.data.texts import read_corpus
from leakgauge.dp.guarantee import Guarantee
from leakgauge.errors import InputError
from leakgauge.models.hf.files import is_classifier
from leakgauge.models.loader import load_model
from leakgauge.models.presets import BUILT_IN


@dataclass(frozen=True, kw_only=True)
class DetectedSetup:
    """The kind of data and model, which decides the checks that suit them."""

    table: bool = True
    network: bool = False
    language: bool = False
    guarantee: Guarantee | None = None


def detect_setup(options: InitOptions, run: RunContext) -> DetectedSetup:
    """Open the data and the model, to see what they are and to raise any mistake now."""
    configs = (Path(options.model) / name for name in ("config.json", "adapter_config.json"))
    generates = any(map(Path.exists, configs)) and not is_classifier(Path(options.model))
    language = bool(options.base or options.canaries) or generates
    if options.train is None:
        return DetectedSetup(language=language)
    if language:
        for role, corpus in (("train", options.train), ("holdout", options.holdout)):
            if corpus is not None:
                read_corpus(corpus, role, field="text", encoding=options.encoding)
        return DetectedSetup(language=True)
    target = load_model(options.model, run.model_options)
    if target.fitted and target.recipe is None and options.holdout is None:
        raise InputError(
            f"Without --holdout, the audit must train copies of {target.name}. "
            f"{target.why_no_recipe}, or give --holdout."
        )
    data = run.reader(options.train, options.holdout)(target.expected)
    return DetectedSetup(
        table=data.label is not None, network=target.is_network, guarantee=target.guarantee
    )


def render_config(options: InitOptions, seen: DetectedSetup, folder: Path) -> str:
    """Fill in the template for a file in `folder`. tomli-w escapes the user's text."""
    if options.train is None:
        holdout, label = options.holdout or "test.csv", options.label or "label"
        options = replace(options, train="train.csv", holdout=holdout, label=label)
    given: dict[str, dict[str, Any]] = {
        **options.by_section(),
        "text": {"canaries": options.canaries},
    }
    sections = {
        name: tomli_w.dumps({name: {k: _value(folder, k, v) for k, v in keys.items() if v}}).strip()
        for name, keys in given.items()
    }
    environment = Environment(
        loader=PackageLoader("leakgauge.commands.check", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("leakgauge.toml.j2").render(given=sections, seen=seen)


def _value(folder: Path, key: str, value: Any) -> Any:
    """An option's value as TOML can hold it, with a path made relative to `folder`."""
    if key == "param":
        return {name: "none" if each is None else each for name, each in value.items()}
    if InitOptions.declared()[key].file is None or value in BUILT_IN:
        return value
    file, code, name = str(value).partition(".py:")
    if not Path(file + code[:3]).exists():
        return str(value)
    return relative_path(file + code[:3], folder) + (f":{name}" if code else "")

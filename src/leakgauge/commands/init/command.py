"""`leakgauge.init`."""

from collections.abc import Mapping
from pathlib import Path

from leakgauge.commands.check.config import CONFIG_FILE
from leakgauge.commands.common import names
from leakgauge.commands.init.template import DetectedSetup, render_config
from leakgauge.commands.options import Location, Names
from leakgauge.commands.reading import reader
from leakgauge.data.texts import read_corpus
from leakgauge.errors import InputError
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions
from leakgauge.runtime.files import write_files


def init(
    train: Location | None = None,
    holdout: Location | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    model: Location = "forest",
    param: Mapping[str, object] | None = None,
    weights: Location | None = None,
    fit: str | None = None,
    base: Location | None = None,
    canaries: Location | None = None,
    trust_pickle: bool = False,
    trust_type: Names = (),
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    image_size: int | None = None,
    out: Location = "leakgauge.toml",
) -> Path:
    """Write a commented leakgauge.toml for `check`, and return its path. None is overwritten.

    The data and the model are opened, so that a mistake shows now and the checks suit them.

    Args:
        train: The training data's file or folder. Without it, the file has names to fill in.
        model: A saved or built-in model, "file.py:name", or a language model.
        base: What a language model was fine-tuned from.
        canaries: The manifest that `text_plant` wrote.
        out: The file to write, or its folder.

    The other arguments are those of `audit`.

    Raises:
        InputError: The file exists, or the data, the model or a setting is wrong or ambiguous.
    """
    path = Path(out) if Path(out).suffix.lower() == ".toml" else Path(out) / CONFIG_FILE
    if path.exists():
        raise InputError(f"{path} exists. Edit it, or name another file with --out.")
    configs = (Path(model) / name for name in ("config.json", "adapter_config.json"))
    seen = DetectedSetup(language=bool(base or canaries) or any(map(Path.exists, configs)))
    if train is None:
        train, holdout, label = "train.csv", holdout or "test.csv", label or "label"
    elif seen.language:
        for role, corpus in (("train", train), ("holdout", holdout)):
            if corpus is not None:
                read_corpus(corpus, role, field="text", encoding=encoding)
    else:
        options = LoadOptions(
            param=param or {},
            weights=weights,
            fit=fit,
            trust_pickle=trust_pickle,
            trust_type=names(trust_type),
        )
        target = load_model(model, options)
        if target.fitted and holdout is None:
            raise InputError("A trained model needs --holdout: records that it never saw.")
        data = reader(
            train,
            holdout,
            label=label,
            drop=drop,
            person=person,
            task=task,
            encoding=encoding,
            decimal=decimal,
            sheet=sheet,
            text=text,
            image_size=image_size,
        )(target.expected)
        seen = DetectedSetup(
            table=data.label is not None, network=target.is_network, guarantee=target.guarantee
        )
    given: dict[str, dict[str, object]] = {
        "data": {
            "train": train,
            "holdout": holdout,
            "label": label,
            "drop": names(drop),
            "person": person,
            "task": task,
            "encoding": encoding,
            "decimal": decimal,
            "sheet": sheet,
            "text": names(text),
            "image_size": image_size,
        },
        "model": {
            "model": model,
            "weights": weights,
            "fit": fit,
            "base": base,
            "trust_type": names(trust_type),
            "param": param,
        },
        "text": {"canaries": canaries},
    }
    write_files(
        path.parent, {path.name: render_config(given, seen, path.parent).encode()}, private=False
    )
    return path

"""`leakgauge init`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import given
from leakgauge.errors import printable


def init(
    train: Annotated[
        Path | None, typer.Argument(help="The training data. Without it, names to fill in.")
    ] = None,
    holdout: Annotated[
        Path | None, option("Data", "Records that the model never saw.", "FILE")
    ] = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: Annotated[
        str, option("Model", "A saved or built-in model, or a language model's folder.", "MODEL")
    ] = "forest",
    param: common.Param = None,
    weights: Annotated[Path | None, option("Model", "Of your own network.", "FILE")] = None,
    fit: Annotated[str | None, option("Model", "Its training function.", "FILE.py:NAME")] = None,
    base: Annotated[
        str | None, option("Model", "What a language model was fine-tuned from.", "MODEL")
    ] = None,
    canaries: Annotated[
        Path | None, option("Model", "The manifest that `text plant` wrote.", "FILE")
    ] = None,
    trust_pickle: common.TrustPickle = False,
    trust_type: common.TrustType = None,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    out: Annotated[Path, option("Report", "The file to write.", "FILE.toml")] = Path(
        "leakgauge.toml"
    ),
) -> None:
    """Write a commented leakgauge.toml for your data and model.

    `leakgauge init train.csv --holdout test.csv --label income --model model.skops`
    """
    path = leakgauge.init(**given(locals()))
    words = ["leakgauge check", "" if path == Path("leakgauge.toml") else str(path)]
    command = " ".join(filter(None, [*words, "--trust-pickle" if trust_pickle else ""]))
    first = "Read it" if train else "Fill in its [data] and [model]"
    typer.echo(printable(f"Wrote {path}. {first}, then run: {command}"))

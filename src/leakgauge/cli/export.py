"""`leakgauge export`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def export(
    train: Annotated[Path, typer.Argument(help="The records that the model was trained on.")],
    *,
    holdout: Annotated[
        Path | None, option("Data", "Records of the same kind that it never saw.", "FILE")
    ] = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: Annotated[str, option("Model", "A .skops, .joblib or .pkl file.", "FILE")],
    trust_pickle: common.TrustPickle = False,
    trust_type: common.TrustType = None,
    references: Annotated[
        int, option("Attack", "Copies that the attacker trains for each whole audit.", "N")
    ] = 8,
    by: Annotated[
        list[str] | None,
        option("Report", "Hold each group of a column to the limit too. Repeatable.", "COLUMN"),
    ] = None,
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the model and the report.", "DIR")
    ] = Path("leakgauge-export"),
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    cache: Annotated[
        Path | None, option("Running", "Keeps references, so that none is trained twice.", "DIR")
    ] = None,
    quiet: common.Quiet = False,
) -> None:
    """Write a copy of a model whose file passes the audit.

    `leakgauge export train.csv --holdout test.csv --label y --model model.skops --out release/`
    """
    run(leakgauge.export, locals())

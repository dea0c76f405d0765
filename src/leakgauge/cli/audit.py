"""`leakgauge audit`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def audit(
    train: Annotated[
        Path,
        typer.Argument(
            help="The model's training records: a table, an .npz or a folder of images."
        ),
    ],
    *,
    holdout: Annotated[
        Path | None,
        option("Data", "Records it never saw. Without them, TRAIN is split in half.", "FILE"),
    ] = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: Annotated[
        str | None,
        option(
            "Model",
            "A .skops file, file.py:name, or a built-in one to fit: logistic, forest, boosting, "
            "mlp, cnn, lenet.",
            "MODEL",
        ),
    ] = None,
    weights: Annotated[
        Path | None, option("Model", "The weights of your own network.", "FILE.safetensors")
    ] = None,
    fit: Annotated[
        str | None,
        option("Model", "Its training function, if not fit or train in the same file.", "NAME"),
    ] = None,
    param: common.Param = None,
    trust_pickle: common.TrustPickle = False,
    trust_type: common.TrustType = None,
    predictions: Annotated[
        Path | None, option("Without the model", "Its predictions for TRAIN.", "FILE")
    ] = None,
    holdout_predictions: Annotated[
        Path | None, option("Without the model", "Its predictions for the holdout.", "FILE")
    ] = None,
    reference_predictions: Annotated[
        list[Path] | None,
        option("Without the model", "Those of a reference model of yours. Repeatable.", "FILE"),
    ] = None,
    endpoint: Annotated[
        str | None, option("Without the model", "Your own running `leakgauge serve`.", "URL")
    ] = None,
    key: Annotated[
        str | None,
        option("Without the model", "Its key. Better set LEAKGAUGE_KEY.", "KEY", "--key"),
    ] = None,
    stand_in: Annotated[
        str | None, option("Without the model", "A built-in model for the references.", "MODEL")
    ] = None,
    check: Annotated[
        list[str] | None,
        option(
            "Attack",
            "membership (the default), attribute, inversion or extraction. Repeatable.",
            "NAME",
        ),
    ] = None,
    secret: Annotated[
        list[str] | None,
        option("Attack", "A column that the attribute check infers. Repeatable.", "COLUMN"),
    ] = None,
    outputs: Annotated[
        str | None,
        option(
            "Attack", "What callers get: full (the default), round:N, top:K or labels.", "FILTER"
        ),
    ] = None,
    references: Annotated[
        int, option("Attack", "Copies of the model that the attacker trains.", "N")
    ] = 8,
    repeats: Annotated[int, option("Attack", "Seeds to run, to show the spread.", "N")] = 1,
    prior: Annotated[
        float, option("Attack", "The share of people checked who are in the data.", "SHARE")
    ] = 0.01,
    release: Annotated[
        str | None,
        option(
            "Attack", "What outsiders get: model (the file, by default) or predictions.", "WHAT"
        ),
    ] = None,
    sample: Annotated[int, option("Attack", "The most records to score.", "N")] = 250_000,
    by: Annotated[
        list[str] | None, option("Report", "Break the risk down by a column. Repeatable.", "COLUMN")
    ] = None,
    policy: common.Policy = None,
    include_records: common.IncludeRecords = False,
    out: common.Out = Path("leakgauge-report"),
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    device: common.Device = "cpu",
    cache: Annotated[
        Path | None, option("Running", "Keeps references, so that none is trained twice.", "DIR")
    ] = None,
    scheduler: Annotated[
        str | None, option("Running", "A Dask cluster to train the references.", "ADDRESS")
    ] = None,
    quiet: common.Quiet = False,
) -> None:
    """Measure what a model reveals about the people in its training data.

    `leakgauge audit train.csv --holdout test.csv --label income --model model.skops`

    `leakgauge audit data.csv --label income --model forest --param min_samples_leaf=50`
    """
    run(leakgauge.audit, locals())

"""`leakgauge audit`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option, parse_params
from leakgauge.cli.output import EXIT_CODES, show


def audit(
    train: Annotated[
        Path, typer.Argument(help="The records that the model was trained on: a table or an .npz.")
    ],
    *,
    holdout: Annotated[
        Path | None,
        option("Data", "Records it never saw. Without them, TRAIN is split in half.", "FILE"),
    ] = None,
    label: common.Label = None,
    drop: common.Drop = None,
    model: Annotated[
        str, option("Model", "A .skops file, or one to fit: logistic, forest, boosting.", "MODEL")
    ],
    param: common.Param = None,
    trust_pickle: common.TrustPickle = False,
    trust_type: common.TrustType = None,
    references: Annotated[
        int, option("Attack", "Copies of the model that the attacker trains.", "N")
    ] = 8,
    repeats: Annotated[int, option("Attack", "Seeds to run, to show the spread.", "N")] = 1,
    prior: Annotated[
        float, option("Attack", "The share of people checked who are in the data.", "SHARE")
    ] = 0.01,
    release: Annotated[
        str, option("Attack", "What outsiders get: model (the file) or predictions.", "WHAT")
    ] = "model",
    by: Annotated[
        list[str] | None, option("Report", "Break the risk down by a column. Repeatable.", "COLUMN")
    ] = None,
    policy: common.Policy = None,
    include_records: common.IncludeRecords = False,
    out: common.Out = Path("leakgauge-report"),
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    quiet: common.Quiet = False,
) -> None:
    """Measure whether a model reveals who was in its training data.

    `leakgauge audit train.csv --holdout test.csv --label income --model model.skops`

    `leakgauge audit data.csv --label income --model forest --param min_samples_leaf=50`
    """
    report = leakgauge.audit(
        model,
        train,
        holdout,
        label=label,
        drop=drop or (),
        param=parse_params(param),
        references=references,
        repeats=repeats,
        prior=prior,
        by=by or (),
        release=release,
        policy=policy,
        include_records=include_records,
        trust_pickle=trust_pickle,
        trust_type=trust_type or (),
        encoding=encoding,
        decimal=decimal,
        sheet=sheet,
        text=text or (),
        seed=seed,
        jobs=jobs,
        quiet=quiet,
        out=out,
    )
    show(report, out)
    raise typer.Exit(EXIT_CODES[report.verdict])

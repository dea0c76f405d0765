"""`leakgauge tradeoff`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import literal, option
from leakgauge.cli.output import run
from leakgauge.errors import InputError, quote


def tradeoff(
    train: common.Training,
    *,
    holdout: common.Holdout = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: Annotated[
        str, option("Model", "logistic, forest, boosting, mlp, cnn, lenet, or a file.", "MODEL")
    ],
    param: common.Param = None,
    sweep: Annotated[
        list[str] | None,
        option("Model", "Values to try in place of the usual fixes. Repeatable.", "NAME=V1,V2"),
    ] = None,
    trust_pickle: common.TrustPickle = False,
    trust_type: common.TrustType = None,
    delta: common.Delta = 1e-5,
    references: Annotated[
        int, option("Attack", "Copies that the attacker trains for each setting.", "N")
    ] = 8,
    release: Annotated[
        str, option("Attack", "What outsiders get: model (the file) or predictions.", "WHAT")
    ] = "model",
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the model and the report.", "DIR")
    ] = Path("leakgauge-model"),
    full_report: common.FullReport = None,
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
    quiet: common.Quiet = False,
) -> None:
    """Find the most useful setting of a model that passes the audit.

    `leakgauge tradeoff train.csv --holdout test.csv --label y --model forest --out mended/`

    `leakgauge tradeoff data.csv --label y --model mlp --sweep epsilon=1,3,8`
    """
    run(leakgauge.tradeoff, locals() | {"sweep": _lists(sweep or ())})


def _lists(items: Sequence[str]) -> dict[str, list[object]]:
    lists: dict[str, list[object]] = {}
    for item in items:
        name, _, text = item.partition("=")
        values = [value.strip() for value in text.split(",")]
        if not (name.strip() and all(values)):
            raise InputError(f"--sweep {quote(item)} must read NAME=V1,V2, as in max_depth=4,8.")
        lists.setdefault(name.strip(), []).extend(map(literal, values))
    return lists

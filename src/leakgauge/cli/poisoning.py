"""`leakgauge poisoning`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def poisoning(
    train: common.Training,
    *,
    holdout: common.Holdout = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    source: Annotated[
        str | None, option("Data", "Who supplied each record. Else random parts.", "COLUMN")
    ] = None,
    model: Annotated[
        str, option("Model", "logistic, forest, boosting, mlp, cnn or lenet.", "MODEL")
    ],
    param: common.Param = None,
    attack: Annotated[
        list[str] | None,
        option("Poisoning", "flip, backdoor, gradient or none. Repeatable (all).", "NAME"),
    ] = None,
    share: Annotated[
        float, option("Poisoning", "The share of the records that an attack replaces.", "SHARE")
    ] = 0.05,
    backdoor_class: Annotated[
        str | None,
        option("Poisoning", "The class that a backdoor calls for (the rarest).", "CLASS"),
    ] = None,
    policy: common.Policy = None,
    out: common.Out = Path("leakgauge-poisoning"),
    overwrite: common.Overwrite = False,
    include_records: Annotated[
        bool,
        option("Report", "Also write each label's fit, to records.csv.", None, "--include-records"),
    ] = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    device: common.Device = "cpu",
    quiet: common.Quiet = False,
) -> None:
    """Find bad training data, and measure the harm that poison could do.

    `leakgauge poisoning train.csv --holdout test.csv --label y --model logistic --source supplier`
    """
    run(leakgauge.poisoning, locals())

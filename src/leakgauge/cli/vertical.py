"""`leakgauge vertical`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli import vertical_options as shared
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def vertical(
    *,
    party: shared.Party,
    id: common.Id,
    label: Annotated[str, option("Data", "The column to predict. One party has it.", "COLUMN")],
    drop: common.Drop = None,
    model: shared.Model = "logistic",
    start: Annotated[
        list[str] | None,
        option("Model", "A party's trained network, to begin its half. Repeatable.", "NAME=MODEL"),
    ] = None,
    param: Annotated[
        list[str] | None,
        option(
            "Model", "batch_size, epochs, learning_rate, width or depth. Repeatable.", "NAME=VALUE"
        ),
    ] = None,
    protect: Annotated[
        str | None, option("Protection", "encrypted (the default for logistic) or none.", "SCHEME")
    ] = None,
    batch_guard: Annotated[
        bool, option("Protection", "Refuse a batch that a partner could solve for the labels.")
    ] = True,
    epsilon: Annotated[
        float | None, option("Privacy", "Add noise to the labels, for a guarantee.", "ε")
    ] = None,
    delta: common.Delta = 1e-5,
    remote: shared.Remote = None,
    keys: shared.Keys = None,
    baselines: Annotated[
        bool, option("Report", "Also train alone, pooled and under the other protections.")
    ] = True,
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the report and the parties' parts.", "DIR")
    ] = Path("leakgauge-vertical"),
    full_report: common.FullReport = None,
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    seed: common.Seed = 0,
    quiet: common.Quiet = False,
) -> None:
    """Train on different columns about the same people, and measure what each party learns.

    `leakgauge vertical --party airline.csv --party railway.csv --id traveller --label flew`
    """
    run(leakgauge.vertical, locals())

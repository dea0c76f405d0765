"""`leakgauge transfer`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def transfer(
    *,
    from_: Annotated[
        Path, option("Data", "The source's table, which has the labels.", "FILE", "--from")
    ],
    to: Annotated[Path, option("Data", "The target's table, with few labels or none.", "FILE")],
    id: common.Id,
    label: Annotated[str, option("Data", "The column to predict, with two classes.", "COLUMN")],
    holdout: Annotated[
        Path | None,
        option(
            "Data", "Labelled people to test on. Without them, each seed holds out a fifth.", "FILE"
        ),
    ] = None,
    drop: common.Drop = None,
    directions: Annotated[
        int | None,
        option(
            "Privacy", "Fewer give less away. The default is one for each 10 common people.", "N"
        ),
    ] = None,
    epsilon: Annotated[
        float | None, option("Privacy", "Flip labels at random, for a guarantee on each.", "ε")
    ] = None,
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the target's model and the report.", "DIR")
    ] = Path("leakgauge-transfer"),
    full_report: common.FullReport = None,
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    seed: common.Seed = 0,
    quiet: common.Quiet = False,
) -> None:
    """Teach a party that lacks labels, through a few common people.

    `leakgauge transfer --from mobility.csv --to app.csv --id traveller --label flew --out t/`
    """
    run(leakgauge.transfer, locals())

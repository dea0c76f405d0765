"""`leakgauge vertical-party`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli import vertical_options as shared
from leakgauge.cli.options import option
from leakgauge.cli.output import given
from leakgauge.errors import printable


def vertical_party(
    party: Annotated[Path, typer.Argument(help="Your own table, which has no label.")],
    *,
    id: common.Id,
    drop: common.Drop = None,
    expose_columns: Annotated[
        bool,
        option(
            "Network", "Accept that the leader can read your columns.", None, "--expose-columns"
        ),
    ] = False,
    model: shared.Model = "logistic",
    start: Annotated[
        Path | None, option("Model", "Your trained network, to begin your half.", "MODEL")
    ] = None,
    part: Annotated[
        Path | None, option("Model", "Your saved part, to answer a joint prediction.", "FILE")
    ] = None,
    keys: Annotated[Path, shared.KEYS],
    leader: Annotated[str, option("Network", "The party with the label.", "NAME")],
    host: Annotated[str, option("Network", "The address to listen on.", "ADDRESS")] = "127.0.0.1",
    port: Annotated[int, option("Network", "0 picks a free one.", "N")] = 8470,
    out: Annotated[Path, option("Report", "The folder for your part.", "DIR")] = Path(
        "leakgauge-part"
    ),
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
) -> None:
    """Take part in one vertical run or prediction from your own machine, with only your own file.

    `leakgauge vertical-party railway.csv --id id --keys keys/ --leader airline --expose-columns`
    """
    if file := leakgauge.vertical_party(**given(locals())):
        typer.echo(f"Your part: {printable(str(file))}")

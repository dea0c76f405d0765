"""`leakgauge compare`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def compare(
    before: Annotated[Path, typer.Argument(help="A report.json, or its folder.")],
    after: Annotated[Path, typer.Argument(help="The later one.")],
    out: Annotated[Path | None, option("Report", "Also save the comparison here.", "DIR")] = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Show what changed between two reports, and whether it is beyond noise.

    `leakgauge compare release-1/report.json release-2/report.json`
    """
    run(leakgauge.compare, locals())

"""What every command prints, and its exit code."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.console import Console

from leakgauge.core.errors import printable

if TYPE_CHECKING:
    from leakgauge.api.report import Report

EXIT_CODES = {None: 0, "pass": 0, "fail": 1, "inconclusive": 3}
BAD_INPUT = 2
INTERNAL_ERROR = 4


def show(report: "Report", out: Path) -> None:
    console = Console()
    console.print(report, width=min(console.width, 100))
    typer.echo(f"\nReport: {printable(str(out / 'report.html'))}")


def complain(message: str) -> None:
    typer.echo(f"Error: {printable(message)}", err=True)

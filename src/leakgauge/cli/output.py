"""What every command prints, and its exit code."""

import io
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import typer
from rich.console import Console

from leakgauge.cli.options import parse_params
from leakgauge.errors import printable

if TYPE_CHECKING:
    from leakgauge.report.result import Report

EXIT_CODES = {None: 0, "pass": 0, "fail": 1, "inconclusive": 3}
BAD_INPUT = 2
INTERNAL_ERROR = 4


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the arguments of a command's function."""
    arguments = {name: value for name, value in flags.items() if value is not None}
    if "param" in arguments:
        arguments["param"] = parse_params(arguments["param"])
    return arguments


def run(function: Callable[..., "Report"], flags: Mapping[str, Any]) -> NoReturn:
    """Call a command's function with the flags that were given, and exit by its verdict."""
    report = function(**given(flags))
    show(report, flags.get("out"))
    raise typer.Exit(EXIT_CODES[report.verdict])


def show(report: "Report", out: Path | None) -> None:
    console = Console()
    console.print(report, width=min(console.width, 100))
    if out is not None:
        typer.echo(f"\nReport: {printable(str(out / 'report.html'))}")
        if file := report.to_dict()["provenance"].get("model", {}).get("saved_as"):
            typer.echo(f"Model: {printable(str(out / file))}")


class _Pipe(io.FileIO):
    """An output that discards what is written once its reader has gone, as `head` does."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def tolerant(stream: TextIO) -> TextIO:
    """The stream, such that neither a closed pipe nor an unprintable name changes the exit code."""
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="backslashreplace")
    if stream.isatty() or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)


def complain(message: str) -> None:
    typer.echo(f"Error: {printable(message)}", err=True)

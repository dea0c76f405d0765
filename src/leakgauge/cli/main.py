"""The `leakgauge` command."""

import os
import sys
from concurrent.futures import BrokenExecutor
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli.audit import audit
from leakgauge.cli.check import check
from leakgauge.cli.compare import compare
from leakgauge.cli.demo import demo
from leakgauge.cli.deploy import deploy
from leakgauge.cli.epsilon import epsilon
from leakgauge.cli.export import export
from leakgauge.cli.federate import federate
from leakgauge.cli.infer import infer
from leakgauge.cli.init import init
from leakgauge.cli.keygen import keygen
from leakgauge.cli.keys import keys
from leakgauge.cli.output import BAD_INPUT, INTERNAL_ERROR, complain, tolerant
from leakgauge.cli.poisoning import poisoning
from leakgauge.cli.reconstruct import reconstruct
from leakgauge.cli.robustness import robustness
from leakgauge.cli.scan import scan
from leakgauge.cli.seal import seal
from leakgauge.cli.serve import serve
from leakgauge.cli.strict import StrictCommand
from leakgauge.cli.text import text
from leakgauge.cli.tradeoff import tradeoff
from leakgauge.cli.train import train
from leakgauge.cli.transfer import transfer
from leakgauge.cli.verify_dp import verify_dp
from leakgauge.cli.vertical import vertical
from leakgauge.cli.vertical_party import vertical_party
from leakgauge.cli.vertical_predict import vertical_predict
from leakgauge.core.errors import InputError, first_line, lack_of_memory

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    epilog="Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 internal error.",
)
gradients = typer.Typer(
    help="Measure what gradients and client updates give away.", no_args_is_help=True
)
gradients.command()(reconstruct)
gradients.command()(infer)
for panel, commands in {
    "Start": (demo, init, check, compare),
    "Measure leakage": (audit, scan),
    "Reduce it": (export, tradeoff, train, epsilon, verify_dp),
    "Train across organisations": (
        *(federate, deploy, keygen),
        *(vertical, vertical_party, vertical_predict, transfer),
    ),
    "Test integrity": (poisoning, robustness),
    "Give access to a model": (serve, seal),
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(text, name="text", rich_help_panel="Measure leakage")
app.add_typer(gradients, name="gradients", rich_help_panel="Measure leakage")
app.add_typer(keys, name="keys", rich_help_panel="Give access to a model")
for group in (app, text, gradients, keys):
    for registered in group.registered_commands:
        registered.cls = StrictCommand


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"leakgauge {leakgauge.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Measure what a model gives away about its training data.

    `leakgauge demo` shows how. Every command has its own `--help`, with an example.
    """


def main() -> None:
    # OpenMP threads otherwise spin while they wait, and on a busy machine slow small steps tenfold.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    sys.stdout, sys.stderr = tolerant(sys.stdout), tolerant(sys.stderr)
    try:
        app()
    except Exception as error:
        # Python's own exit code for a crash is 1, which here means that the model failed.
        message, code = _explain(error)
        if code == INTERNAL_ERROR and os.environ.get("LEAKGAUGE_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        complain(message)
        sys.exit(code)


def _explain(error: Exception) -> tuple[str, int]:
    """What to tell the user about an error, and the exit code."""
    remedy = "Use fewer rows or a smaller model, lower --jobs, or run it where there is more."
    if cause := lack_of_memory(error):
        return f"There is not enough memory ({first_line(cause)}). {remedy}", BAD_INPUT
    if isinstance(error, InputError):
        return str(error), BAD_INPUT
    if isinstance(error, BrokenExecutor):
        return f"A worker process was stopped, probably for lack of memory. {remedy}", BAD_INPUT
    return (
        f"leakgauge itself failed ({first_line(error)}), so there is no verdict. "
        "Set LEAKGAUGE_DEBUG=1 for a traceback to report."
    ), INTERNAL_ERROR

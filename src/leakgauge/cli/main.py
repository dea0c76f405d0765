"""The `leakgauge` command."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any

import typer

import leakgauge
from leakgauge.cli.demo import demo
from leakgauge.cli.derived import shell_function
from leakgauge.cli.output import BAD_INPUT, INTERNAL_ERROR, complain, tolerant
from leakgauge.cli.strict import StrictCommand
from leakgauge.commands.kernel import command_of
from leakgauge.errors import InputError, first_line, lack_of_memory

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    epilog="Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 internal error.",
)
_GROUPS = {
    "text": "Find out whether a fine-tuned language model gives its training text back.",
    "gradients": "Measure what gradients and client updates give away.",
    "keys": "Add, list and revoke the keys of a service's callers and holders.",
}
# Commands that a file in this package may still declare by hand.
_BY_HAND = {
    "Start": ("init", "check", "compare"),
    "Measure leakage": (
        *("audit", "scan", "text plant", "text train", "text audit"),
        *("gradients reconstruct", "gradients infer"),
    ),
    "Reduce it": ("export", "tradeoff", "train", "verify-dp"),
    "Train across organisations": (
        *("federate", "deploy", "keygen"),
        *("vertical", "vertical-party", "vertical-predict", "transfer"),
    ),
    "Test integrity": ("poisoning", "robustness"),
}


def _commands() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """The name, panel and typer function of each command."""
    by_hand = {}
    for panel, names in _BY_HAND.items():
        for name in names:
            words = name.removeprefix("gradients ").replace("-", "_").split()
            module = f"leakgauge.cli.{words[0]}"
            if find_spec(module) and (function := getattr(import_module(module), words[-1], None)):
                by_hand["_".join(words)] = name, panel, function
    yield "demo", "Start", demo
    for name in leakgauge._homes():
        if name in by_hand:
            yield by_hand[name]
        elif name.islower() and (command := command_of(getattr(leakgauge, name))).panel:
            yield command.name, command.panel, shell_function(command)


def _add_commands() -> None:
    groups: dict[str, typer.Typer] = {}
    for name, panel, function in _commands():
        group, _, word = name.rpartition(" ")
        if not group:
            app.command(word, cls=StrictCommand, rich_help_panel=panel)(function)
            continue
        if group not in groups:
            groups[group] = typer.Typer(help=_GROUPS.get(group), no_args_is_help=True)
            app.add_typer(groups[group], name=group, rich_help_panel=panel)
        groups[group].command(word, cls=StrictCommand)(function)


_add_commands()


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

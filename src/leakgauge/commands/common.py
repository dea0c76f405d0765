"""What the public functions share."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec, TypeAlias

import click

from leakgauge.commands.options import Limits as Limits
from leakgauge.commands.options import Location as Location
from leakgauge.commands.options import Names as Names
from leakgauge.commands.options import Options, option
from leakgauge.commands.spelling import respelling_errors
from leakgauge.errors import InputError, listing
from leakgauge.models.files import MODEL_FILES, NETWORK_FILE, ModelArtifact
from leakgauge.models.presets import BUILT_IN
from leakgauge.report.output_folder import OutputFolder, claim_folder
from leakgauge.report.progress import progress_bars
from leakgauge.report.reading import JSON_FILE
from leakgauge.report.result import Report, data_of, save_in, with_command
from leakgauge.report.schema import ReportData, ReportWarning
from leakgauge.runtime.progress import Progress, silent

P = ParamSpec("P")
Arguments: TypeAlias = Mapping[str, Any]

_OUTPUTS = ("out", "full_report", "write")
_MOST_PATHS = 10_000
# What is read from a folder that is given for one of these arguments.
_IN_FOLDERS = {
    **dict.fromkeys(("model", "weights", "start"), "model.*"),
    "base": "*",
    **dict.fromkeys(("before", "after"), JSON_FILE),
}


def names(given: Names | None) -> tuple[str, ...]:
    """One name or several, each once."""
    if isinstance(given, str):
        return (given,)
    return tuple(dict.fromkeys(() if given is None else given))


def showing_progress(*, quiet: bool) -> AbstractContextManager[Progress]:
    return nullcontext(silent) if quiet else progress_bars()


def command(
    name: str, writes: Callable[[Arguments], Collection[str]] = lambda _: ()
) -> Callable[[Callable[P, Report]], Callable[P, Report]]:
    """Make a function that returns a report hold its folder `out` while it runs, and save there.

    The function takes `out`, `overwrite` and perhaps `full_report`. See `report.output_folder` for
    what may be replaced.

    Args:
        name: The command, as it is typed in a shell.
        writes: From the call's arguments, glob patterns for its files other than the report.
    """

    def decorate(function: Callable[P, Report]) -> Callable[P, Report]:
        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> Report:
            call = inspect.signature(function).bind(*args, **kwargs)
            call.apply_defaults()
            apart = {**call.arguments, "out": _full_report(call.arguments)}
            with (
                claimed(name, call.arguments, writes(call.arguments)) as folder,
                claimed(name, apart) as other,
            ):
                report = with_command(function(*args, **kwargs), name)
                if folder:
                    save_in(folder, report)
                if other:
                    other.save(data_of(report), {}, {})
            return report

        return _respelling(run)

    return decorate


def _respelling(function: Callable[P, Report]) -> Callable[P, Report]:
    """Name keywords in place of flags in the errors of a function that declares no `Options`."""
    parameters = inspect.signature(function).parameters
    texts = dict(re.findall(r"^ {8}(\w+): (.*(?:\n {12}.*)*)", function.__doc__ or "", re.M))
    fields = {name: option(p.default, texts.get(name, name)) for name, p in parameters.items()}
    types = {name: p.annotation for name, p in parameters.items()}
    options = type("Keywords", (Options,), {"__annotations__": types, **fields})

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> Report:
        in_shell = click.get_current_context(silent=True) is not None
        with respelling_errors(options, "shell" if in_shell else "python"):
            return function(*args, **kwargs)

    return run


def _full_report(arguments: Arguments) -> Location | None:
    """The folder for the report with what is outside ε, which must not travel with the model."""
    out: Location | None = arguments["out"]
    apart: Location | None = arguments.get("full_report")
    if (
        apart is not None
        and out is not None
        and Path(apart).resolve().is_relative_to(Path(out).resolve())
    ):
        raise InputError("--full-report is not covered by ε. Give it a folder outside --out.")
    return apart


def claimed(
    name: str, arguments: Arguments, writes: Collection[str] = ()
) -> AbstractContextManager[OutputFolder | None]:
    """Claim the folder `out` of a call with these arguments, if it has one."""
    if arguments["out"] is None:
        return nullcontext()
    return claim_folder(
        Path(arguments["out"]),
        name,
        writes=writes,
        inputs=input_files(arguments),
        overwrite=arguments["overwrite"],
        resume=arguments.get("resume", False),
    )


def input_files(arguments: Arguments) -> list[Path]:
    """The existing files that a call's arguments name, other than its outputs."""
    found: list[Path] = []
    for key, given in arguments.items():
        values = given.values() if isinstance(given, Mapping) else given
        many = isinstance(given, Mapping | list | tuple)
        # A corpus may be a list of millions of texts.
        for value in islice(values, _MOST_PATHS) if many else [given]:
            if key in _OUTPUTS or not isinstance(value, str | os.PathLike):
                continue
            # A party's file is given as NAME=FILE.
            for path in {Path(value), Path(os.fspath(value).partition("=")[2] or value)}:
                # Any text gets here, and may be too long for a path.
                with suppress(OSError):
                    if path.is_file():
                        found.append(path)
                    elif key in _IN_FOLDERS and value not in BUILT_IN and path.is_dir():
                        found += filter(Path.is_file, path.glob(_IN_FOLDERS[key]))
    return found


def records_file(arguments: Arguments) -> list[str]:
    return ["records.csv"] if arguments["include_records"] else []


def network_files(arguments: Arguments) -> list[str]:
    """A network's file and, unless it is a built-in one from scratch, its starting weights."""
    built_in = isinstance(arguments["model"], str) and arguments["model"] in BUILT_IN
    fresh = built_in and arguments.get("weights") is None
    return [NETWORK_FILE] if fresh else [NETWORK_FILE, "start.safetensors"]


def with_model(
    data: ReportData,
    product: ModelArtifact | None,
    out: Location | None,
    saved: ReportData | None = None,
) -> Report:
    """The report of a command that trains. An older model in `out` must not pass for its own."""
    older = [
        name
        for name in MODEL_FILES
        if out is not None and (Path(out) / name).exists()
        if name not in (product.files if product else ())
    ]
    if older:
        message = f"The folder still holds {listing(older)}, which this report is not about."
        caution = ReportWarning(code="stale_model", message=message)
        data, saved = (
            each.model_copy(update={"warnings": [caution, *each.warnings]})
            for each in (data, saved or data)
        )
    return Report(data, product=product, saved=saved)

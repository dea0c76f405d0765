"""Flags that mean the same in every command."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from leakgauge.errors import InputError, quote


def option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


Label = Annotated[str | None, option("Data", "The column to predict.", "COLUMN")]
Drop = Annotated[
    list[str] | None, option("Data", "A column that is not a feature. Repeatable.", "COLUMN")
]
Person = Annotated[
    str | None, option("Data", "Whose record it is. Protects people, not rows.", "COLUMN")
]
Id = Annotated[str, option("Data", "The column that names a person in every table.", "COLUMN")]
Task = Annotated[
    str | None, option("Data", "classification or regression, if the labels mislead.", "TASK")
]
ImageSize = Annotated[int | None, option("Files", "Scale images to this square.", "PIXELS")]
Encoding = Annotated[str | None, option("Files", "Inferred unless named: cp1252, gb18030…", "NAME")]
Decimal = Annotated[str | None, option("Files", "The decimal mark, if it is ambiguous.", "MARK")]
Sheet = Annotated[str | None, option("Files", "The sheet, if a workbook has several.", "NAME")]
Text = Annotated[
    list[str] | None,
    option("Files", "Read a numeric-looking column as text. Repeatable.", "COLUMN"),
]
Param = Annotated[
    list[str] | None, option("Model", "A setting of a built-in model. Repeatable.", "NAME=VALUE")
]
TrustPickle = Annotated[
    bool,
    option("Model", "Load .joblib or .pkl, which can run any code.", None, "--trust-pickle"),
]
TrustType = Annotated[
    list[str] | None, option("Model", "Allow a further type in a .skops file. Repeatable.", "NAME")
]
Policy = Annotated[Path | None, option("Report", "Limits other than the defaults.", "FILE.toml")]
Out = Annotated[Path, option("Report", "The folder for report.html and report.json.", "DIR")]
FullReport = Annotated[
    Path | None, option("Report", "A second folder, for figures that ε does not cover.", "DIR")
]
Overwrite = Annotated[
    bool,
    option("Report", "Replace files from elsewhere, or a private model.", None, "--overwrite"),
]
IncludeRecords = Annotated[
    bool,
    option("Report", "Also write each record's risk, to records.csv.", None, "--include-records"),
]
Seed = Annotated[int, option("Running", "Makes the run repeat.", "N")]
Jobs = Annotated[int | None, option("Running", "Cores to use. The default is all.", "N")]
Device = Annotated[str, option("Running", "Where networks run: cpu, cuda or mps.", "NAME")]
Quiet = Annotated[bool, option("Running", "Show no progress.", None, "--quiet")]

Holdout = Annotated[
    Path | None, option("Data", "Records to test on. Without them, a fifth is held out.", "FILE")
]
Training = Annotated[
    Path, typer.Argument(help="The records to train on: a table, an .npz or a folder of images.")
]
Delta = Annotated[float, option("Privacy", "The chance that the bound does not hold.", "δ")]
Clip = Annotated[
    str | None,
    option("Privacy", "The norm that gradients are clipped to (1), or auto to adapt it.", "NORM"),
]
Public = Annotated[
    Path | None, option("Privacy", "Ranges and categories that everyone knows.", "FILE.toml")
]

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_params(items: Sequence[str] | None) -> dict[str, object]:
    """NAME=VALUE pairs, where a value is a Python literal or else text."""
    params: dict[str, object] = {}
    for item in items or ():
        name, equals, text = (part.strip() for part in item.partition("="))
        if not (name and equals and text):
            raise InputError(f"--param {quote(item)} must read NAME=VALUE, as in max_depth=8.")
        if name in params:
            raise InputError(f"--param {quote(name)} is given twice. Keep one.")
        params[name] = literal(text)
    return params


def literal(text: str) -> object:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text

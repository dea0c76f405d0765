"""`leakgauge scan`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def scan(
    table: Annotated[Path, typer.Argument(help="The table: CSV, Parquet or a workbook.")],
    *,
    quasi: Annotated[
        list[str] | None,
        option("Columns", "What outsiders may know. The default is those graded so.", "A,B"),
    ] = None,
    sensitive: Annotated[
        list[str] | None,
        option("Columns", "What they must not learn. The default is red-line columns.", "A,B"),
    ] = None,
    allow: Annotated[
        list[str] | None, option("Columns", "Identifiers or red-line columns that may stay.", "A,B")
    ] = None,
    drop: Annotated[
        list[str] | None, option("Columns", "Columns to neither scan nor write.", "A,B")
    ] = None,
    person: Annotated[
        str | None, option("Columns", "Whose record it is. k then counts people.", "COLUMN")
    ] = None,
    write: Annotated[
        Path | None,
        option("Cleaning", "Write a copy that reaches k, without identifiers.", "FILE.csv"),
    ] = None,
    hash: Annotated[
        list[str] | None, option("Cleaning", "Identifiers to write as keyed hashes.", "A,B")
    ] = None,
    key: Annotated[
        Path | None,
        option("Cleaning", "Keeps the hashes' key, to join tables. Made if new.", "FILE"),
    ] = None,
    keep_duplicates: Annotated[
        bool, option("Cleaning", "Identical rows are different people.", None, "--keep-duplicates")
    ] = False,
    k: Annotated[
        int | None,
        option("Report", "The smallest group that passes. The default is 5.", "N", "--k"),
    ] = None,
    policy: common.Policy = None,
    out: common.Out = Path("leakgauge-report"),
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    quiet: common.Quiet = False,
) -> None:
    """Find what in a table should not enter training, and who can be singled out.

    `leakgauge scan patients.csv --quasi age,sex,zip --sensitive diagnosis`

    `leakgauge scan patients.csv --quasi age,sex,zip --write clean.csv`
    """
    run(leakgauge.scan, locals())

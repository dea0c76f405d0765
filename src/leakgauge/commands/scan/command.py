"""`leakgauge scan`: find identifiers in a table, and measure its k-anonymity."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    ONLY_THE_REPORT,
    TRAIN,
    DataOptions,
    ReportOptions,
    SeedOptions,
    TableOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Marks, Names, option, positional, same_as
from leakgauge.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

    from leakgauge.report.result import Report

_COLUMNS: Marks = {"panel": "Columns", "metavar": "A,B"}
_CLEANING: Marks = {"panel": "Cleaning", "not_in_toml": ONLY_THE_REPORT}


class ScanOptions(TableOptions, ReportOptions):
    """The options of `scan`."""

    table: Location | DataFrame = positional(
        "The table: CSV, Parquet or a workbook.",
        doc="A file or a data frame.",
        kw_only=False,
        like=TRAIN,
    )
    quasi: Names = option(
        (),
        "Quasi-identifiers: what outsiders may know. The default is those graded so.",
        **_COLUMNS,
    )
    sensitive: Names = option(
        (), "What they must not learn. The default is red-line columns.", **_COLUMNS
    )
    allow: Names = option((), "Identifiers or red-line columns that may stay.", **_COLUMNS)
    drop: Names = same_as(DataOptions, help="Columns to neither scan nor write.", **_COLUMNS)
    person: str | None = same_as(
        DataOptions, help="Whose record it is. k then counts people.", panel="Columns"
    )
    write: Location | None = option(
        None,
        "Write a copy that reaches k, without identifiers.",
        doc="A .csv or .tsv file for a copy that reaches k, without identifiers or red-line "
        "columns. The verdict still describes `table`; the finding `written` describes the copy.",
        panel="Cleaning",
        metavar="FILE.csv",
        file="output",
        not_in_toml=ONLY_THE_REPORT,
    )
    hash: Names = option(
        (), "Identifiers to write as keyed hashes.", **_CLEANING | {"metavar": "A,B"}
    )
    key: Location | None = option(
        None,
        "Keeps the hashes' key, to join tables. Made if new.",
        **_CLEANING | {"metavar": "FILE", "file": "input"},
    )
    keep_duplicates: bool = option(False, "Identical rows are different people.", **_CLEANING)
    k: int | None = option(
        None, "The smallest group that passes. The default is 5.", panel="Report", metavar="N"
    )
    quiet: bool = same_as(SeedOptions)

    @property
    def copy(self) -> Path | None:
        """Where to write the cleaned copy, if anywhere."""
        return None if self.write is None else Path(self.write)

    def validate(self) -> None:
        super().validate()
        if self.write is None and (self.hash or self.key or self.keep_duplicates):
            raise InputError(
                "--hash, --key and --keep-duplicates apply to a copy. Name it with --write."
            )


@command(
    "scan",
    ScanOptions,
    panel="Measure leakage",
    summary="Find what in a table should not enter training, and who can be singled out.",
    examples=[
        "leakgauge scan patients.csv --quasi age,sex,zip --sensitive diagnosis",
        "leakgauge scan patients.csv --quasi age,sex,zip --write clean.csv",
    ],
    section="scan",
)
def scan(options: ScanOptions, run: RunContext) -> Report:
    """Grade a table's columns, and measure who can be singled out in it.

    The table is not changed, and the report shows none of its cells. Columns are named in a list,
    or in one string with commas between.

    Raises:
        InputError: The table or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.scan.destination import claim_destination
    from leakgauge.commands.scan.run import run_scan
    from leakgauge.commands.scan.settings import ScanSettings
    from leakgauge.report.result import Report

    settings = ScanSettings.of(options, run)
    with claim_destination(options):
        return Report(run_scan(options.table, run.read_options(), settings))

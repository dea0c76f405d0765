"""Read the table to scan, grade each column, and settle the role that each one plays."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.anonymity import column_names
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.anonymity.grading import ColumnGrade, grade_column
from leakgauge.anonymity.identifier_detection import header_holds_identifier
from leakgauge.anonymity.measures import EquivalenceClasses, first_occurrences, joint_codes
from leakgauge.commands.scan.settings import ScanSettings
from leakgauge.data.identifiers import person_codes
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.tables import RawTable, ReadOptions, limits, read_table
from leakgauge.data.tables.cells import Cells
from leakgauge.data.tables.layout import LayoutError
from leakgauge.data.tables.table import saved_index, tidy
from leakgauge.errors import InputError, quote
from leakgauge.messages import Message
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats.arrays import Ints, Mask

_FRAME = Message("scan.data_frame")


def load_table(source: object, options: ReadOptions) -> RawTable:
    """Read a file or a data frame, with errors that quote none of its cells."""
    source = to_pandas(source)
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source)
    elif isinstance(source, str | os.PathLike):
        try:
            table = read_table(Path(source), options)
        except LayoutError as error:
            raise InputError(error.discreet) from None
    else:
        raise InputError(f"The table must be a file or a data frame, not {type(source).__name__}.")
    # Names are shown in the report, so a record must not pass for them.
    if header_holds_identifier(table.columns):
        raise InputError(
            f"{table.name}: the header seems to be missing, since the first row holds an e-mail "
            "address, an id or a phone number. Add a first row that names the columns."
        )
    return replace(
        table, cells=pa.table(list(map(_keep_spelling, table.cells.columns)), table.columns)
    )


def _from_frame(frame: pd.DataFrame) -> RawTable:
    limits.check(_FRAME, len(frame), limits.MAX_ROWS, "rows")
    limits.check(_FRAME, frame.shape[1], limits.MAX_COLUMNS, "columns")
    # An index is a column too, unless it only numbers the rows.
    index = frame.index
    levels = [index.get_level_values(at).to_series() for at in range(index.nlevels)]
    named = [
        (f"Unnamed: {at}" if level.name is None else level.name, level)
        for at, level in enumerate(levels)
        if level.name not in frame.columns and (level.name or level.dtype.kind not in "iu")
    ]
    named += frame.items()
    names = [tidy(name) for name, _ in named]
    return RawTable(
        name=_FRAME,
        columns=names,
        index_columns=saved_index(names),
        cells=pa.table([_from_series(series) for _, series in named], names),
        lines=np.arange(1, len(frame) + 1 if names else 1),
        typed=True,
    )


def _from_series(series: "pd.Series[Any]") -> pa.Array:
    if series.dtype.kind in "biufM":
        with suppress(pa.ArrowException, TypeError):
            return pa.array(series)
    # Mixed objects, lists and integers beyond 64 bits are scanned as the text that they print as.
    return pa.array(series.astype(object).map(str, na_action="ignore").astype("string"))


def _keep_spelling(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast whole floats to integers, and times to dates or seconds, where nothing is lost.

    As text, Arrow would spell a phone number 1.38e+10 and give each date a time.
    """
    with suppress(pa.ArrowException):
        if pa.types.is_floating(cells.type):
            return pc.if_else(pc.is_nan(cells), None, cells).cast(pa.int64())
        if pa.types.is_timestamp(cells.type):
            days = (
                cells.type.tz is None
                and pc.all(pc.equal(pc.floor_temporal(cells, unit="day"), cells)).as_py()
            )
            return cells.cast(pa.date32() if days else pa.timestamp("s", cells.type.tz))
    return cells


ROW_NUMBERS = ColumnGrade("ordinary", Message("anonymity.ordinary.row_numbers"))
_CONFLICTING_ROLES = {
    ("--quasi", "--sensitive"),
    ("--quasi", "--person"),
    ("--sensitive", "--person"),
    *((flag, "--drop") for flag in ("--quasi", "--sensitive", "--allow", "--hash")),
    *((flag, "--hash") for flag in ("--quasi", "--sensitive", "--allow")),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class GradedTable:
    """A table with each column's grade and role, such as quasi-identifier or sensitive.

    Column names are spelled as in the table.

    Attributes:
        columns: All columns, the dropped ones too, since they tell one record from another.
        grades: The grade of each column that is not dropped.
        quasi_named: The user chose `quasi`, rather than the grading.
        people: A code for each row's person, if `person` names a column.
    """

    table: RawTable
    columns: Mapping[str, ScannedColumn]
    grades: Mapping[str, ColumnGrade]
    quasi: Sequence[str]
    quasi_named: bool
    sensitive: Sequence[str]
    allow: Sequence[str]
    drop: Sequence[str]
    hash: Sequence[str]
    person: str | None
    people: Ints | None

    def graded(self, level: str) -> list[str]:
        """Return the names of the columns that were graded at `level`."""
        return [name for name, found in self.grades.items() if found.level == level]

    @cached_property
    def groups(self) -> EquivalenceClasses:
        """The equivalence classes: rows that agree on every quasi-identifier."""
        return EquivalenceClasses(
            joint_codes(self.columns[name].scale.codes for name in self.quasi), self.people
        )

    @cached_property
    def original(self) -> Mask:
        """The rows that repeat no earlier one. Identifiers count, so two people never merge."""
        numbering = [name for name, found in self.grades.items() if found == ROW_NUMBERS]
        compared = [column for name, column in self.columns.items() if name not in numbering]
        return first_occurrences(
            joint_codes(column.same() for column in compared or self.columns.values())
        )

    @property
    def has_person_id(self) -> bool:
        """Whether a column says whose record it is, so that identical rows are surely repeats."""
        return bool(self.person or self.graded("pseudonym")) or any(
            self.grades[name].kind != column_names.DATE for name in self.graded("identifier")
        )


def grade_table(table: RawTable, options: ReadOptions, settings: ScanSettings) -> GradedTable:
    """Grade each column, and assign roles from the options or, failing those, from the grades."""
    person = (
        None
        if settings.options.person is None
        else table.columns[table.position(settings.options.person)]
    )
    roles = {
        "--quasi": _resolve_columns(table, settings.options.quasi),
        "--sensitive": _resolve_columns(table, settings.options.sensitive),
        "--person": [] if person is None else [person],
        "--allow": _resolve_columns(table, settings.options.allow),
        "--hash": _resolve_columns(table, settings.options.hash),
        "--drop": _resolve_columns(table, settings.options.drop),
    }
    for first, second in combinations(roles, 2):
        both = [name for name in roles[first] if name in roles[second]]
        if both and (first, second) in _CONFLICTING_ROLES:
            raise InputError(f"{quote(both[0])} is in both {first} and {second}. Choose one.")
    drop, as_text = roles["--drop"], _resolve_columns(table, options.text)
    if len(drop) == len(table.columns):
        raise InputError(f"--drop names every column of {table.name}. Leave some to scan.")

    columns: dict[str, ScannedColumn] = {}
    grades: dict[str, ColumnGrade] = {}
    for name, dtype in zip(table.columns, table.cells.schema.types, strict=True):
        if (
            name in drop
            and name != person
            and (pa.types.is_nested(dtype) or "binary" in str(dtype))
        ):
            continue
        settings.progress(
            ProgressStep(f"Grading {len(columns) + 1:,} of {len(table.columns):,} columns")
        )
        columns[name] = ScannedColumn(
            Cells.of(table, name, decimal=options.decimal), name in as_text
        )
        if name not in drop:
            grades[name] = _grade_in_context(columns[name], person)
    people = None if person is None else person_codes(columns[person].person_keys, table.name)
    for name in roles["--hash"]:
        if grades[name].level in ("red_line", "quasi"):
            raise InputError(
                f"--hash cannot hide {quote(name)}, since how often a hash occurs shows what it "
                "stands for. Hash only identifiers."
            )

    taken = {*roles["--quasi"], *roles["--sensitive"]}
    quasi, red_line = (
        [name for name, found in grades.items() if found.level == level and name not in taken]
        for level in ("quasi", "red_line")
    )
    return GradedTable(
        table=table,
        columns=columns,
        grades=grades,
        quasi=roles["--quasi"] or quasi,
        quasi_named=bool(roles["--quasi"]),
        sensitive=roles["--sensitive"] or red_line,
        allow=roles["--allow"],
        drop=drop,
        hash=roles["--hash"],
        person=person,
        people=people,
    )


def _resolve_columns(table: RawTable, given: Sequence[str]) -> list[str]:
    """Split comma-separated names and find them. A name that has a comma is given by itself."""
    parts = (
        [item] if tidy(item) in table.columns else str(item).replace("，", ",").split(",")
        for item in given
    )
    found = (
        table.columns[table.position(name)]
        for part in parts
        for name in [name for name in part if tidy(name)] or part
    )
    return list(dict.fromkeys(found))


def _grade_in_context(column: ScannedColumn, person: str | None) -> ColumnGrade:
    found = grade_column(column)
    # In Stata, SPSS and SAS a column may be named v12, and labelled "HIV status".
    if not found.barred and (label := column.cells.table.variable_labels.get(column.name)):
        by_label = grade_column(replace(column, cells=replace(column.cells, column=label)))
        if by_label.barred or (by_label.level, found.level) == ("quasi", "ordinary"):
            found = replace(by_label, by_label=True)
    if found.barred or found.level == "pseudonym":
        return found
    if column.name == person:
        return ColumnGrade("identifier", column_names.RECORD, "person_option")
    # A saved index may be the numbers of these rows within a larger table, but not much larger.
    if column.name in column.cells.table.index_columns and column.numeric:
        longest = max(map(len, column.present.to_pylist()))
        if longest <= len(str(len(column.cells.table))) + 1:
            return ROW_NUMBERS
    return found

"""The table with its columns graded, and the part that each one plays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import pyarrow as pa

from leakgauge.core.arrays import Ints, Mask
from leakgauge.core.errors import InputError, quote
from leakgauge.core.progress import Step
from leakgauge.data.identifiers import person_codes
from leakgauge.data.tables import ReadOptions, Table
from leakgauge.data.tables.cells import Cells
from leakgauge.data.tables.table import tidy
from leakgauge.privacy.tables import names
from leakgauge.privacy.tables.columns import Column
from leakgauge.privacy.tables.grading import Grade, grade
from leakgauge.privacy.tables.measures import Groups, combine, firsts
from leakgauge.workflows.scan.settings import Settings

ROW_NUMBERS = Grade("ordinary", "row numbers saved by pandas")
_AT_ODDS = {
    ("--quasi", "--sensitive"),
    ("--quasi", "--person"),
    ("--sensitive", "--person"),
    *((flag, "--drop") for flag in ("--quasi", "--sensitive", "--allow", "--hash")),
    *((flag, "--hash") for flag in ("--quasi", "--sensitive", "--allow")),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """Names here are spelled as in the table.

    Attributes:
        columns: Those that are dropped too, since they tell one record from another.
        grades: Of the columns that are not dropped.
        quasi_named: The user chose `quasi`, rather than the grading.
        people: A code for each row's person, if `person` names a column.
    """

    table: Table
    columns: Mapping[str, Column]
    grades: Mapping[str, Grade]
    quasi: Sequence[str]
    quasi_named: bool
    sensitive: Sequence[str]
    allow: Sequence[str]
    drop: Sequence[str]
    hash: Sequence[str]
    person: str | None
    people: Ints | None

    def graded(self, level: str) -> list[str]:
        return [name for name, found in self.grades.items() if found.level == level]

    @cached_property
    def groups(self) -> Groups:
        return Groups(combine(self.columns[name].scale.codes for name in self.quasi), self.people)

    @cached_property
    def original(self) -> Mask:
        """The rows that repeat no earlier one. Identifiers count, so two people never merge."""
        numbering = [name for name, found in self.grades.items() if found == ROW_NUMBERS]
        compared = [column for name, column in self.columns.items() if name not in numbering]
        return firsts(combine(column.same() for column in compared or self.columns.values()))

    @property
    def keyed(self) -> bool:
        """Whether a column says whose record it is, so that identical rows are surely repeats."""
        return bool(self.person or self.graded("pseudonym")) or any(
            self.grades[name].kind != names.DATE for name in self.graded("identifier")
        )


def survey(table: Table, options: ReadOptions, settings: Settings) -> Survey:
    person = None if settings.person is None else table.columns[table.position(settings.person)]
    roles = {
        "--quasi": _resolve(table, settings.quasi),
        "--sensitive": _resolve(table, settings.sensitive),
        "--person": [] if person is None else [person],
        "--allow": _resolve(table, settings.allow),
        "--hash": _resolve(table, settings.hash),
        "--drop": _resolve(table, settings.drop),
    }
    for first, second in combinations(roles, 2):
        both = [name for name in roles[first] if name in roles[second]]
        if both and (first, second) in _AT_ODDS:
            raise InputError(f"{quote(both[0])} is in both {first} and {second}. Choose one.")
    drop, as_text = roles["--drop"], _resolve(table, options.text)
    if len(drop) == len(table.columns):
        raise InputError(f"--drop names every column of {table.name}. Leave some to scan.")

    columns: dict[str, Column] = {}
    grades: dict[str, Grade] = {}
    for name, dtype in zip(table.columns, table.cells.schema.types, strict=True):
        if (
            name in drop
            and name != person
            and (pa.types.is_nested(dtype) or "binary" in str(dtype))
        ):
            continue
        settings.progress(Step(f"Grading {len(columns) + 1:,} of {len(table.columns):,} columns"))
        columns[name] = Column(Cells.of(table, name, decimal=options.decimal), name in as_text)
        if name not in drop:
            grades[name] = _grade(columns[name], person)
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
    return Survey(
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


def _resolve(table: Table, given: Sequence[str]) -> list[str]:
    """Names with commas between. A column whose own name has a comma is given by itself."""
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


def _grade(column: Column, person: str | None) -> Grade:
    found = grade(column)
    # In Stata, SPSS and SAS a column may be named v12, and labelled "HIV status".
    if not found.barred and (label := column.cells.table.variable_labels.get(column.name)):
        by_label = grade(replace(column, cells=replace(column.cells, column=label)))
        if by_label.barred or (by_label.level, found.level) == ("quasi", "ordinary"):
            found = replace(by_label, source=by_label.source.replace("name", "label"))
    if found.barred or found.level == "pseudonym":
        return found
    if column.name == person:
        return Grade("identifier", names.RECORD, "--person")
    # A saved index may be the numbers of these rows within a larger table, but not much larger.
    if column.name in column.cells.table.index_columns and column.numeric:
        longest = max(map(len, column.present.to_pylist()))
        if longest <= len(str(len(column.cells.table))) + 1:
            return ROW_NUMBERS
    return found

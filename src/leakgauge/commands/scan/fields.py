"""The finding `fields`: columns that hold direct identifiers or red-line content."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from leakgauge.anonymity import column_names
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.anonymity.grading import ID_LIKE, ColumnGrade, grade_column
from leakgauge.commands.scan.graded_table import GradedTable
from leakgauge.commands.scan.settings import ScanSettings
from leakgauge.data.tables import RawTable
from leakgauge.errors import listing
from leakgauge.messages import Message, all_of, commas, sentences
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.schema import Control, Finding, ReportWarning, Row
from leakgauge.stats.estimate import Estimate

_MOST_CELLS = 10  # graded one by one in a row, which is also graded whole
_MOST_KINDS = 8


def _check_outside_table(table: RawTable, *, sheet_named: bool) -> Iterator[Control]:
    """Yield a control for the other sheets and one for the title, where the file has them."""
    if table.other_sheets:
        yield _check_other_sheets(table, sheet_named=sheet_named)
    if table.title:
        yield _check_title_rows(table)


def _check_other_sheets(table: RawTable, *, sheet_named: bool) -> Control:
    hidden = [name for name, is_hidden in table.other_sheets.items() if is_hidden]
    visible = [name for name in table.other_sheets if name not in hidden]
    if hidden and visible:
        message = Message(
            "scan.control.sheets.hidden_and_visible",
            hidden=listing(hidden),
            visible=listing(visible),
        )
    elif hidden:
        message = Message("scan.control.sheets.hidden", sheets=listing(hidden))
    else:
        message = Message("scan.control.sheets.visible", sheets=listing(visible))
    return Control(
        code="sheets_not_scanned",
        title=Message("scan.control.sheets.title"),
        # Whoever names a sheet asks about that sheet, and not about the file.
        outcome="noted" if sheet_named else "raised",
        message=message,
        remedy=Message("scan.control.sheets.remedy"),
    )


def _check_title_rows(table: RawTable) -> Control:
    control = partial(Control, code="title_rows", title=Message("scan.control.title_rows.title"))
    grades = [
        grade_column(ScannedColumn.of_text("text", pa.array([text])))
        for row in table.title
        for text in dict.fromkeys([*row[:_MOST_CELLS], " ".join(row)])
    ]
    # A date in a title is that of the export.
    if kinds := sorted({found.kind for found in grades if found.barred} - {column_names.DATE}):
        return control(
            outcome="raised",
            message=Message("scan.control.title_rows.raised", kinds=commas(kinds)),
            remedy=Message("scan.control.title_rows.delete"),
        )
    return control(
        outcome="noted",
        message=Message("scan.control.title_rows.noted"),
        remedy=Message("scan.control.title_rows.read"),
    )


_LEVELS = {
    "identifier": "scan.grade.level.identifier",
    "red_line": "scan.grade.level.red_line",
    "pseudonym": "scan.grade.level.pseudonym",
    "quasi": "scan.grade.level.quasi",
    "ordinary": "scan.grade.level.ordinary",
}
# By the grade's source, and whether a variable label stood for the name.
_SOURCES = {
    ("name", False): "scan.grade.source.name",
    ("name", True): "scan.grade.source.label",
    ("values", False): "scan.grade.source.values",
    ("values", True): "scan.grade.source.values",
    ("name_and_values", False): "scan.grade.source.name_and_values",
    ("name_and_values", True): "scan.grade.source.label_and_values",
    ("person_option", False): "scan.grade.source.person_option",
}


def fields_finding(scanned: GradedTable, settings: ScanSettings, *, sheet_named: bool) -> Finding:
    """Build the finding `fields`, with a row for each column's grade."""
    identifiers, red_line = (
        [name for name in scanned.graded(level) if name not in scanned.allow]
        for level in ("identifier", "red_line")
    )
    allowed = [name for name in scanned.allow if scanned.grades[name].barred]
    counts = {
        "identifiers": identifiers,
        "red_line": red_line,
        "allowed": allowed,
        "quasi_identifiers": scanned.graded("quasi"),
    }
    metrics = {
        key: Estimate.exact(len(found), len(scanned.grades)) for key, found in counts.items()
    }
    barred = []
    if found := identifiers:
        barred.append(Message("scan.fields.identifiers", count=len(found), columns=listing(found)))
    if found := red_line:
        barred.append(Message("scan.fields.red_lines", count=len(found), columns=listing(found)))
    if barred:
        summary = [Message("scan.fields.found", columns=all_of(barred))]
    else:
        summary = [Message("scan.fields.none_but_allowed" if allowed else "scan.fields.none")]
    if red_line:
        summary.append(Message("scan.fields.red_line_meaning"))
    if allowed:
        summary.append(Message("scan.fields.allowed", columns=listing(allowed)))
    if scanned.drop:
        summary.append(Message("scan.fields.dropped", columns=listing(scanned.drop)))
    rows = [_row(scanned, name) for level in _LEVELS for name in scanned.graded(level)]
    remedy = Message("scan.fields.next_step")
    return build_finding(
        judge(
            "fields",
            metrics,
            settings.policy,
            controls=list(_check_outside_table(scanned.table, sheet_named=sheet_named)),
        ),
        title=Message("scan.fields.title"),
        summary=sentences(*summary),
        meaning=Message("scan.fields.meaning"),
        next_steps=[remedy] if barred and settings.options.copy is None else [],
        rows=rows,
        rows_title=Message("scan.fields.rows_title"),
        rows_note=Message("scan.fields.rows_note"),
        not_tested=[
            Message("scan.fields.not_tested.languages"),
            Message("scan.fields.not_tested.implied"),
            Message("scan.fields.not_tested.names"),
        ],
    )


def describe_grade(grade: ColumnGrade) -> Message:
    """Put a grade in words, as in "direct identifier: e-mail, from its values"."""
    level = Message(_LEVELS[grade.level])
    if grade.source:
        source = Message(_SOURCES[grade.source, grade.by_label])
        return Message("scan.grade.with_source", level=level, kind=grade.kind, source=source)
    return Message("scan.grade.with_kind", level=level, kind=grade.kind) if grade.kind else level


def _row(scanned: GradedTable, name: str) -> Row:
    grade, total = scanned.grades[name], len(scanned.table)
    metrics = {"distinct": Estimate.exact(len(scanned.columns[name].present.unique()), total)}
    if grade.rows is not None:
        metrics["matching_rows"] = Estimate.exact(grade.rows, total)
    note = describe_grade(grade)
    if grade.barred and name in scanned.allow:
        note = Message("scan.grade.allowed", grade=note)
    return Row(name=name, metrics=metrics, note=note)


def fields_warnings(scanned: GradedTable) -> Iterator[ReportWarning]:
    """Yield warnings about a guessed encoding, id-like columns, stray values and pseudonyms."""
    if (encoding := scanned.table.encoding) and encoding.guessed:
        yield ReportWarning(
            code="encoding_inferred",
            message=Message(
                "scan.warning.encoding_inferred", table=scanned.table.name, encoding=encoding.name
            ),
        )
    if doubtful := [name for name, grade in scanned.grades.items() if grade.kind == ID_LIKE]:
        yield ReportWarning(
            code="id_like_column",
            message=Message("scan.warning.id_like_column", columns=listing(doubtful)),
        )
    if strays := {name: grade.stray for name, grade in scanned.grades.items() if grade.stray}:
        yield ReportWarning(
            code="stray_value",
            message=Message(
                "scan.warning.stray_value",
                columns=listing(list(strays)),
                kinds=_list_kinds(sorted(set(strays.values()))),
            ),
        )
    if hashed := scanned.graded("pseudonym"):
        yield ReportWarning(
            code="pseudonyms",
            message=Message("scan.warning.pseudonyms", columns=listing(hashed)),
        )


def _list_kinds(kinds: Sequence[str]) -> Message:
    """Quote and count as `listing` does, but keep each kind translatable."""
    shown = [
        Message(
            "scan.warning.kind_with_apostrophe" if "'" in kind else "scan.warning.kind", kind=kind
        )
        for kind in kinds[:_MOST_KINDS]
    ]
    more = len(kinds) - len(shown)
    return Message("list.and_more", items=shown, more=more) if more else commas(shown)

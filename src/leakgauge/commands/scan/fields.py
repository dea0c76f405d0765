"""The finding `fields`: which columns should not enter training?"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from leakgauge.anonymity import column_names
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.anonymity.grading import ID_LIKE, ColumnGrade, grade_column
from leakgauge.commands.scan.graded_table import GradedTable
from leakgauge.commands.scan.settings import ScanSettings
from leakgauge.data.tables import RawTable
from leakgauge.errors import listing
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.schema import Control, Finding, ReportWarning, Row
from leakgauge.stats.estimate import Estimate

_MOST_CELLS = 10  # graded one by one in a row, which is also graded whole


def _check_outside_table(table: RawTable, *, sheet_named: bool) -> Iterator[Control]:
    """Yield a control for the other sheets and one for the title, where the file has them."""
    if table.other_sheets:
        yield _check_other_sheets(table, sheet_named=sheet_named)
    if table.title:
        yield _check_title_rows(table)


def _check_other_sheets(table: RawTable, *, sheet_named: bool) -> Control:
    groups = [
        f"{'hidden' if hidden else 'other'} sheets ({listing(found)})"
        for hidden in (True, False)
        if (found := [name for name, flag in table.other_sheets.items() if flag == hidden])
    ]
    return Control(
        code="sheets_not_scanned",
        title="Was every sheet scanned?",
        # Whoever names a sheet asks about that sheet, and not about the file.
        outcome="noted" if sheet_named else "raised",
        message=f"The workbook has {' and '.join(groups)} with content, which were not scanned.",
        remedy="Scan each sheet with --sheet, or delete those that are not needed.",
    )


def _check_title_rows(table: RawTable) -> Control:
    control = partial(Control, code="title_rows", title="Is the text above the header harmless?")
    grades = [
        grade_column(ScannedColumn.of_text("text", pa.array([text])))
        for row in table.title
        for text in dict.fromkeys([*row[:_MOST_CELLS], " ".join(row)])
    ]
    # A date in a title is that of the export.
    if kinds := sorted({found.kind for found in grades if found.barred} - {column_names.DATE}):
        return control(
            outcome="raised",
            message=f"The rows above the header seem to hold: {', '.join(kinds)}.",
            remedy="Delete them. The copy that --write makes leaves them out.",
        )
    return control(
        outcome="noted",
        message="The rows above the header belong to no column. No identifier or red-line content "
        "was recognised in them.",
        remedy="Read them before you share the file. The copy that --write makes leaves them out.",
    )


LEVELS = {
    "identifier": "direct identifier",
    "red_line": "red-line content",
    "pseudonym": "pseudonym",
    "quasi": "quasi-identifier",
    "ordinary": "ordinary",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def fields_finding(survey: GradedTable, settings: ScanSettings, *, sheet_named: bool) -> Finding:
    identifiers, red_line = (
        [name for name in survey.graded(level) if name not in survey.allow]
        for level in ("identifier", "red_line")
    )
    allowed = [name for name in survey.allow if survey.grades[name].barred]
    counts = {
        "identifiers": identifiers,
        "red_line": red_line,
        "allowed": allowed,
        "quasi_identifiers": survey.graded("quasi"),
    }
    metrics = {key: Estimate.exact(len(found), len(survey.grades)) for key, found in counts.items()}
    barred = [
        f"{counted(len(found), noun)} ({listing(found)})"
        for noun, found in (("direct identifier", identifiers), ("red-line column", red_line))
        if found
    ]
    others = " besides those allowed" * bool(allowed)
    summary = [
        f"The table holds {' and '.join(barred)}."
        if barred
        else f"No direct identifier or red-line column was found{others}."
    ]
    if red_line:
        summary.append("Red-line means genetic, infectious disease or psychiatric history.")
    if allowed:
        summary.append(f"Allowed by name: {listing(allowed)}.")
    if survey.drop:
        summary.append(f"Left out with --drop, and not scanned: {listing(survey.drop)}.")
    rows = [_row(survey, name) for level in LEVELS for name in survey.graded(level)]
    remedy = (
        "Keep the identifiers and red-line columns out of training: `leakgauge scan --write "
        "clean.csv` makes a copy without them. If one is needed or wrongly graded, name it with "
        "--allow."
    )
    return build_finding(
        judge(
            "fields",
            metrics,
            settings.policy,
            controls=list(_check_outside_table(survey.table, sheet_named=sheet_named)),
        ),
        title="Columns",
        summary=" ".join(summary),
        meaning="The grading is heuristic: it can miss a column or misjudge one, so check it.",
        next_steps=[remedy] if barred and settings.options.copy is None else [],
        rows=rows,
        rows_title="Grades",
        rows_note="A direct identifier names a person by itself. Red-line content is genetic, "
        "infectious disease or psychiatric history. Quasi-identifiers single people out together.",
        not_tested=[
            "Column names in languages other than English and Chinese.",
            "Content that other columns imply, as a drug or a test implies a diagnosis.",
            "Uncommon personal names within free text.",
        ],
    )


def describe_grade(grade: ColumnGrade) -> str:
    """For example "direct identifier: e-mail, from its values"."""
    kind = f": {grade.kind}" if grade.kind else ""
    source = f", from {'' if grade.source[:1] == '-' else 'its '}{grade.source}"
    return LEVELS[grade.level] + kind + source * bool(grade.source)


def _row(survey: GradedTable, name: str) -> Row:
    grade, total = survey.grades[name], len(survey.table)
    metrics = {"distinct": Estimate.exact(len(survey.columns[name].present.unique()), total)}
    if grade.rows is not None:
        metrics["matching_rows"] = Estimate.exact(grade.rows, total)
    allowed = "; allowed by name" * (grade.barred and name in survey.allow)
    return Row(name=name, metrics=metrics, note=describe_grade(grade) + allowed)


def fields_warnings(survey: GradedTable) -> Iterator[ReportWarning]:
    if (encoding := survey.table.encoding) and encoding.guessed:
        yield ReportWarning(
            code="encoding_inferred",
            message=f"{survey.table.name} is not Unicode, and was read as {encoding.name}. If its "
            "column names look wrong in this report, name the encoding with --encoding.",
        )
    if doubtful := [name for name, grade in survey.grades.items() if grade.kind == ID_LIKE]:
        yield ReportWarning(
            code="id_like_column",
            message=f"Nearly every row has its own value in {listing(doubtful)}. If that is a "
            "record number, leave it out with --drop or hash it with --hash.",
        )
    if strays := {name: grade.stray for name, grade in survey.grades.items() if grade.stray}:
        yield ReportWarning(
            code="stray_value",
            message=f"A rare value in {listing(list(strays))} resembles "
            f"{listing(sorted(set(strays.values())))}, but nothing else in the column does. Read "
            "it, and delete it if it is about a person.",
        )
    if hashed := survey.graded("pseudonym"):
        yield ReportWarning(
            code="pseudonyms",
            message=f"The keyed hashes in {listing(hashed)} still link a person's rows, and "
            "whoever has the key can match them to people. They are not a feature to train on.",
        )

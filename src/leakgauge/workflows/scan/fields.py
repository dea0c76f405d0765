"""The finding `fields`: which columns should not enter training?"""

from collections.abc import Iterator

from leakgauge.core.errors import listing
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Caution, Finding, Row
from leakgauge.core.judging import judged
from leakgauge.privacy.tables.grading import ID_LIKE, Grade
from leakgauge.workflows.scan.coverage import outside_the_table
from leakgauge.workflows.scan.settings import Settings
from leakgauge.workflows.scan.survey import Survey

LEVELS = {
    "identifier": "direct identifier",
    "red_line": "red-line content",
    "pseudonym": "pseudonym",
    "quasi": "quasi-identifier",
    "ordinary": "ordinary",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def fields(survey: Survey, settings: Settings, *, sheet_named: bool) -> Finding:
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
    finding = Finding(
        status="measured",
        title="Columns",
        summary=" ".join(summary),
        meaning="The grading is heuristic: it can miss a column or misjudge one, so check it.",
        next_steps=[remedy] if barred and settings.write is None else [],
        metrics=metrics,
        controls=list(outside_the_table(survey.table, sheet_named=sheet_named)),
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
    return judged("fields", finding, settings.policy)


def described(grade: Grade) -> str:
    """For example "direct identifier: e-mail, from its values"."""
    kind = f": {grade.kind}" if grade.kind else ""
    source = f", from {'' if grade.source[:1] == '-' else 'its '}{grade.source}"
    return LEVELS[grade.level] + kind + source * bool(grade.source)


def _row(survey: Survey, name: str) -> Row:
    grade, total = survey.grades[name], len(survey.table)
    metrics = {"distinct": Estimate.exact(len(survey.columns[name].present.unique()), total)}
    if grade.rows is not None:
        metrics["matching_rows"] = Estimate.exact(grade.rows, total)
    allowed = "; allowed by name" * (grade.barred and name in survey.allow)
    return Row(name=name, metrics=metrics, note=described(grade) + allowed)


def cautions(survey: Survey) -> Iterator[Caution]:
    if (encoding := survey.table.encoding) and encoding.guessed:
        yield Caution(
            code="encoding_inferred",
            message=f"{survey.table.name} is not Unicode, and was read as {encoding.name}. If its "
            "column names look wrong in this report, name the encoding with --encoding.",
        )
    if doubtful := [name for name, grade in survey.grades.items() if grade.kind == ID_LIKE]:
        yield Caution(
            code="id_like_column",
            message=f"Nearly every row has its own value in {listing(doubtful)}. If that is a "
            "record number, leave it out with --drop or hash it with --hash.",
        )
    if strays := {name: grade.stray for name, grade in survey.grades.items() if grade.stray}:
        yield Caution(
            code="stray_value",
            message=f"A rare value in {listing(list(strays))} resembles "
            f"{listing(sorted(set(strays.values())))}, but nothing else in the column does. Read "
            "it, and delete it if it is about a person.",
        )
    if hashed := survey.graded("pseudonym"):
        yield Caution(
            code="pseudonyms",
            message=f"The keyed hashes in {listing(hashed)} still link a person's rows, and "
            "whoever has the key can match them to people. They are not a feature to train on.",
        )

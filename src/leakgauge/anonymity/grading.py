"""Grade a column: direct identifier, red-line content, pseudonym, quasi-identifier or ordinary.

Red-line content is genetic data, infectious disease or psychiatric history. The grade comes from
the column's name and values. It is a heuristic, and can err both ways.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from leakgauge.anonymity import column_names, icd_codes, identifier_detection, lexicon, pseudonyms
from leakgauge.anonymity.column_names import ColumnName
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.data.tables.numerals import GENERALISED, matches
from leakgauge.messages import Message, commas
from leakgauge.stats.arrays import Mask

RiskLevel = Literal["identifier", "red_line", "pseudonym", "quasi", "ordinary"]
GradeSource = Literal["name", "values", "name_and_values", "person_option"]

ID_LIKE = Message("anonymity.ordinary.id_like")
KEYED_HASH = Message("anonymity.identifier.keyed_hash")
_QUASI_KINDS = {
    "age": "anonymity.quasi.age",
    "sex": "anonymity.quasi.sex",
    "origin": "anonymity.quasi.origin",
    "place": "anonymity.quasi.place",
    "family": "anonymity.quasi.family",
    "work": "anonymity.quasi.work",
    "education": "anonymity.quasi.education",
    "body": "anonymity.quasi.body",
}
_FEWEST_IDS = 20
# With fewer rows, no value is an exception.
_FEWEST_ROWS = 20
_SMALL = r"^-?\d{1,3}(?:[.,]\d+)?$"
_DECIMAL = r"^-?\d+[.,](?:\d*[1-9]\d*)$"
_NUMBER = r"^-?\d+(?:[.,]\d+)?$"
_PHRASE = rf"(?:\S+\s+){{3}}\S|{lexicon.HAN}{{8}}"
_SENTENCE = rf"(?:\S+\s+){{4}}\S|{lexicon.HAN}{{10}}"
_WHOLE = r"^\d+(\.0)?$"
# Years, months and small counts. Five digits are a spreadsheet's number for a day.
_COARSE_DATE = (
    r"^(?:-?\d{1,4}(?:[.,]\d+)?|\d{4}(?:[-/年]\d\d?月?|[01]\d|年)|\d\d?[-/]\d{4}"
    r"|[A-Za-z]+\.?[ -]\d{4}"
    rf"|\d{{4}}-?Q[1-4]|\d{{4}}s|\d{{4}} ?[-–] ?\d{{4}}|[A-Za-z]+)$|{GENERALISED}"
)


@dataclass(frozen=True)
class ColumnGrade:
    """How far a column identifies people or reveals their health, and the evidence for that.

    Attributes:
        kind: What it holds, such as `column_names.EMAIL`.
        source: What showed it: the column's name, its values, both, or the user's `--person`.
        rows: How many rows show it, where the values are the evidence.
        stray: What a rare value resembles, where nothing else in the column bears that out.
        by_label: The name that showed it is a Stata, SPSS or SAS variable label.
    """

    level: RiskLevel
    kind: str = ""
    source: GradeSource | None = None
    rows: int | None = None
    stray: str = ""
    by_label: bool = False

    @property
    def barred(self) -> bool:
        """Whether the column must stay out of training unless the user allows it."""
        return self.level in ("identifier", "red_line")


def grade_column(column: ScannedColumn) -> ColumnGrade:
    """Return the grade from the first rule that fits the column's name or values."""
    if not len(column.present):
        return ColumnGrade("ordinary", Message("anonymity.ordinary.empty"))
    name = ColumnName.of(column.name)
    if found := _red_line_by_name(column, name) or _pseudonym(column, name):
        return found
    stray = ""
    for rule in (
        _identifier,
        _red_line_by_values,
        _quasi_by_name,
        _record_number,
        _quasi_by_values,
    ):
        if found := rule(column, name):
            if not found.stray:
                return found if found.barred else replace(found, stray=stray)
            stray = stray or found.stray
    return ColumnGrade("ordinary", stray=stray)


def _all(column: ScannedColumn, pattern: str) -> bool:
    """Return whether every value matches `pattern`. The first few nearly always settle it."""
    return all(matches(text, pattern).all() for text in (column.present[:20], column.present))


def _nearly_all(column: ScannedColumn, pattern: str) -> bool:
    """Whether every value fits, but for a few odd ones."""
    if (~matches(column.present[:20], pattern)).sum() > _odd_rows(column):
        return False
    return _rare(column, ~matches(column.present, pattern))


def _odd_rows(column: ScannedColumn) -> int:
    """How many rows may differ from the rest without changing what the column is."""
    rows = int(column.counts.sum())
    return max(1, rows // 100) if rows >= _FEWEST_ROWS else 0


def _rare(column: ScannedColumn, values: Mask) -> bool:
    return int(column.counts[values].sum()) <= _odd_rows(column)


def _share(column: ScannedColumn, values: Mask) -> float:
    return float(column.counts[values].sum() / column.counts.sum())


def _in_free_text(column: ScannedColumn, name: ColumnName, values: Mask) -> bool:
    """Whether the values stand among remarks, where any row may say anything."""
    return bool(
        name.says(column_names.REMARKS)
        or matches(column.present.filter(values), _SENTENCE).any()
        or _share(column, matches(column.present, _PHRASE) & ~values) >= 0.2
    )


def _yes_or_no(column: ScannedColumn) -> bool:
    answers = f"{lexicon.YES_OR_NO}|{GENERALISED}"
    return len(column.present) <= 6 and _nearly_all(column, answers)


def _red_line_by_name(column: ScannedColumn, name: ColumnName) -> ColumnGrade | None:
    kinds = [kind for kind, words in column_names.RED_LINES.items() if name.says(words)]
    if not kinds and name.says(column_names.ABBREVIATED_INFECTION) and _yes_or_no(column):
        kinds = [column_names.INFECTIOUS]
    return ColumnGrade("red_line", commas(kinds), "name") if kinds else None


def _pseudonym(column: ScannedColumn, name: ColumnName) -> ColumnGrade | None:
    return (
        ColumnGrade("pseudonym", KEYED_HASH, "values")
        if _all(column, pseudonyms.PSEUDONYM_PATTERN)
        else None
    )


def _identifier(column: ScannedColumn, name: ColumnName) -> ColumnGrade | None:
    named = next(
        (kind for kind, words in column_names.IDENTIFIERS.items() if name.says(words)), None
    )
    shown = list(identifier_detection.find_identifiers(column))
    strays = [match for match in shown if match.kind != named and _is_stray(column, name, match)]
    if found := identifier_detection.commonest_identifier(
        column, [match for match in shown if match not in strays]
    ):
        kind, rows = found
        # The name tells a record number from a phone number better than its digits do.
        overruled = named in (column_names.DATE, kind) or kind == column_names.EMAIL
        if named and not overruled and _values_fit_name(column, name, named):
            return ColumnGrade("identifier", named, "name")
        # Towns and schools are named after people.
        if kind != column_names.NAME or not name.says(column_names.QUASI["place"]):
            return ColumnGrade(
                "identifier", kind, "name_and_values" if kind == named else "values", rows
            )
    if named and _values_fit_name(column, name, named):
        return ColumnGrade("identifier", named, "name")
    if name.says(column_names.COORDINATE) and column.numeric:
        # Four decimals of a degree are 11 metres.
        precise = matches(column.present, r"^-?\d{1,3}[.,]\d{4}")
        if len(precise) >= _FEWEST_IDS and precise.mean() > 0.5:
            return ColumnGrade(
                "identifier", Message("anonymity.identifier.location"), "name_and_values"
            )
    return ColumnGrade("ordinary", stray=strays[0].kind) if strays else None


def _is_stray(
    column: ScannedColumn, name: ColumnName, match: identifier_detection.IdentifierMatch
) -> bool:
    """Return whether a match is a lone coincidence, such as a product called Mr Clean."""
    return (
        not match.unmistakable
        and match.fits.sum() == 1
        and _rare(column, match.fits)
        and not _in_free_text(column, name, match.fits)
    )


def _values_fit_name(column: ScannedColumn, name: ColumnName, kind: str) -> bool:
    """Whether the values could be what the name says. `phone` may hold yes and no."""
    if name.says(column_names.FIGURE) or _yes_or_no(column):
        return False
    if kind == column_names.DATE:
        return not _nearly_all(column, _COARSE_DATE)
    if kind == column_names.RECORD:
        return True
    distinct, rows = len(column.present), int(column.counts.sum())
    if name.says(column_names.ATTRIBUTE) or _quasi_by_values(column, name):
        return False
    few, repeated = distinct <= min(10, rows / 10), distinct < rows / 2
    number = column.numeric or _nearly_all(column, _NUMBER)
    if number and _share(column, matches(column.present, _DECIMAL)) > 0.5:
        return False
    small = number and _nearly_all(column, _SMALL)
    if kind == column_names.NAME:
        return not (number and (few or (small and repeated)))
    if kind == column_names.ADDRESS:
        if number:
            return name.says(column_names.HOUSE_NUMBER) or not (small or repeated)
        return not (few and _nearly_all(column, r"^[A-Za-z]+$"))
    if small or (repeated and _nearly_all(column, r"^[^\d@]+$")):
        return False
    return not few or bool(matches(column.present, r"@|\d\D?\d\D?\d\D?\d").any())


def _red_line_by_values(column: ScannedColumn, name: ColumnName) -> ColumnGrade | None:
    kinds, rows = icd_codes.red_line_codes(column, name)
    if kinds:
        return ColumnGrade(
            "red_line", Message("anonymity.red_line.icd_codes", kinds=commas(kinds)), "values", rows
        )
    if column.numeric:
        return None
    text = pc.replace_substring_regex(column.present, lexicon.NOT_RED_LINE, "")
    text = pc.replace_substring(text, "_", " ")
    found = {kind: matches(text, words) for kind, words in lexicon.RED_LINES.items()}
    if not (kinds := [kind for kind, fits in found.items() if fits.any()]):
        return None
    shown: Mask = np.logical_or.reduce(list(found.values()))
    jobs = matches(text, lexicon.JOB)
    if name.says(column_names.QUASI["work"]) or _share(column, jobs) >= 0.5:
        # A psychiatric nurse's title says nothing of the nurse's health.
        if not (shown := shown & ~jobs).any():
            return None
        about_health = _share(column, shown) >= 0.1
    else:
        about_health = not _rare(column, shown) or _about_health(column, name, shown)
    if not about_health:
        return ColumnGrade("ordinary", stray=commas(kinds))
    return ColumnGrade("red_line", commas(kinds), "values", int(column.counts[shown].sum()))


def _about_health(column: ScannedColumn, name: ColumnName, mentions: Mask) -> bool:
    """Whether anything shows that a rare mention of a condition is somebody's diagnosis."""
    if name.says(column_names.DIAGNOSIS) or _in_free_text(column, name, mentions):
        return True
    conditions = f"(?:{'|'.join(lexicon.RED_LINES.values())})[a-z]*"
    rest = pc.replace_substring_regex(column.present.filter(mentions), conditions, "")
    alone = ~matches(rest, rf"[A-Za-z]{{4}}|{lexicon.HAN}{{3}}")
    return bool(alone.any() or matches(column.present, lexicon.CLINICAL).any())


def _quasi_by_name(column: ScannedColumn, name: ColumnName) -> ColumnGrade | None:
    for kind, words in column_names.QUASI.items():
        if name.says(words):
            return ColumnGrade("quasi", Message(_QUASI_KINDS[kind]), "name")
    if name.says(column_names.FIGURE) or name.says(column_names.ATTRIBUTE):
        return None
    # What is left of these is too coarse to point at one person.
    if name.says(column_names.COORDINATE) or name.says(
        column_names.IDENTIFIERS[column_names.ADDRESS]
    ):
        return ColumnGrade("quasi", Message("anonymity.quasi.place"), "name")
    if name.says(column_names.IDENTIFIERS[column_names.DATE]) and not _yes_or_no(column):
        return ColumnGrade("quasi", Message("anonymity.quasi.coarse_date"), "name")
    return None


def _record_number(column: ScannedColumn, name: ColumnName) -> ColumnGrade | None:
    """Grade a column of record numbers that neither its name nor its values would prove alone."""
    distinct, rows = len(column.present), int(column.counts.sum())
    varied = distinct >= max(_FEWEST_IDS, rows / 10)
    if not (varied or distinct == rows > 2) or name.says(column_names.FIGURE):
        return None
    whole = _nearly_all(column, _WHOLE)
    if name.says(column_names.NUMBERED) and (whole or not column.numeric):
        return ColumnGrade("identifier", column_names.RECORD, "name_and_values")
    if not varied or distinct < rows / 2:
        return None
    # A hash without a key is undone by hashing every candidate.
    if not column.numeric and _nearly_all(
        column, r"^(?:[A-Za-z]{1,8}[-_]?\d[\d-]{3,}|[\da-fA-F]{32,})$"
    ):
        return ColumnGrade("identifier", column_names.RECORD, "values", rows)
    lengths = pc.min_max(pc.utf8_length(column.present)).as_py()
    even = lengths["min"] == lengths["max"] >= 6 and _all(column, r"^[\w-]+$")
    if even or (whole and distinct == rows):
        return ColumnGrade("ordinary", ID_LIKE)
    return None


def _quasi_by_values(column: ScannedColumn, name: ColumnName) -> ColumnGrade | None:
    for kind, words in () if column.numeric else lexicon.QUASI.items():
        fits = matches(column.present, words)
        rows = int(column.counts[fits].sum())
        if fits.sum() > 1 and rows >= 0.9 * column.counts.sum():
            return ColumnGrade("quasi", Message(_QUASI_KINDS[kind]), "values", rows)
    return None

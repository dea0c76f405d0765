"""Detect direct identifiers in a column's values, as whole cells or within free text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from leakgauge.anonymity import column_names, identifier_formats, lexicon
from leakgauge.anonymity.column_names import ColumnName
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.anonymity.identifier_formats import FORMATS, SCHEMES, SSN, IdentifierFormat
from leakgauge.data.tables.numerals import is_number, matches
from leakgauge.stats.arrays import Mask

# Columns of numbers that are identifiers, although no single value would show it.
#
# One random number in ten passes a check digit. A column in which most do is no list of quantities.

_SAMPLE = 300
# Dozens of schemes are tried on a column.
_SCHEME_FALSE_ALARMS = 1e-4
_GROUPED = r"^[+(]?\d(?:[ ()./-]{0,3}\d){6,21}$"
_QUANTITY = r"^\d+\.\d+$|^(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?: |$)"
# Seconds since 1970, short numbers, grouped thousands and ZIP+4 codes all fit some country's plan.
_NO_PHONE = r"^(?:1\d{9}|\d{1,9}|\d{1,3}(?:[ .]\d{3})+|\d{5}-\d{4})$"


def _numeric_identifiers(text: pa.Array, *, explained: bool) -> Iterator[tuple[str, Mask]]:
    """Yield the kind of identifier that most of `text` is, and where it has that form.

    Args:
        explained: It is named as a quantity or a place's code, which only a check digit overrules.
    """
    text = pc.replace_substring_regex(text, r"\.0$", "")
    fits = matches(text, _GROUPED)
    if fits.mean() < 0.5 or (fits := fits & ~matches(text, _QUANTITY)).mean() < 0.5:
        return
    at = np.flatnonzero(fits)
    sample = text.take(at[:: len(at) // _SAMPLE + 1])
    values = sample.to_pylist()
    digits = pc.replace_substring_regex(sample, r"\D", "").to_pylist()
    length = int(np.quantile([len(each) for each in digits], 0.75))
    for scheme in SCHEMES:
        # Ids that start with a year lose a zero in most rows.
        if {length, length + 1} & set(scheme.digits) and _most_pass(
            scheme.is_valid_as_digits, values
        ):
            yield scheme.kind, fits
            return
    if explained or length < 9:
        return
    if matches(sample, _NO_PHONE).mean() < 0.5 and any(
        _most_pass(
            partial(identifier_formats.is_assigned_phone, region=region),
            values,
            share=0.85,
            chance=0.5,
        )
        for region in identifier_formats.PHONE_REGIONS
    ):
        yield column_names.PHONE, fits
    # Quantities in a narrow range miss the unissued numbers too, but start with few digits.
    elif (
        length == 9
        and len({each.zfill(9)[0] for each in digits}) >= 7
        and _most_pass(SSN.is_valid_as_digits, values, share=0.99, chance=0.88)
        and sum(len(each) < 9 for each in digits) < len(digits) / 4
    ):
        yield column_names.NATIONAL_ID, fits


def _most_pass(
    check: Callable[[str], bool], values: Sequence[str], share: float = 0.75, chance: float = 0.12
) -> bool:
    """Whether `share` of the values pass, and more than look-alikes would at `chance` each."""
    misses = 0
    for seen, value in enumerate(values):
        misses += not check(value)
        if misses > 4 + (1 - share) * seen:
            return False
    hits = len(values) - misses
    return bool(
        hits >= share * len(values) and bdtrc(hits - 1, len(values), chance) < _SCHEME_FALSE_ALARMS
    )


_MOST_CHECKED = 2_000
_FALSE_ALARMS = 0.001
_MAY_FIT = r"[\d@:]|[a-z.] [A-Z]"
_LATIN_WORD = "[A-ZÀ-ÞĀ-ž][A-Za-zÀ-ž'.-]*"
_LATIN_NAME = f"^{_LATIN_WORD}(?:,? {_LATIN_WORD}){{0,3}}$"


@dataclass(frozen=True, eq=False)
class IdentifierMatch:
    """A kind of identifier in a column, and which of the column's `present` values show it."""

    kind: str
    fits: Mask
    unmistakable: bool = False


def detect_identifier(column: ScannedColumn) -> tuple[str, int] | None:
    """Return the kind of identifier that the values show and how many rows show it, or None."""
    return commonest_identifier(column, list(find_identifiers(column)))


def commonest_identifier(
    column: ScannedColumn, found: Sequence[IdentifierMatch]
) -> tuple[str, int] | None:
    """Return the kind among `found` that most rows show, and the number of those rows."""
    fits: dict[str, Mask] = {}
    for match in found:
        fits[match.kind] = match.fits | fits.get(match.kind, False)
    rows = [(kind, int(column.counts[each].sum())) for kind, each in fits.items()]
    # A date comes last, since a column of nothing worse can be kept as years.
    return max(rows, key=lambda item: (item[0] != column_names.DATE, item[1]), default=None)


def header_holds_identifier(header: Sequence[str]) -> bool:
    """Return whether a column's name is itself someone's e-mail, id or phone number."""
    found = find_identifiers(ScannedColumn.of_text("header", pa.array(header)))
    return any(
        match.kind in (column_names.EMAIL, column_names.NATIONAL_ID, column_names.PHONE)
        for match in found
    )


def find_identifiers(column: ScannedColumn) -> Iterator[IdentifierMatch]:
    """Yield each shape of identifier that more values have than chance explains."""
    text = column.present
    if not pc.all(pc.string_is_ascii(text)).as_py():
        # Chinese input methods type @ and other signs at full width.
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring_regex(text, "[‐-―−]", "-")
    number = np.ones(len(text), bool) if column.numeric else is_number(text)
    # Nearly all numbers are too short to be anything, and they are most of a table.
    long = matches(text, r"^(?:\+?\d[\d ]{7,}(?:\.0)?|\+\d[\d.]{9,}|\d+(?:\.\d{3}){3})$")
    at = np.flatnonzero(long | ~number)
    if not len(at):
        return
    # Compiling a pattern costs more than a column of categories does, so most are ruled out here.
    candidates = text.take(at)
    for shape in FORMATS if matches(candidates, _MAY_FIT).any() else ():
        fits = np.zeros(len(text), bool)
        fits[at] = matches(candidates, shape.pattern)
        if fits.any() and _beyond_chance(shape, text, fits, number):
            yield IdentifierMatch(shape.kind, fits, shape.unmistakable)
    if len(at) >= len(text) / 2:
        name = ColumnName.of(column.name)
        explained = name.says(column_names.FIGURE) or name.says(column_names.QUASI["place"])
        yield from (
            IdentifierMatch(*each) for each in _numeric_identifiers(text, explained=explained)
        )
    if not column.numeric and (fits := _personal_names(text)).any():
        yield IdentifierMatch(column_names.NAME, fits)


def _beyond_chance(shape: IdentifierFormat, text: pa.Array, fits: Mask, number: Mask) -> bool:
    """Return whether more values have this format than look-alikes would explain."""
    if not shape.chance:
        at = np.flatnonzero(fits)
        cells = text.take(at[:: len(at) // _MOST_CHECKED + 1])
        return not shape.check or any(_is_valid(shape, cell.as_py()) for cell in cells)
    alike = fits | number
    if shape.alike:
        alike |= matches(text, shape.alike)
    # Numbers in one cell say nothing about an id within the sentence of another.
    for among in (alike, alike & ~number):
        at = np.flatnonzero(among)
        at = at[:: len(at) // _MOST_CHECKED + 1]
        hits = int(fits[at].sum())
        if hits and shape.check:
            hits = sum(_is_valid(shape, cell) for cell in text.take(at[fits[at]]).to_pylist())
        if hits and (hits == len(at) or bdtrc(hits - 1, len(at), shape.chance) < _FALSE_ALARMS):
            return True
    return False


def _is_valid(shape: IdentifierFormat, cell: str) -> bool:
    """Whether a match in the cell passes the shape's check.

    Where look-alikes pass by chance, only the first match is tried, so that the chance holds.
    """
    assert shape.check is not None
    found = islice(re.finditer(shape.pattern, cell, re.ASCII), 1 if shape.chance else None)
    return any(shape.check(match["found"]) for match in found)


def _personal_names(text: pa.Array) -> Mask:
    """Mark the values that are personal names, if most of the column is names."""
    none = np.zeros(len(text), bool)
    chinese = matches(text, rf"^[{lexicon.CHINESE_FAMILY}]{lexicon.HAN}{{1,2}}$")
    chinese &= ~matches(text, lexicon.NOT_CHINESE_NAME)
    if chinese.mean() >= 0.7:
        # 高中 and 高血压 start with a family name too, but a column of such words has few.
        families = pc.utf8_slice_codeunits(text.filter(chinese), 0, 1).unique()
        return chinese if len(families) >= 3 else none
    latin = matches(text, _LATIN_NAME)
    if latin.mean() < 0.8 or len(text) < 3:
        return none
    known = matches(text, rf"(?i)\b(?:{lexicon.GIVEN}|{lexicon.FAMILY})\b")
    return latin if known.sum() >= 3 and known.mean() >= 0.3 else none

"""Identifiers told from their values, whether they fill a cell or stand in free text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from leakgauge.core.arrays import Mask
from leakgauge.data.tables.numerals import is_number, matches
from leakgauge.privacy.tables import lexicon, names, number_columns
from leakgauge.privacy.tables.columns import Column
from leakgauge.privacy.tables.names import Name
from leakgauge.privacy.tables.patterns import SHAPES, Shape

_MOST_CHECKED = 2_000
_FALSE_ALARMS = 0.001
_MAY_FIT = r"[\d@:]|[a-z.] [A-Z]"
_LATIN_WORD = "[A-ZÀ-ÞĀ-ž][A-Za-zÀ-ž'.-]*"
_LATIN_NAME = f"^{_LATIN_WORD}(?:,? {_LATIN_WORD}){{0,3}}$"


@dataclass(frozen=True, eq=False)
class Match:
    """A kind of identifier in a column, and which of the column's `present` values show it."""

    kind: str
    fits: Mask
    unmistakable: bool = False


def identifier(column: Column) -> tuple[str, int] | None:
    """The kind of identifier that the values show, and the number of rows that show it."""
    return commonest(column, list(find(column)))


def commonest(column: Column, found: Sequence[Match]) -> tuple[str, int] | None:
    """The kind among `found` that most rows show, and the number of those rows."""
    fits: dict[str, Mask] = {}
    for match in found:
        fits[match.kind] = match.fits | fits.get(match.kind, False)
    rows = [(kind, int(column.counts[each].sum())) for kind, each in fits.items()]
    # A date comes last, since a column of nothing worse can be kept as years.
    return max(rows, key=lambda item: (item[0] != names.DATE, item[1]), default=None)


def in_header(header: Sequence[str]) -> bool:
    """Whether a column's name is itself someone's e-mail, id or phone number."""
    found = find(Column.of_text("header", pa.array(header)))
    return any(match.kind in (names.EMAIL, names.NATIONAL_ID, names.PHONE) for match in found)


def find(column: Column) -> Iterator[Match]:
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
    for shape in SHAPES if matches(candidates, _MAY_FIT).any() else ():
        fits = np.zeros(len(text), bool)
        fits[at] = matches(candidates, shape.pattern)
        if fits.any() and _beyond_chance(shape, text, fits, number):
            yield Match(shape.kind, fits, shape.unmistakable)
    if len(at) >= len(text) / 2:
        name = Name.of(column.name)
        explained = name.says(names.FIGURE) or name.says(names.QUASI["place"])
        yield from (Match(*each) for each in number_columns.kinds(text, explained=explained))
    if not column.numeric and (fits := _personal_names(text)).any():
        yield Match(names.NAME, fits)


def _beyond_chance(shape: Shape, text: pa.Array, fits: Mask, number: Mask) -> bool:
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


def _is_valid(shape: Shape, cell: str) -> bool:
    """Whether a match in the cell passes the shape's check.

    Where look-alikes pass by chance, only the first match is tried, so that the chance holds.
    """
    assert shape.check is not None
    found = islice(re.finditer(shape.pattern, cell, re.ASCII), 1 if shape.chance else None)
    return any(shape.check(match["found"]) for match in found)


def _personal_names(text: pa.Array) -> Mask:
    """Where the values are names, if the column as a whole is one of names."""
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

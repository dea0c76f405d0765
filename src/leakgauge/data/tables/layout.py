"""Find the header and the records among the rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from leakgauge.data.tables import limits, numerals
from leakgauge.data.tables.table import RawTable, saved_index, tidy
from leakgauge.errors import InputError, listing, quote

Lines = NDArray[np.int64]

HEAD_ROWS = 100
_TOTAL = (
    r"(?i)((grand |sub-?)?totals?|totale|sum|summe|gesamt|suma|somme|mean|average"
    r"|合计|总计|合計|總計|итого)\s*[:：]?"
)


class LayoutError(InputError):
    """An error for a row that is out of place, such as a second header or a line of totals.

    The message quotes the row, and `discreet` says the same without its cells.
    """

    def __init__(self, fault: str, cells: str, remedy: str) -> None:
        super().__init__(f"{fault} ({cells}). {remedy}")
        self.discreet = f"{fault}. {remedy}"


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """Return the header's position: the first of these non-blank rows that spans the table.

    The rows above it are a title.
    """
    filled = [{at for at, cell in enumerate(row) if cell.strip()} for row in rows]
    lower = len(rows) // 2
    used = set().union(*filled[lower:])
    width = Counter(map(len, rows[lower:])).most_common(1)[0][0]
    for at, (row, cells) in enumerate(zip(rows, filled, strict=True)):
        spans = 2 * len(cells & used) > len(used) or cells >= used - {min(used)}
        # R names every column but the first, which holds its row names.
        unnamed_first = len(cells) == len(row) == width - 1 and at + 1 < len(rows)
        if unnamed_first and _names_numbers(rows[at + 1], rows[max(lower, at + 2) :]):
            continue
        if unnamed_first and len(rows[at + 1]) == width and _is_record(rows[at + 1]):
            return at
        # Names with nothing under them count too: a table may be mostly empty.
        if spans and (len(cells) > 2 or len(row) >= min(width, max(used) + 1)):
            return at
    return 0


def _is_record(row: Sequence[str]) -> bool:
    """Whether a row holds a number other than a year, which could be a column's name."""
    text = pa.array([cell.strip() for cell in row], pa.string())
    return bool((numerals.is_number(text) & ~numerals.matches(text, r"^(19|20)\d\d$")).any())


def _names_numbers(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether `row` is all words, while one of the columns below it is all numbers."""
    text = pa.array([cell.strip() for cell in row], pa.string())
    if (numerals.is_number(text) | numerals.is_missing(text)).any():
        return False
    columns = zip(*(other for other in below if len(other) == len(row)), strict=True)
    return any(numerals.is_number(pc.utf8_trim_whitespace(pa.array(c))).all() for c in columns)


def build(
    name: str,
    header: Sequence[str],
    columns: Sequence[pa.ChunkedArray],
    lines: Lines,
    *,
    title: Sequence[Sequence[str]],
    delimiter: str | None = None,
) -> RawTable:
    """Make a table of the text below the header, less its blank rows and blank unnamed columns."""
    blank = np.arange(len(lines))
    for column in columns:
        if len(blank):
            blank = blank[_is_blank(column.take(blank))]
    if len(blank):
        keep = np.delete(np.arange(len(lines)), blank)
        columns, lines = [column.take(keep) for column in columns], lines[keep]
    kept = [at for at, text in enumerate(header) if tidy(text) or not _is_blank(columns[at]).all()]
    names = [tidy(header[at]) for at in kept]
    cells = pa.table([columns[at] for at in kept], names=names)
    # The first records show which columns are numeric, leaving aside a possible row of units.
    head = [pc.utf8_trim_whitespace(column) for column in cells.slice(0, HEAD_ROWS).columns]
    numeric = [at for at, text in enumerate(head) if _is_numeric(text[1:] or text)]
    _check_header(name, names, head, numeric)
    names[0] = names[0] or f"Unnamed: {kept[0]}"
    if "" in names:
        at = names.index("")
        raise InputError(
            f"{name}: column {kept[at] + 1}, after {quote(names[at - 1])}, has values but no "
            "name. Name it in a header of one row, or delete it."
        )
    table = RawTable(
        name=name,
        columns=names,
        index_columns=saved_index(names) if tidy(header[kept[0]]) else _unnamed_index(names),
        cells=cells,
        lines=lines,
        delimiter=delimiter,
        title=[[tidy(cell) for cell in row if cell.strip()] for row in title],
    )
    for column_name, column in zip(names, cells.columns, strict=True):
        if pc.max(pc.binary_length(column)).as_py() > limits.MAX_CELL_LENGTH:
            longest = pc.max(pc.utf8_length(column)).as_py()
            unit = f"characters in a cell, in column {quote(column_name)}"
            limits.check(name, longest, limits.MAX_CELL_LENGTH, unit)
    _check_further_headers(table, head, numeric)
    _check_foot(table, numeric)
    return table


def _unnamed_index(names: Sequence[str]) -> tuple[str, ...]:
    return (names[0], *saved_index(names[1:]))


def _is_blank(text: pa.ChunkedArray) -> numerals.Mask:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(text), ""))


def _is_numeric(text: pa.ChunkedArray) -> bool:
    """Nearly all numbers, so that a typo or a total does not hide what the column is."""
    numbers = numerals.is_number(text).sum()
    return bool(numbers and numbers >= 0.9 * (~numerals.is_missing(text)).sum())


def _check_header(
    file: str, names: list[str], head: list[pa.ChunkedArray], numeric: list[int]
) -> None:
    if numeric:
        above = pa.array([names[at] for at in numeric])
        numbers = numerals.is_number(above)
        like_data = bool(numbers.any() and (numbers | numerals.is_missing(above)).all())
        # Columns may be named 0, 1, 2 by pandas, or after years or wavelengths.
        with suppress(ValueError):
            run = [float(text) for text in pc.filter(above, numbers).to_pylist()]
            rising = len(run) > 3 and all(a < b for a, b in pairwise(run))
            numbered = len(names) > 1 and names == list(map(str, range(len(names))))
            if rising or numbered or (len(run) > 1 and run == list(range(len(run)))):
                like_data = False
    else:
        # With text alone, the sign is that the names recur among their own values.
        recurs = sum(
            name != "" and name in text.to_pylist() for name, text in zip(names, head, strict=True)
        )
        like_data = 2 * recurs > len(names)
    if like_data:
        raise LayoutError(
            f"{file}: the header seems to be missing, since the first row looks like data",
            listing(names, most=3),
            "Add a first row that names the columns.",
        )


def _check_further_headers(
    table: RawTable, head: list[pa.ChunkedArray], numeric: list[int]
) -> None:
    row = [text[0].as_py() for text in head]
    first = pa.array([row[at] for at in numeric], pa.string())
    words = not numerals.is_missing(first).all() and not numerals.is_number(first).any()
    words = words and not numerals.matches(first, numerals.GENERALISED).any()
    if len(table) > 2 and len(first) > 1 and (words or not "".join(row).strip("-–=")):
        raise LayoutError(
            f"{table.place(0)} looks like units or a second header row",
            listing(filter(None, row), most=3),
            "Keep one row of names.",
        )
    # Files that were joined end to end repeat their header.
    rows = np.arange(len(table))
    for name, column in zip(table.columns, table.cells.columns, strict=True):
        if len(rows) and name not in table.index_columns:
            text = pc.utf8_trim(column.take(rows), " \ufeff")
            rows = rows[np.asarray(pc.equal(text, name))]
    if len(rows) and not numerals.is_number(pa.array(table.columns)).any():
        raise InputError(f"{table.place(rows[0])} repeats the header. Delete it.")


def _check_foot(table: RawTable, numeric: list[int]) -> None:
    """Refuse a last row of totals or notes. Dropping it on a guess could drop a record."""
    columns = table.cells.columns
    last = {at: text for at, column in enumerate(columns) if (text := column[-1].as_py().strip())}
    at, text = next(iter(last.items()))
    words = not numerals.is_number(pa.array([text]))[0]
    once = words and len(table) > 2 and not numerals.among(columns[at][:-1], [text]).any()
    alone = once and len(last) == 1 and len(columns) > 2
    if alone:
        # A name with nothing beside it is a record if other records are as empty.
        others = [_is_blank(column[:-1]) for i, column in enumerate(columns) if i != at]
        alone = not np.logical_and.reduce(others).any()
    labelled = (
        once and re.fullmatch(_TOTAL, text) and (len(last) < len(columns) or text[0].isupper())
    )
    summed = sum(_ends_with_sum(columns[i]) for i in numeric if i in last)
    if alone or labelled or summed > 1 or (summed and (once or len(last) < len(columns))):
        raise LayoutError(
            f"{table.place(-1)} looks like totals or a note, not a record",
            f"{quote(text)} in column {quote(table.columns[at])}",
            "Delete it, or move it up if it is a record.",
        )


def _ends_with_sum(column: pa.ChunkedArray) -> bool:
    def values(text: pa.ChunkedArray) -> NDArray[np.float64]:
        text = pc.utf8_trim_whitespace(text)
        text = pc.filter(text, numerals.is_number(text))
        if not (marks := numerals.marks_that_fit(text)):
            return np.zeros(0)
        return np.asarray(numerals.plain(text, marks[0]).cast(pa.float64()))

    # A sum is the largest in its column, which the last few rows nearly always disprove.
    tail = values(column[-HEAD_ROWS:])
    if len(tail) < 9 or not 0 < 2 * tail[:-1].max() < tail[-1] < np.inf:
        return False
    whole = values(column)
    if np.count_nonzero(whole) < 9 or (whole < 0).any():
        return False
    return bool(np.isclose(whole[:-1].sum(), whole[-1], rtol=1e-6))

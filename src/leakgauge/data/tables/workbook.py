"""Read a sheet of an Excel or OpenDocument workbook."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO
from xml.parsers import expat

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from leakgauge.data.tables import layout, limits
from leakgauge.data.tables.table import RawTable
from leakgauge.errors import InputError, first_line, listing, quote, suggestion

_SHARED_STRINGS = "xl/sharedStrings.xml"
_SHEET_CELLS = "cells from A1 to the last filled row and column of a sheet"


def read_workbook(path: Path, name: str, *, sheet: str | None) -> RawTable:
    """Read one sheet. Its cells become text, so that they are typed like those of a CSV file."""
    try:
        if zipfile.is_zipfile(path):
            _check_size(path, name)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        chosen = _choose(book, name, sheet)
        rows = chosen.to_python(skip_empty_area=False)
        others = {
            other.name: other.visible != SheetVisibleEnum.Visible
            for other in book.sheets_metadata
            if other.name != chosen.name and book.get_sheet_by_name(other.name).height
        }
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        expat.ExpatError,
    ) as error:
        raise InputError(
            f"{name} cannot be read as a workbook ({first_line(error)}). "
            "Save it again without a password, as .xlsx or CSV."
        ) from error
    texts = ((line, [_text(cell) for cell in row]) for line, row in enumerate(rows, 1))
    head = list(islice((item for item in texts if "".join(item[1]).strip()), layout.HEAD_ROWS))
    if not head:
        raise InputError(f"{name} is empty. Check that it was saved in full, and check --sheet.")
    header_at = layout.find_header([row for _, row in head])
    line, header = head[header_at]
    limits.check(name, len(header), limits.MAX_COLUMNS, "columns")
    body = [[row[at] for row in rows[line:]] for at in range(len(header))]
    columns = [pa.chunked_array([list(map(_text, column))], pa.string()) for column in body]
    title = [row for _, row in head[:header_at]]
    table = layout.build(name, header, columns, np.arange(line, len(rows)) + 1, title=title)

    # `build` drops exactly the columns that hold nothing, header included.
    kept = (c for text, c in zip(header, body, strict=True) if text.strip() or _filled(c))
    cells, numbers = table.cells, {}
    for at, (column_name, column) in enumerate(zip(table.columns, kept, strict=True)):
        stored = {cell for cell in column if type(cell) in (int, float)}
        numbers[column_name] = pa.array(map(_text, stored), pa.string())
        if (filled := _filled(column)) and all(isinstance(c, datetime.date) for c in filled):
            dates = pa.array([text.strip() or None for text in cells.column(at).to_pylist()])
            cells = cells.set_column(at, column_name, dates.cast(pa.timestamp("us")))
    return replace(table, cells=cells, stored_numbers=numbers, other_sheets=others)


def _filled(column: Sequence[object]) -> list[object]:
    return [cell for cell in column if not isinstance(cell, str) or cell.strip()]


def _text(cell: object) -> str:
    # A workbook holds every number as a float.
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))
    return str(cell)


def _choose(book: CalamineWorkbook, name: str, sheet: str | None) -> CalamineSheet:
    if sheet is not None:
        if sheet not in book.sheet_names:
            raise InputError(
                f"{name} has no sheet {quote(sheet)} for --sheet. "
                + suggestion(sheet, book.sheet_names)
            )
        return book.get_sheet_by_name(sheet)
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    filled = [found for found in map(book.get_sheet_by_name, visible) if found.height]
    if len(filled) > 1:
        raise InputError(
            f"{name} has several sheets ({listing(found.name for found in filled)}). "
            "Choose one with --sheet."
        )
    if not filled:
        raise InputError(f"{name} is empty. Check that it was saved in full.")
    return filled[0]


def _check_size(path: Path, name: str) -> None:
    """Measure the sheets first, since the reader aborts the process when it runs out of memory."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.check(name, unpacked, limits.MAX_BYTES, "bytes when unpacked")
        members = archive.namelist()
        if "content.xml" in members:
            with archive.open("content.xml") as file:
                _check_ods_sheets(file, name)
        lengths: list[int] = []
        if _SHARED_STRINGS in members:
            with archive.open(_SHARED_STRINGS) as file:
                for block in _blocks(file, b"</si>"):
                    lengths += map(len, re.split(rb"</si>|<si/>", block)[:-1])
                    limits.check(name, len(lengths), limits.MAX_SHEET_CELLS, "different texts")
        for member in members:
            if member.startswith("xl/worksheets/"):
                with archive.open(member) as file:
                    _check_xlsx_sheet(file, name, np.array([*lengths, 0]))


def _check_xlsx_sheet(file: IO[bytes], name: str, shared_lengths: NDArray[np.int64]) -> None:
    height = width = rows = values = text_bytes = 0
    for block in _blocks(file, b"</c>"):
        # One stray cell in a far corner makes the reader allocate the whole rectangle.
        found = re.findall(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*><[vif]', block)
        height = max([height, *(int(row) for _, row in found)])
        width = max([width, *map(_column_number, {letters for letters, _ in found})])
        rows, values = rows + block.count(b"<row"), values + block.count(b"</c>")
        # A text is stored once, and copied into every cell that has it.
        shared = np.array(re.findall(rb't="s"[^>]*><v>(\d{1,9})<', block), np.int64)
        text_bytes += int(shared_lengths.take(shared, mode="clip").sum())
        limits.check(name, rows - 1, limits.MAX_ROWS, "rows")
        limits.check(name, max(height * width, values), limits.MAX_SHEET_CELLS, _SHEET_CELLS)
        limits.check(name, text_bytes, limits.MAX_BYTES, "bytes when unpacked")


def _check_ods_sheets(file: IO[bytes], name: str) -> None:
    """Check the size of OpenDocument sheets, where a row or cell can stand for many equal ones."""
    row = column = height = width = text_bytes = 0
    row_repeats = cell_repeats = 1

    def repeats(attributes: dict[str, str], what: str) -> int:
        count = attributes.get(f"table:number-{what}-repeated", "1")
        return int(count[:18]) if count.isdecimal() else 1

    def on_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, height, width, row_repeats, cell_repeats
        if tag == "table:table":
            row = height = width = 0
        elif tag == "table:table-row":
            row_repeats = repeats(attributes, "rows")
            row, column = row + row_repeats, 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            cell_repeats = repeats(attributes, "columns")
            column += cell_repeats
            if "office:value-type" in attributes:
                height, width = row, max(width, column)
                limits.check(name, height - 1, limits.MAX_ROWS, "rows")
                limits.check(name, height * width, limits.MAX_SHEET_CELLS, _SHEET_CELLS)

    def on_text(text: str) -> None:
        nonlocal text_bytes
        text_bytes += len(text.strip()) * row_repeats * cell_repeats
        limits.check(name, text_bytes, limits.MAX_BYTES, "bytes when unpacked")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.CharacterDataHandler = on_element, on_text
    parser.ParseFile(file)


def _blocks(file: IO[bytes], end: bytes) -> Iterator[bytes]:
    """Read a file in blocks that each stop after an `end`, so that no element is cut in two."""
    rest = b""
    while block := file.read(1 << 22):
        whole, found, rest = (rest + block).rpartition(end)
        if not found:
            whole, rest = rest, b""
        yield whole + found
    yield rest


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number

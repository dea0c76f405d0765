"""Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from leakgauge.core.errors import InputError, first_line, listing, quote, suggestion
from leakgauge.data.tables import layout, limits
from leakgauge.data.tables.table import Table


def read_workbook(path: Path, name: str, *, sheet: str | None) -> Table:
    """Read one sheet. Its cells become text, so that they are typed like those of a CSV file."""
    try:
        if zipfile.is_zipfile(path):
            _check_size(path, name)
        with path.open("rb") as file:
            chosen = _choose(CalamineWorkbook.from_filelike(file), name, sheet)
        rows = chosen.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{name} cannot be read as a workbook ({first_line(error)}). "
            "Save it again without a password, as .xlsx or CSV."
        ) from error
    texts = ((line, [_text(cell) for cell in row]) for line, row in enumerate(rows, 1))
    head = list(islice((item for item in texts if "".join(item[1]).strip()), layout.HEAD_ROWS))
    if not head:
        raise InputError(f"{name} is empty. Check that it was saved in full, and check --sheet.")
    line, header = head[layout.find_header([row for _, row in head])]
    limits.check(name, len(header), limits.MAX_COLUMNS, "columns")
    body = [[row[at] for row in rows[line:]] for at in range(len(header))]
    columns = [pa.chunked_array([list(map(_text, column))], pa.string()) for column in body]
    table = layout.build(name, header, columns, np.arange(line, len(rows)) + 1)

    # `build` drops exactly the columns that hold nothing, header included.
    kept = (c for text, c in zip(header, body, strict=True) if text.strip() or _filled(c))
    cells, numbers = table.cells, {}
    for at, (column_name, column) in enumerate(zip(table.columns, kept, strict=True)):
        stored = {cell for cell in column if type(cell) in (int, float)}
        numbers[column_name] = pa.array(map(_text, stored), pa.string())
        if (filled := _filled(column)) and all(isinstance(c, datetime.date) for c in filled):
            dates = pa.array([text.strip() or None for text in cells.column(at).to_pylist()])
            cells = cells.set_column(at, column_name, dates.cast(pa.timestamp("us")))
    return replace(table, cells=cells, stored_numbers=numbers)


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
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.check(name, unpacked, limits.MAX_BYTES, "bytes when unpacked")
        # One stray cell in a far corner makes the reader allocate the whole rectangle and abort.
        for member in archive.namelist():
            if not member.startswith("xl/worksheets/"):
                continue
            height = width = 0
            with archive.open(member) as file:
                while block := file.read(1 << 24):
                    found = re.findall(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*><[vif]', block)
                    height = max([height, *(int(row) for _, row in found)])
                    width = max([width, *map(_column_number, {letters for letters, _ in found})])
            unit = "cells from A1 to the last filled row and column of a sheet"
            limits.check(name, height * width, limits.MAX_SHEET_CELLS, unit)


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number

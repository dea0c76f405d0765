"""Read CSV, TSV and other delimited text, and detect its separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leakgauge.data.tables import layout, limits, numerals
from leakgauge.data.tables.table import RawTable
from leakgauge.errors import InputError, first_line, quote


def read_delimited(data: bytes, name: str, *, spaces: bool) -> RawTable:
    """Read delimited text in UTF-8. With `spaces`, a space separates if nothing else does."""
    if hint := re.match(rb'"?sep=([,;\t| :^~])"?[,;\t]*(?=[\r\n])', data, re.IGNORECASE):
        delimiter, data = hint[1].decode(), data[hint.end() :]
    else:
        delimiter = _sniff(data, spaces=spaces)
    if delimiter != " " and (b' "' in data or b'" ' in data):
        # Parsers see a quote only at the very start of a field, but people write: 1, "a, b"
        inside = rf"[^{re.escape(delimiter)}\r\n]"
        padded = rf'(?<!{inside}) *("[^"]*(?:""[^"]*)*") *(?!{inside})'
        data = re.sub(padded.encode(), rb"\1", data)

    filled = (item for item in _records(data, name, delimiter) if "".join(item[1]).strip())
    head = list(islice(filled, layout.HEAD_ROWS))
    if not head:
        raise InputError(f"{name} is empty. Check that it was saved in full.")
    limits.check(name, max(len(row) for _, row in head), limits.MAX_COLUMNS, "columns")
    at = layout.find_header([row for _, row in head])
    header_line, header = head[at]
    widths = Counter(len(row) for _, row in head[at + 1 :])
    # Rows may end with a separator that the header lacks, or the other way round.
    width = len(header) if len(header) in widths or not widths else widths.most_common(1)[0][0]
    if "".join(header[width:]).strip():
        width = len(header)
    cells, lines = _parse(data, name, delimiter, width=width, after=header_line)
    if len(header) == width - 1 and _starts_with_row_names(name, header, cells):
        header = ["", *header]
    header = (header + [""] * width)[:width]
    title = [row for _, row in head[:at]]
    return layout.build(name, header, cells.columns, lines, title=title, delimiter=delimiter)


def _starts_with_row_names(name: str, header: list[str], cells: pa.Table) -> bool:
    """Whether the field that the header lacks is the first, as R's write.table leaves it."""
    first, second, last = (pc.utf8_trim_whitespace(cells.column(at)) for at in (0, 1, -1))
    if pc.all(pc.equal(last, "")).as_py() is not False or not header[-1].strip():
        return False

    def distinct(column: pa.ChunkedArray) -> bool:
        filled = pc.filter(column, pc.not_equal(column, ""))
        return len(filled.unique()) == len(filled)

    if not distinct(first) or numerals.matches(first, r"^-?\d*[.,]\d{2,}$").all():
        return False
    if re.search(r"(?i)(^|[\W_])id$", header[0].strip()) and not distinct(second):
        raise InputError(
            f"{name} has one name fewer than columns. If the first column holds row names, start "
            f"the header with a separator. If it is {quote(header[0])}, name the last column."
        )
    return True


def _sniff(data: bytes, *, spaces: bool) -> str:
    text = re.sub(r'"[^"]*"', '"x"', data[:1_000_000].decode(errors="ignore"))
    lines = [line[:1000] for line in text.splitlines() if line.strip()][:40]
    # Separators that only a title or a few cells hold are not candidates.
    found = [mark for mark in ",;\t|" if 2 * sum(mark in line for line in lines) >= len(lines)]
    if len(found) > 1:
        # Importing it takes half a second, and most files leave no doubt.
        import clevercsv

        dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=found)
        if dialect is not None and dialect.delimiter in found:
            return str(dialect.delimiter)
    if found:
        return found[-1]
    # R's write.table puts spaces between quoted names, whatever the file is called.
    spaces = spaces or any(re.fullmatch(r'"x"( "x")+', line) for line in lines[:1])
    return " " if spaces and all(" " in line for line in lines) else ","


def _records(data: bytes, name: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line on which it starts."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    reader = csv.reader(text, delimiter=delimiter, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        raise InputError(
            f"{name}, line {line}: a quote is not closed properly, or a cell is past the limit "
            f"of {limits.MAX_CELL_LENGTH:,} characters. Correct the cell; write a quote inside "
            'a quoted cell as "".'
        ) from error


def _parse(
    data: bytes, name: str, delimiter: str, *, width: int, after: int
) -> tuple[pa.Table, layout.Lines]:
    """The cells below line `after`, as text, and the line of each record."""
    starts = None
    if b'"' in data:
        # Arrow lets an unclosed quote swallow the rows below it, and counts records, not lines.
        starts = np.fromiter((line for line, _ in _records(data, name, delimiter)), np.int64)
    skipped: list[int] = []
    ragged: list[tuple[int, int]] = []

    def on_other_width(row: pyarrow.csv.InvalidRow) -> str:
        line = row.number if starts is None else int(starts[row.number - 1])
        if line > after and row.text.replace(delimiter, "").replace('"', "").strip():
            ragged.append((line, row.actual_columns))
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    names = [str(position) for position in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            # Arrow numbers its rows only when it reads on one thread.
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=limits.MAX_LINE_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=starts is not None,
                ignore_empty_lines=False,
                invalid_row_handler=on_other_width,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(
                f"{name} cannot be split into rows ({first_line(error)}). Save it again as CSV."
            ) from error
        line, count = ragged[0]
        raise InputError(
            f"{name}, line {line} has {count} cell{'s' * (count != 1)} where the table has "
            f"{width}. Complete the row, quote cells that hold {quote(delimiter)}, "
            "or delete the line if it is a note."
        ) from error
    if starts is None:
        starts = np.arange(1, len(cells) + len(skipped) + 1)
    lines = np.delete(starts, skipped)
    first = int(np.searchsorted(lines, after, side="right"))
    return cells.slice(first), lines[first:]

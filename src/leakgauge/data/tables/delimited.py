"""CSV, TSV and other delimited text, plain or gzipped."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from leakgauge.core.errors import InputError, first_line, quote
from leakgauge.data.tables import layout, limits
from leakgauge.data.tables.table import Table


def read_delimited(path: Path, name: str, *, encoding: str | None, spaces: bool) -> Table:
    """Read delimited text. With `spaces`, a space separates if nothing else does."""
    data = _utf8(path, name, encoding or "utf-8")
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
    header = (header + [""] * width)[:width]
    return layout.build(name, header, cells.columns, lines, delimiter=delimiter)


def _utf8(path: Path, name: str, encoding: str) -> bytes:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            # Seeking measures a gzip stream without keeping it.
            file.seek(limits.MAX_BYTES)
            size = limits.MAX_BYTES + len(file.read(1))
            limits.check(name, size, limits.MAX_BYTES, "bytes when unpacked")
            file.seek(0)
            data: bytes = file.read()
        data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{name} is not a complete gzip file ({first_line(error)}). Copy or save it again."
        ) from error
    except LookupError as error:
        raise InputError(
            f"--encoding {quote(encoding)} is not a known text encoding. "
            "Use one such as cp1252, gb18030 or utf-16."
        ) from error
    except UnicodeError as error:
        raise _not_text(name, data, getattr(error, "start", 0), encoding) from error
    if (nul := data.find(b"\0")) >= 0:
        raise _not_text(name, data, nul, encoding, "holds a NUL character, so is not")
    breaks = max(data.count(b"\n"), data.count(b"\r"))
    limits.check(name, breaks - 1, limits.MAX_ROWS, "rows")
    limits.check(name, len(data) // (breaks + 1), limits.MAX_LINE_BYTES, "bytes in a line")
    return data


def _not_text(name: str, data: bytes, at: int, encoding: str, fault: str = "is not") -> InputError:
    line = data.count(b"\n", 0, at) + 1
    return InputError(
        f"{name}, line {line} {fault} {encoding} text. Save the file as CSV in UTF-8, "
        "or name its encoding with --encoding (such as cp1252, gb18030 or utf-16)."
    )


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

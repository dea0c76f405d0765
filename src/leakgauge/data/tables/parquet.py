"""Read Parquet files, and folders of their parts, which name and type their own columns."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from leakgauge.data.tables import limits
from leakgauge.data.tables.table import RawTable, saved_index, tidy
from leakgauge.errors import InputError, first_line, listing, quote

SUFFIXES = (".parquet", ".pq")
# The names that pandas and Dask give to an index without one.
_UNNAMED_INDEX = ("__index_level_0__", "__null_dask_index__")


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files under a folder, less the hidden ones and those such as Spark's _SUCCESS."""
    for path in folder.rglob("*") if folder.is_dir() else ():
        hidden = any(step.startswith((".", "_")) for step in path.relative_to(folder).parts)
        if not hidden and path.is_file():
            yield path


def parts_in(folder: Path) -> list[Path]:
    """List the Parquet files under a folder, part.2 before part.10. Any other path has none."""

    def order(part: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.as_posix())

    return sorted((path for path in files_in(folder) if path.suffix.lower() in SUFFIXES), key=order)


def read_parquet(path: Path, name: str) -> RawTable:
    """Read a file or a folder. An index that pandas saved becomes a column, as it does in CSV."""
    if any((path / log).is_dir() for log in ("_delta_log", ".hoodie")) or any(
        path.glob("metadata/*.metadata.json")
    ):
        raise InputError(
            f"{name} is a Delta, Hudi or Iceberg table, whose parts include deleted rows. "
            "Export its current rows as plain Parquet."
        )
    parts = parts_in(path) or [path]
    try:
        _check_size(parts, name)
        cells = _joined(path, parts, name) if path.is_dir() else _read_part(path)
        cells.validate(full=True)
        pandas: dict[str, Any] = cells.schema.pandas_metadata or {}
        index = [field for field in pandas.get("index_columns", ()) if isinstance(field, str)]
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{name} cannot be read as Parquet ({first_line(error)}). Copy or save it again."
        ) from error
    if pandas:
        # The rest of pandas' notes restore dtypes such as Int64, one column at a time.
        notes: dict[str, Any] = pandas | {"index_columns": [], "column_indexes": []}
        cells = cells.replace_schema_metadata({"pandas": json.dumps(notes)})
    names = {field: tidy(field) for field in cells.column_names}
    for field in _UNNAMED_INDEX:
        if field in names and "Unnamed: 0" not in names.values():
            names[field] = "Unnamed: 0"
    columns = [names[field] for field in cells.column_names]
    indexes = {*saved_index(columns), *(names[field] for field in index if field in names)}
    return RawTable(
        name=name,
        columns=columns,
        index_columns=tuple(column for column in columns if column in indexes),
        cells=cells,
        lines=np.arange(1, len(cells) + 1),
        typed=True,
    )


def _read_part(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read()


def _joined(folder: Path, parts: Sequence[Path], name: str) -> pa.Table:
    """All the parts' rows, with a column for each key in folder names such as `site=north`."""
    tables, keys = [], set()
    for part in parts:
        table = _read_part(part)
        for step in part.relative_to(folder).parts[:-1]:
            key, is_partition, value = map(unquote, step.partition("="))
            if is_partition and key not in table.column_names:
                cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, "string")
                table = table.append_column(key, pa.repeat(cell, len(table)))
                keys.add(key)
        tables.append(table)
        # pandas saves an index only in the parts where it is not a plain range.
        if odd := ({*table.column_names} ^ {*tables[0].column_names}) - {*_UNNAMED_INDEX}:
            raise InputError(
                f"{name}: only one of the parts {quote(parts[0].name)} and {quote(part.name)} has "
                f"{listing(sorted(odd))}. Give a folder that holds one table."
            )
    cells = pa.concat_tables(tables, promote_options="permissive")
    for key in keys:
        with suppress(pa.ArrowInvalid):
            numbers = cells[key].cast(pa.int64())
            if numbers.cast(pa.string()).equals(cells[key]):
                cells = cells.set_column(cells.column_names.index(key), key, numbers)
    return cells


def _check_size(parts: Sequence[Path], name: str) -> None:
    rows = cells = unpacked = 0
    for part in parts:
        metadata = pq.read_metadata(part)
        limits.check(name, metadata.num_columns, limits.MAX_COLUMNS, "columns")
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            rows += group.num_rows
            cells += sum(group.column(at).num_values for at in range(group.num_columns))
            unpacked += group.total_byte_size
        limits.check(name, rows, limits.MAX_ROWS, "rows")
        limits.check(name, cells, limits.MAX_CELLS, "cells")
        limits.check(name, unpacked, limits.MAX_BYTES, "bytes when unpacked")
    # A text that repeats is stored once, so the metadata does not say how much room it takes.
    text_bytes = 0
    for part in parts:
        texts = [
            column.path
            for column in pq.read_metadata(part).schema
            if column.physical_type == "BYTE_ARRAY"
        ]
        with pq.ParquetFile(part, read_dictionary=texts) as file:
            for at in range(file.num_row_groups if texts else 0):
                for column in file.read_row_group(at, columns=texts).columns:
                    text_bytes += sum(map(_text_bytes, column.chunks))
                limits.check(name, text_bytes, limits.MAX_BYTES, "bytes when unpacked")


def _text_bytes(values: pa.Array) -> int:
    """The size of the texts in a dictionary array, or in lists and records of them, once copied."""
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    if pa.types.is_nested(values.type):
        return _text_bytes(values.values)
    if not pa.types.is_dictionary(values.type):
        return 0
    return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)

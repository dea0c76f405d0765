"""Parquet files, which name and type their own columns."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from leakgauge.core.errors import InputError, first_line
from leakgauge.data.tables import limits
from leakgauge.data.tables.table import Table, saved_index, tidy


def read_parquet(path: Path, name: str) -> Table:
    """Read a Parquet file. An index that pandas saved becomes a column, as it does in CSV."""
    try:
        with pq.ParquetFile(path) as file:
            _check_size(file.metadata, name)
            cells = file.read()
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
    if "__index_level_0__" in names and "Unnamed: 0" not in names:
        names["__index_level_0__"] = "Unnamed: 0"
    columns = [names[field] for field in cells.column_names]
    indexes = {*saved_index(columns), *(names[field] for field in index if field in names)}
    return Table(
        name=name,
        columns=columns,
        index_columns=tuple(column for column in columns if column in indexes),
        cells=cells,
        lines=np.arange(1, len(cells) + 1),
        typed=True,
    )


def _check_size(metadata: pq.FileMetaData, name: str) -> None:
    rows, columns = metadata.num_rows, metadata.num_columns
    unpacked = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
    limits.check(name, rows, limits.MAX_ROWS, "rows")
    limits.check(name, columns, limits.MAX_COLUMNS, "columns")
    limits.check(name, rows * columns, limits.MAX_PARQUET_CELLS, "cells")
    limits.check(name, unpacked, limits.MAX_BYTES, "bytes when unpacked")

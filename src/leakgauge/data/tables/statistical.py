"""Read Stata, SPSS and SAS files, through pyreadstat."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.data.tables import limits
from leakgauge.data.tables.table import RawTable, ValueCodes, tidy
from leakgauge.data.tables.textfile import Encoding, infer_encoding
from leakgauge.errors import InputError, first_line

FORMATS = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_BYTES = "iso-8859-1"  # gives each byte a character of its own


def read_statistical(path: Path, name: str, *, encoding: str | None) -> RawTable:
    """Read a file, with value labels in place of their codes. The table keeps the codes too."""
    import pyreadstat

    program, function = FORMATS[path.suffix.lower()]
    read = getattr(pyreadstat, function)
    try:
        _, described = read(str(path), metadataonly=True, encoding=encoding or _BYTES)
        columns = max(described.number_columns, 1)
        width = max(sum(described.variable_storage_width.values()), 8 * columns)
        limits.check(name, columns, limits.MAX_COLUMNS, "columns")
        _check_size(name, described.number_rows or 0, width)
        # Not every file states its number of rows.
        most = min(limits.MAX_ROWS, limits.MAX_BYTES // width)
        read = partial(read, str(path), row_limit=most + 1, dates_as_pandas_datetime=True)
        found = Encoding(encoding) if encoding else None
        if found is None and program == "Stata" and _predates_unicode(path):
            found = infer_encoding(_text_in(*read(encoding=_BYTES)), name)
        frame, described = read(encoding=found and found.name)
        _check_size(name, len(frame), width)
        stored = [_to_arrow(column) for _, column in frame.items()]
    except InputError:
        raise
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        pa.ArrowException,
        ValueError,
        OverflowError,
    ) as error:
        raise InputError(
            f"{name} cannot be read as a {program} file ({first_line(error)}). Save it again, or "
            "name the encoding of its text with --encoding."
        ) from error
    declared = described.file_encoding
    names = [tidy(column) for column in frame.columns]
    cells, codes = [], {}
    for column, values in zip(frame.columns, stored, strict=True):
        labelled, complete = _with_labels(values, described.variable_value_labels.get(column, {}))
        cells.append(values if labelled is None else labelled)
        if labelled is not None:
            codes[tidy(column)] = ValueCodes(values, complete)
    return RawTable(
        name=name,
        columns=names,
        cells=pa.table(cells, names),
        lines=np.arange(1, len(frame) + 1),
        typed=True,
        value_codes=codes,
        variable_labels={
            tidy(column): tidy(label)
            for column, label in described.column_names_to_labels.items()
            if label
        },
        encoding=found or (Encoding(declared.lower()) if declared else None),
    )


def _predates_unicode(path: Path) -> bool:
    """Return whether a Stata file is older than format 118, and so in an unstated code page."""
    with path.open("rb") as file:
        release = re.search(rb"<release>(\d+)<", file.read(40))
    return release is None or int(release[1]) < 118


def _text_in(frame: pd.DataFrame, described: Any) -> bytes:
    """The bytes of all names, labels and texts of a file that was read byte for byte."""
    texts = [*described.column_names, *described.column_labels]
    texts += (label for labels in described.value_labels.values() for label in labels.values())
    texts += (value for _, c in frame.items() if c.dtype.kind == "O" for value in c.unique())
    return "\n".join(text for text in texts if isinstance(text, str)).encode(_BYTES)


def _check_size(name: str, rows: int, width: int) -> None:
    limits.check(name, rows, limits.MAX_ROWS, "rows")
    limits.check(name, rows * width, limits.MAX_BYTES, "bytes when unpacked")


def _to_arrow(column: "pd.Series[Any]") -> pa.Array:
    """Convert a column, undoing the storage of integers as floats and of missing text as ""."""
    values = pa.array(column, from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_floating(values.type):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        return pc.if_else(pc.equal(values, ""), None, values)
    return values


def _with_labels(values: pa.Array, labels: Mapping[Any, str]) -> tuple[pa.Array | None, bool]:
    """Each value's label or else its own text, and whether all have one. None if none has."""
    if not labels or pa.types.is_null(values.type):
        return None, False
    encoded = values.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    if not any(value in labels for value in distinct):
        return None, False
    texts = pa.array([labels.get(value, str(value)) for value in distinct], pa.string())
    return texts.take(encoded.indices), all(value in labels for value in distinct)

"""Read a table from a path, with the reader that its extension calls for."""

from dataclasses import replace
from pathlib import Path

from leakgauge.data.tables import limits, parquet, statistical, textfile
from leakgauge.data.tables.delimited import read_delimited
from leakgauge.data.tables.jsonlines import read_json_lines
from leakgauge.data.tables.table import RawTable, ReadOptions
from leakgauge.data.tables.workbook import read_workbook
from leakgauge.errors import InputError, first_line, quote

_DEFAULTS = ReadOptions()
_DELIMITED = ("", ".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".test")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson", ".json")


def read_table(path: Path, options: ReadOptions = _DEFAULTS) -> RawTable:
    """Read a file and find its header. `to_frames` then types the columns that are needed."""
    name = path.name if path.name.isprintable() else quote(path.name)
    suffix = path.suffix.lower()
    try:
        if parquet.parts_in(path):
            _check_only_parts(path, name)
            return parquet.read_parquet(path, name)
        if not path.is_file():
            fault = (
                "is not a file or a folder of .parquet files" if path.exists() else "does not exist"
            )
            raise InputError(f"{quote(path, width=300)} {fault}. Give the path of a table.")
        if not (size := path.stat().st_size):
            raise InputError(f"{name} is empty. Check that it was saved in full.")
        limits.check(name, size, limits.MAX_BYTES, "bytes")
        if suffix in parquet.SUFFIXES:
            return parquet.read_parquet(path, name)
        if suffix in _WORKBOOKS:
            return read_workbook(path, name, sheet=options.sheet)
        if suffix in statistical.FORMATS:
            return statistical.read_statistical(path, name, encoding=options.encoding)
        if (suffix := textfile.content_suffix(path)) in (*_DELIMITED, *JSON_LINES):
            return _read_text_table(path, name, suffix, options.encoding)
    except OSError as error:
        raise InputError(
            f"{name} cannot be read ({first_line(error)}). Check the file and its permissions."
        ) from error
    raise InputError(
        f"{name} is not in a format that can be read as a table. "
        "Save it as .csv, .tsv, .jsonl, .parquet, .xlsx, .dta, .sav or .sas7bdat."
    )


def _check_only_parts(folder: Path, name: str) -> None:
    """Refuse a folder of Parquet parts that holds other tables too, which would go unread."""
    tables = {".csv", ".tsv", ".jsonl", ".ndjson", *_WORKBOOKS, *statistical.FORMATS}
    for file in parquet.files_in(folder):
        if file.suffix.lower() not in parquet.SUFFIXES and tables & {*file.suffixes}:
            raise InputError(
                f"{name} holds {quote(file.name)} beside its Parquet parts. Give one file, or a "
                "folder that holds one table."
            )


def _read_text_table(path: Path, name: str, suffix: str, named: str | None) -> RawTable:
    # A list in a .json file is often one long line.
    longest = limits.MAX_JSON_LIST_LENGTH if suffix == ".json" else limits.MAX_LINE_BYTES
    text, encoding = textfile.read_text(
        path, name, named, max_bytes=limits.MAX_BYTES, max_line_bytes=longest
    )
    if suffix in JSON_LINES:
        return replace(read_json_lines(text, name), encoding=encoding)
    data = text.encode()
    del text
    return replace(read_delimited(data, name, spaces=suffix != ".csv"), encoding=encoding)

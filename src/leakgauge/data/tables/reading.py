"""From a path to a table, by the file's extension."""

from pathlib import Path

from leakgauge.core.errors import InputError, first_line, quote
from leakgauge.data.tables import limits
from leakgauge.data.tables.delimited import read_delimited
from leakgauge.data.tables.parquet import read_parquet
from leakgauge.data.tables.table import ReadOptions, Table
from leakgauge.data.tables.workbook import read_workbook

_DEFAULTS = ReadOptions()


def read_table(path: Path, options: ReadOptions = _DEFAULTS) -> Table:
    """Read a file and find its header. `to_frames` then types the columns that are needed."""
    name = path.name if path.name.isprintable() else quote(path.name)
    suffix = path.suffix.lower()
    try:
        if not path.is_file():
            fault = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{quote(path, width=300)} {fault}. Give the path of a table.")
        if not (size := path.stat().st_size):
            raise InputError(f"{name} is empty. Check that it was saved in full.")
        limits.check(name, size, limits.MAX_BYTES, "bytes")
        if suffix in (".parquet", ".pq"):
            return read_parquet(path, name)
        if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            return read_workbook(path, name, sheet=options.sheet)
        if suffix == ".gz":
            suffix = Path(path.stem).suffix.lower()
        if suffix in ("", ".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".test"):
            return read_delimited(path, name, encoding=options.encoding, spaces=suffix != ".csv")
    except OSError as error:
        raise InputError(
            f"{name} cannot be read ({first_line(error)}). Check the file and its permissions."
        ) from error
    raise InputError(
        f"{name} is not in a format that can be read as a table. "
        "Save it as .csv, .tsv, .csv.gz, .parquet or .xlsx."
    )

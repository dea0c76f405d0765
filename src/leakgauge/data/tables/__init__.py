"""Read tables from CSV, JSON, Parquet, workbooks and the files of statistical programs.

A file gives the right values, however it was saved, or one line that says what to change.
"""

from leakgauge.data.tables.frames import to_frames
from leakgauge.data.tables.reading import read_table
from leakgauge.data.tables.table import RawTable, ReadOptions

__all__ = ["RawTable", "ReadOptions", "read_table", "to_frames"]

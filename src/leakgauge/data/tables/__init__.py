"""Reading tables as people save them: the right values, or one line that says what to change."""

from leakgauge.data.tables.frames import to_frames
from leakgauge.data.tables.reading import read_table
from leakgauge.data.tables.table import RawTable, ReadOptions

__all__ = ["RawTable", "ReadOptions", "read_table", "to_frames"]

"""Limits on the size of input files, so that one is refused before it exhausts memory."""

from leakgauge.errors import InputError

MAX_BYTES = 4_000_000_000  # on disk, and again when unpacked
MAX_ROWS = 20_000_000
MAX_COLUMNS = 20_000
MAX_CELL_LENGTH = 131_072  # characters; the csv module's own limit
MAX_LINE_BYTES = 16_000_000
MAX_SHEET_CELLS = 50_000_000  # a sheet is held as a full rectangle, however empty
MAX_CELLS = 1_000_000_000  # repeated or absent values take next to no room until they are read
MAX_JSON_LIST_LENGTH = 200_000_000  # characters
MAX_JSON_DEPTH = 20


def check(file: str, count: int, limit: int, unit: str) -> None:
    """Refuse `file` if it has more than `limit` of something."""
    if count > limit:
        raise InputError(
            f"{file} is past the limit of {limit:,} {unit}. Save only the part that you need."
        )

"""Write CSV that is safe from formula injection when a spreadsheet opens it."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.data.tables import numerals

_BATCH_ROWS = 100_000
_TEXT = pa.large_string()


def to_csv(columns: Mapping[str, pa.Array], delimiter: str = ",") -> bytes:
    """Return columns of text as CSV in UTF-8. Arrow's own writer would quote every number."""
    header = [pa.array([name]) for name in columns]
    batches = pa.table(dict(columns)).to_batches(_BATCH_ROWS)
    return b"".join(_lines(cells, delimiter) for cells in [header, *(b.columns for b in batches)])


def inert(text: pa.Array) -> pa.Array:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula.

    Numbers and lone dashes run nothing, and are left alone.
    """
    risky = numerals.matches(text, r"^[\s\p{Z}]*[=+\-@＝＋－＠\t\r]")
    if not risky.any():
        return text
    bare = pc.utf8_trim(text, " ")
    risky &= ~numerals.is_number(bare) & ~numerals.matches(bare, r"^[+-]+$")
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _lines(columns: list[pa.Array], delimiter: str) -> bytes:
    cells = [_quoted(inert(column.cast(_TEXT).fill_null(""))) for column in columns]
    lines = pc.binary_join_element_wise(*cells, pa.scalar(delimiter, _TEXT))
    return "".join(f"{line}\r\n" if line else '""\r\n' for line in lines.to_pylist()).encode()


def _quoted(text: pa.Array) -> pa.Array:
    # Any separator, since whoever opens the file has to guess which one is in use.
    special = numerals.matches(text, r'[",;\t|\r\n]')
    if not special.any():
        return text
    mark, nothing = pa.scalar('"', _TEXT), pa.scalar("", _TEXT)
    doubled = pc.replace_substring(text, '"', '""')
    return pc.if_else(special, pc.binary_join_element_wise(mark, doubled, mark, nothing), text)

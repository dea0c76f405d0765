"""A column prepared for scanning: its cells as written, and which count as the same value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.data.identifiers import person_key
from leakgauge.data.tables import RawTable, numerals
from leakgauge.data.tables.cells import Cells
from leakgauge.errors import InputError, quote
from leakgauge.stats.arrays import Ints, Mask

# In a text column, None is often an answer.
_MARKERS = sorted(numerals.MARKERS - {"None"})
_BAND = r"^[\[({<>=≤≥ ]*(?P<start>-?\d+(?:\.\d+)?)"

Order = Literal["numbers", "sequence", "bands", "none"]
"""A sequence is text with an order: postcodes, ISO dates. Bands are such as [10-20) or 90+."""


@dataclass(frozen=True, kw_only=True, eq=False)
class OrderedValues:
    """A column's distinct values in their order, the missing one last.

    Attributes:
        codes: For each row, the position of its value.
        raw: Each value as it was first written.
        known: How many of the values are not missing.
        ranked: How many have a place in the order. A word among numbers has none, and follows them.
    """

    codes: Ints
    raw: pa.Array
    known: int
    ranked: int
    order: Order


@dataclass(frozen=True, eq=False)
class ScannedColumn:
    """One column of a scanned table, with its missing values, ids and order worked out.

    Masks and `text` have an entry for each distinct spelling, so each is examined once.
    """

    cells: Cells
    as_text: bool = False

    @classmethod
    def of_text(cls, name: str, text: pa.Array) -> Self:
        """Make a column from text, with one cell for each row."""
        cells, lines = pa.table({name: text}), np.arange(len(text))
        return cls(Cells.of(RawTable(name=name, columns=[name], cells=cells, lines=lines), name))

    @property
    def name(self) -> str:
        return self.cells.column

    @cached_property
    def text(self) -> pa.Array:
        text = self.cells.text
        # Chinese input methods type digits at full width.
        for digit in range(10) if numerals.matches(text, "[０-９]").any() else ():
            text = pc.replace_substring(text, chr(ord("０") + digit), str(digit))
        return text

    @cached_property
    def numeric(self) -> bool:
        number = self.cells.number
        return bool(number.any() and (number | self.cells.missing).all())

    @cached_property
    def missing(self) -> Mask:
        return self.cells.missing if self.numeric else numerals.among(self.text, _MARKERS)

    @cached_property
    def present(self) -> pa.Array:
        """The distinct spellings that are neither missing nor suppressed as "*"."""
        return self.text.filter(self._says)

    @cached_property
    def counts(self) -> Ints:
        """How many rows hold each of `present`."""
        return np.bincount(self.cells.codes, minlength=len(self.text))[self._says]

    @cached_property
    def _says(self) -> Mask:
        return ~self.missing & ~numerals.among(self.text, ["*"])

    @property
    def ids(self) -> pa.Array:
        """Each spelling as an id, null if missing. Saved as a float, the id 7 becomes 7.0."""
        return pc.if_else(self.missing, None, pc.replace_substring_regex(self.text, r"\.0$", ""))

    def same(self) -> Ints:
        """Return a code for each row, shared by rows with the same id."""
        return np.asarray(self.ids.dictionary_encode("encode").indices)[self.cells.codes]

    @cached_property
    def person_keys(self) -> "pd.Series[str]":
        """Each row's id as `--person` compares it, and "" where it names nobody."""
        keys = np.array([person_key(text) for text in self.text.to_pylist()], dtype=object)
        keys[self.missing] = ""
        return pd.Series(keys[self.cells.codes], name=self.name, dtype=object)

    @cached_property
    def scale(self) -> OrderedValues:
        """The distinct values in order, for grouping rows and generalising them to ranges."""
        text = pc.if_else(self.missing, None, self.text)
        order, rank = self._order(text.drop_null()), None
        if order == "numbers":
            # Compared as digits, because a float would merge long numbers.
            text = pc.replace_substring_regex(self._digits(), r"(\.\d*[1-9])0+$|\.0*$", r"\1")
            rank = text.cast(pa.float64())
        elif order == "bands":
            rank = pc.struct_field(pc.extract_regex(text, _BAND), "start").cast(pa.float64())
        keys = pa.table({"text": text} if rank is None else {"rank": rank, "text": text})
        by_value = np.asarray(pc.sort_indices(keys, [(k, "ascending") for k in keys.column_names]))
        in_order = np.asarray(text.take(by_value).dictionary_encode("encode").indices)
        codes = np.empty_like(in_order)
        codes[by_value] = in_order
        firsts = by_value[np.flatnonzero(np.diff(in_order, prepend=-1))]
        known = len(firsts) - bool(self.missing.any())
        ranked = known if rank is None else len(rank.take(firsts).drop_null())
        return OrderedValues(
            codes=codes[self.cells.codes],
            raw=self.cells.raw.take(firsts),
            known=known,
            ranked=0 if order == "none" else ranked,
            order=order,
        )

    def _order(self, text: pa.Array) -> Order:
        if self.as_text or not len(text):
            return "none"
        if self.numeric:
            return "sequence" if numerals.matches(text, r"^0\d").any() else "numbers"
        if numerals.matches(text, r"^\d{4}-\d\d-\d\d").all():
            return "sequence"
        return "bands" if numerals.matches(text, _BAND).mean() > 0.5 else "none"

    def _digits(self) -> pa.Array:
        try:
            return self.cells.digits
        except InputError:
            # The reader's own message quotes the cell.
            raise InputError(
                f"{self.cells.table.name}, column {quote(self.name)}: the decimal mark is unclear "
                "or changes. Name it with --decimal . or --decimal , and use it throughout, or "
                f"pass --text {quote(self.name)}."
            ) from None

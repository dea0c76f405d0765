"""One column of one table, reduced to its distinct values so that each is examined once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from leakgauge.data.tables import numerals
from leakgauge.data.tables.numerals import Mask
from leakgauge.data.tables.table import RawTable, tidy
from leakgauge.errors import InputError, quote


@dataclass(frozen=True, kw_only=True, eq=False)
class Cells:
    """One column of one table, as its distinct values and a code for each row.

    Arrays and masks have one entry for each distinct value, in order of appearance.

    Attributes:
        codes: For each row, the position of its value.
        raw: The values as written.
        null: The file itself says that the value is missing.
        stored_number: The file holds a number, so its spelling here is ours and not the user's.
        dtype: The type that the file declares for the column, if any.
        decimal: The user's choice of decimal mark.
    """

    table: RawTable
    column: str
    codes: NDArray[np.int32]
    raw: pa.Array
    null: Mask
    stored_number: Mask
    dtype: pa.DataType | None
    decimal: str | None

    @classmethod
    def of(cls, table: RawTable, column: str, *, decimal: str | None = None) -> "Cells":
        """Take a column from `table`."""
        at = table.position(column)
        values = table.cells.column(at)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        dtype = values.type if table.typed or values.type != pa.string() else None
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
        try:
            encoded = values.cast(pa.large_string()).combine_chunks().dictionary_encode("encode")
        except pa.ArrowException as error:
            raise unusable(table, column) from error
        raw = encoded.dictionary.fill_null("")
        if pa.types.is_floating(values.type):
            raw = _without_exponents(raw)
        if dtype == pa.bool_():
            raw = pc.ascii_capitalize(raw)
        stored = numerals.among(raw, table.stored_numbers.get(table.columns[at], []))
        null = np.asarray(encoded.dictionary.is_null())
        return cls(
            table=table,
            column=column,
            codes=np.asarray(encoded.indices),
            raw=raw,
            null=null,
            stored_number=~null if holds_numbers(dtype) else stored,
            dtype=None if null.all() else dtype,
            decimal=decimal,
        )

    @cached_property
    def text(self) -> pa.Array:
        """The values without outer spaces, and with accents stored in one way."""
        text = pc.utf8_trim_whitespace(self.raw)
        other = pc.invert(pc.string_is_ascii(text))
        tidied = pa.array(map(tidy, pc.filter(text, other).to_pylist()), text.type)
        return pc.replace_with_mask(text, other, tidied) if len(tidied) else text

    @cached_property
    def missing(self) -> Mask:
        """Which values would be missing in a column of numbers."""
        return numerals.is_missing(self.text)

    @cached_property
    def number(self) -> Mask:
        """Which values are spelled as numbers, with either decimal mark."""
        return numerals.is_number(self.text)

    @cached_property
    def truth(self) -> NDArray[np.int8]:
        """Each value as a boolean: 1 for true, 0 for false and -1 for anything else."""
        found = pc.index_in(pc.ascii_lower(self.text), pa.array(["false", "true"], self.text.type))
        return np.asarray(found.fill_null(-1), np.int8)

    @cached_property
    def digits(self) -> pa.Array:
        """The numbers in plain spelling, and null for the other values."""
        typed = self.number & ~self.stored_number
        respelled = numerals.plain(pc.if_else(typed, self.text, None), self._mark(typed))
        return pc.if_else(self.stored_number, self.text, respelled)

    def rows(self, mask: Mask) -> int:
        """Count the rows that hold the values in `mask`."""
        return int(mask[self.codes].sum())

    def refuse(self, mask: Mask, fault: str) -> None:
        """Raise InputError with `fault` for the first row with a value in `mask`, if any."""
        if mask.any():
            row = int(mask[self.codes].argmax())
            value = quote(self.text[int(self.codes[row])].as_py())
            raise InputError(
                f"{self.table.place(row)}, column {quote(self.column)}: {value} {fault}"
            )

    def _mark(self, typed: Mask) -> str:
        marks = numerals.marks_that_fit(pc.filter(self.text, typed))
        if len(marks) == 1:
            return marks
        if not marks:
            point, comma = (typed & ~numerals.is_number(self.text, mark) for mark in ",.")
            self.refuse(
                min(comma, point, key=self.rows),
                "has another decimal mark than the rest of the column. "
                f"Use one mark throughout, or pass --text {quote(self.column)}.",
            )
        unclear = typed & numerals.matches(self.text, "[.,]")
        if not unclear.any():
            return "."
        if len(said := {self.decimal, self.table.decimal} - {None}) == 1:
            return str(said.pop())
        if said:
            self.refuse(
                unclear,
                f"is ambiguous: --decimal says {quote(self.decimal)}, but other columns use "
                f"{quote(self.table.decimal)}. Leave out --decimal, or save the files alike.",
            )
        # Where commas separate the cells, a point is a decimal point unless the file shows more.
        if (
            self.table.delimiter != ","
            or numerals.matches(pc.filter(self.text, unclear), ",").any()
        ):
            self.refuse(
                unclear,
                "could have decimals or thousands. "
                "Name the decimal mark with --decimal . or --decimal ,",
            )
        return "."


def _without_exponents(floats: pa.Array) -> pa.Array:
    """Spell whole numbers in full. Arrow writes 13800000000.0 as 1.38e+10, which is another id."""
    short = numerals.matches(floats, r"e\+(\d|1[0-5])$")
    if not short.any():
        return floats
    spelled = (f"{float(text)!r}".removesuffix(".0") for text in floats.filter(short).to_pylist())
    return pc.replace_with_mask(floats, pa.array(short), pa.array(spelled, floats.type))


def holds_numbers(dtype: pa.DataType | None) -> bool:
    """Return whether a declared type is numeric."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return dtype is not None and any(test(dtype) for test in tests)


def unusable(table: RawTable, column: str) -> InputError:
    """Return the error for a column of lists, records or bytes."""
    dtype = table.cells.column(table.position(column)).type
    return InputError(
        f"{table.name}, column {quote(column)} holds {quote(dtype)}, which cannot be used. "
        "Store plain numbers or text, or leave the column out with --drop."
    )

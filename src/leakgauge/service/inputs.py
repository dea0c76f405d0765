"""Validate callers' records, and convert them to the table or array that the model takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic_core import to_json

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.records import Features
from leakgauge.data.tables import categories, numerals
from leakgauge.data.tables.table import tidy
from leakgauge.errors import quote
from leakgauge.models.wire import ARRAY, Column
from leakgauge.service.refusal import RequestRefused
from leakgauge.stats.arrays import Floats

Record = Mapping[str, Any]

# Trees and networks compute in float32.
LARGEST = float(np.finfo(np.float32).max)
FINITE = "must be finite and within ±3.4e38; a missing value is null"
NULL = type(None)
NUMBERS: set[type] = {int, float, bool}
_TYPES: dict[str, set[type]] = {
    "number": NUMBERS,
    "text": {str},
    "document": {str},
    "any": {str, *NUMBERS},
}
_WANTED = {"number": "a number", "any": "a number or text", "text": "text", "document": "text"}


def invalid_value(column: str, index: int, fault: str) -> RequestRefused:
    detail = f"records[{index}], column {quote(column, width=200)}: {fault}."
    return RequestRefused(422, "invalid", detail, column=column[:200])


@dataclass(frozen=True)
class ValidatedRecords:
    """Features, and each record in a form that is the same however it was written."""

    x: Features
    canonical: Sequence[bytes]


@dataclass(frozen=True)
class InputColumn:
    """One column of a table model, which validates and converts the values that callers send."""

    column: Column
    form: ColumnSpec = field(default_factory=ColumnSpec)

    @classmethod
    def of(cls, name: str, form: ColumnSpec) -> Self:
        known = categories.present(form.known)
        numeric = {isinstance(value, int | float | np.number | np.bool_) for value in known}
        kind: Any = "number" if form.kind == "number" else "any"
        if form.kind == "category" and len(numeric) == 1:
            kind = "number" if True in numeric else "text"
        # All of them: those that the model knows are values of its training set.
        markers = sorted(numerals.MARKERS) if any(isinstance(v, str) for v in known) else ()
        return cls(Column(name=name, type=kind, markers=tuple(markers)), form)

    @cached_property
    def known(self) -> dict[object, object]:
        """The model's categories, by the ways in which JSON can spell them."""
        if self.form.kind != "category":
            return {}
        values = categories.present(self.form.known)
        # As when a table is read: outer spaces do not count, and a date is its text.
        spelled = {tidy(v): v for v in values if not isinstance(v, int | float | np.number)}
        return {**spelled, **{value: value for value in values}}

    @cached_property
    def _unknown_markers(self) -> set[str]:
        """The texts such as "?" that are no category, and so mean a missing value as in a table."""
        known = {tidy(value) for value in self.form.known if isinstance(value, str)}
        return set(self.column.markers) - known

    @cached_property
    def _gap(self) -> object:
        """A missing value as the model met it. Encoders tell None, NaN and "" apart."""
        nones = {value is None for value in self.form.known if pd.isna(value)}
        if not nones and "" in set(self.column.markers) - self._unknown_markers:
            return ""
        return None if nones == {True} else np.nan

    def model_value(self, value: Any) -> Any:
        """Return a caller's value as the model knows it: its category, or its missing value."""
        if value is None:
            return self._gap
        if not isinstance(value, str):
            return value
        if self.column.nullable and tidy(value) in self._unknown_markers:
            return self._gap
        return self.known.get(tidy(value), value)

    def read(self, values: list[Any]) -> tuple[Any, list[Any]]:
        """The column for the model, and its values in canonical form."""
        name, types = self.column.name, set(map(type, values))
        allowed = _TYPES[self.column.type] | ({NULL} if self.column.nullable else set())
        if not types <= allowed:
            index = next(i for i, value in enumerate(values) if type(value) not in allowed)
            gap = ", as the model takes no missing value here" if values[index] is None else ""
            raise invalid_value(name, index, f"must be {_WANTED[self.column.type]}{gap}")
        if types & NUMBERS:
            for index, value in enumerate(values):
                if type(value) in NUMBERS and not -LARGEST <= value <= LARGEST:
                    raise invalid_value(name, index, FINITE)
        textual = str in types or self.column.type == "text"
        if self.form.kind != "category" and not textual:
            numbers = np.array(values, dtype=np.float64) + 0.0
            # The user's own code may want whole numbers or booleans as such.
            as_sent = self.form.kind is None and len(types) == 1 and NULL not in types
            return np.array(values) if as_sent else numbers, numbers.tolist()
        known = self.known
        held = [known[value] if value in known else self.model_value(value) for value in values]
        # From what was sent alone, or the cap on repeats would tell which categories are known.
        forms = {value: _canonical(value) for value in set(values)}
        canonical = [forms[value] for value in values]
        numeric = self.column.type == "number" and not (self._gap is None and NULL in types)
        series: pd.Series[Any] = pd.Series(held, dtype=None if numeric else object)
        if self.form.pandas_category:
            if known:
                # XGBoost raises on a new category. The other boosters take it as missing.
                series = series.where(pd.Series([value in known for value in held]))
            (series,) = categories.categorical([series], self.form.known)
        return series, canonical


def _canonical(value: Any) -> object:
    """Return a value in one spelling. Whole numbers beyond a float's digits stay apart, as ids."""
    if isinstance(value, str):
        return tidy(value)
    if value is None:
        return math.nan
    return value if abs(value) > 2**53 else value + 0.0


@dataclass(frozen=True)
class TableInputs:
    """The inputs of a model that knows its columns by name, or takes one text."""

    inputs: Sequence[InputColumn]
    expected: InputSpec

    @property
    def columns(self) -> list[Column]:
        return [each.column for each in self.inputs]

    def read(self, records: Sequence[Record]) -> ValidatedRecords:
        names = [each.column.name for each in self.inputs]
        check_names(records, names, self.expected.ignored)
        parts = [
            each.read([record[name] for record in records])
            for each, name in zip(self.inputs, names, strict=True)
        ]
        rows = zip(*(canonical for _, canonical in parts), strict=True)
        canonical = [to_json(row, fallback=str) for row in rows]
        if self.expected.names is None:
            return ValidatedRecords(parts[0][0], canonical)
        given = {name: column for name, (column, _) in zip(names, parts, strict=True)}
        blank = np.zeros(len(records))
        columns = {name: given.get(name, blank) for name in self.expected.names}
        return ValidatedRecords(pd.DataFrame(columns), canonical)


def check_names(records: Sequence[Record], names: Sequence[str], ignored: frozenset[str]) -> None:
    needed = set(names)
    for index, record in enumerate(records):
        if record.keys() == needed:
            continue
        missing = next((name for name in names if name not in record), None)
        extra = next((name for name in record if name not in needed and name not in ignored), None)
        if missing is not None:
            also = "" if extra is None else f", and the model takes no {quote(extra)}"
            raise invalid_value(
                missing, index, f"is missing{also}. GET /v1/model lists the columns"
            )
        if extra is not None:
            raise invalid_value(extra, index, "is not an input. GET /v1/model lists the columns")


@dataclass(frozen=True)
class ArrayInputs:
    """The input of a model that takes arrays. With a `size` they are flattened."""

    size: int | None
    nullable: bool = True

    @property
    def columns(self) -> list[Column]:
        return [Column(name=ARRAY, type="array", nullable=self.nullable)]

    def read(self, records: Sequence[Record]) -> ValidatedRecords:
        check_names(records, [ARRAY], frozenset())
        rows = [self._numbers(record[ARRAY], index) for index, record in enumerate(records)]
        for index, row in enumerate(rows):
            if row.shape != rows[0].shape:
                raise invalid_value(ARRAY, index, "must have the same shape in every record")
        return ValidatedRecords(np.stack(rows), [row.tobytes() for row in rows])

    def _numbers(self, value: object, index: int) -> Floats:
        cells = np.array(value, dtype=object)
        flat = cells.ravel().tolist()
        types = set(map(type, flat))
        if not (1 <= cells.ndim <= 3 and flat and types <= {NULL, *NUMBERS}):
            raise invalid_value(
                ARRAY, index, "must be an array of numbers, with rows of equal length"
            )
        if self.size not in (None, len(flat)):
            raise invalid_value(ARRAY, index, f"must hold {self.size:,} numbers, not {len(flat):,}")
        if NULL in types and not self.nullable:
            raise invalid_value(
                ARRAY, index, "must hold no null, as the model takes no missing value"
            )
        if not all(cell is None or -LARGEST <= cell <= LARGEST for cell in flat):
            raise invalid_value(ARRAY, index, FINITE)
        numbers = np.array(flat, dtype=np.float64) + 0.0
        return numbers if self.size else numbers.reshape(cells.shape)

    def suspect(self, records: Sequence[Record]) -> RequestRefused | None:
        """Return a refusal that blames the array's shape, if that may be why the model failed."""
        return None if self.size else invalid_value(ARRAY, 0, "the model cannot take this shape")

"""Map a column's cells to the categories that a fitted model knows, in the model's own types."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.data.tables import inference, numerals
from leakgauge.data.tables.cells import Cells
from leakgauge.data.tables.inference import Values
from leakgauge.data.tables.table import tidy
from leakgauge.errors import listing


def present(known: Sequence[Any]) -> list[Any]:
    """Return the known values that are not missing, without repeats."""
    return list(dict.fromkeys(value for value in known if not pd.isna(value)))


def as_known(parts: Sequence[Cells], known: Sequence[Any]) -> Values:
    """Map cells to the `known` categories. Unknown ones keep the same type, or are refused."""
    values = present(known)
    if all(isinstance(value, datetime.date | np.datetime64) for value in values):
        return _as_dates(parts, values)
    # Encoders tell None from NaN.
    nones = {value is None for value in known if pd.isna(value)}
    gap = None if nones == {True} else np.nan
    mapped = [_look_up(part, values, gap) for part in parts]
    everything = [*values, *(value for column in mapped for value in column)]
    gaps = any(value is gap for value in everything)
    dtype: Any = object
    if all(isinstance(value, str) for value in values):
        if not (gaps and gap is None):
            return [inference.strings(pa.array(c, pa.string(), from_pandas=True)) for c in mapped]
    elif all(map(_is_boolean, values)):
        dtype = object if gaps else bool
    elif all(map(_is_number, values)) and not (gaps and gap is None):
        whole = [abs(int(value)) for value in everything if isinstance(value, Integral)]
        if len(whole) == len(everything) and max(whole) < 2**63:
            dtype = np.int64
        elif max(whole, default=0) <= 2**53:
            dtype = np.float64
    return [pd.Series(column, dtype=dtype) for column in mapped]


def _is_boolean(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not _is_boolean(value)


def _number(digits: str) -> int | float:
    value = float(digits)
    if not value.is_integer() or abs(value) > 1e30:
        return value
    # Through Decimal, so that a long id keeps its digits even when written as 123.0.
    return int(Decimal(digits) if abs(value) >= 2**53 else value)


def _look_up(part: Cells, known: list[Any], gap: float | None) -> list[Any]:
    texts = [str(value) for value in known if isinstance(value, str)]
    spelled = pa.array(map(tidy, texts), pa.string())
    exact = set(texts)
    by_text = dict(zip(spelled.to_pylist(), texts, strict=True))
    by_loose = dict(zip(inference.loose(spelled).to_pylist(), texts, strict=True))
    # A file that stores numbers has lost their spelling: its 7 is the model's "007".
    numeric = numerals.matches(spelled, r"^-?\d+(\.\d+)?$")
    codes = [text for text, is_numeric in zip(texts, numeric, strict=True) if is_numeric]
    by_stored = {_number(text): text for text in codes}
    others = [value for value in known if not isinstance(value, str)]
    by_value = {value: value for value in others}
    # A float32 category is written as 0.1, which is not its value as a float64.
    by_value |= {float(str(value)): value for value in others if isinstance(value, np.float32)}
    by_text |= {str(value): value for value in others if not isinstance(value, Real | np.bool_)}
    only_booleans = all(map(_is_boolean, known))

    result: list[Any] = []
    refused = np.zeros(len(part.raw), bool)
    digits = (part.digits if others else part.text).to_pylist()
    columns = (part.raw.to_pylist(), part.text.to_pylist(), inference.loose(part.text).to_pylist())
    for at, (raw, text, loose) in enumerate(zip(*columns, strict=True)):
        value: Any = text
        if part.null[at]:
            value = gap
        elif raw in exact:
            value = raw
        elif text in by_text:
            value = by_text[text]
        elif text in numerals.MARKERS or (part.missing[at] and not texts):
            value = gap
        elif others and (part.number[at] or part.truth[at] >= 0):
            value = _number(digits[at]) if part.number[at] else int(part.truth[at])
            refused[at] = abs(value) == np.inf or (only_booleans and value not in (0, 1))
            value = bool(value) if only_booleans else by_value.get(value, value)
        elif loose in by_loose:
            value = by_loose[loose]
        elif part.stored_number[at] and part.number[at]:
            value = by_stored.get(_number(text), text)
        else:
            refused[at] = not texts and all(isinstance(v, Real | np.bool_) for v in known)
        result.append(value)
    part.refuse(
        refused,
        f"is not of the kind that the model knows ({listing(known, most=4)}). "
        "Correct or empty the cell.",
    )
    return result


def _as_dates(parts: Sequence[Cells], known: list[Any]) -> Values:
    dates = inference.dates(parts, zone=getattr(known[0], "tzinfo", None))
    return [column.dt.date for column in dates] if type(known[0]) is datetime.date else dates


def categorical(columns: Values, known: Sequence[Any]) -> Values:
    """Give `columns` one category dtype: the known categories in order, then the rest sorted."""
    first = present(known)
    seen = {value for column in columns for value in column.dropna().unique()} - set(first)
    if first and all(isinstance(value, Integral) for value in first):
        seen = {int(v) if isinstance(v, float) and v.is_integer() else v for v in seen}
    rest = sorted(seen, key=lambda value: (isinstance(value, str), value))
    categories = pd.Index([*first, *rest])
    # As objects, because a gap turns integers into floats and booleans into objects.
    lookup = categories.astype(object)
    return [
        pd.Series(
            pd.Categorical.from_codes(lookup.get_indexer(pd.Index(c, dtype=object)), categories)
        )
        for c in columns
    ]

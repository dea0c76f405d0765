"""Infer a column's type from its cells in all the tables, and convert it to that type."""

from collections.abc import Collection, Sequence
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.data.tables import numerals
from leakgauge.data.tables.cells import Cells, holds_numbers
from leakgauge.data.tables.table import tidy
from leakgauge.errors import InputError, quote

# Converters return one series for each table, with one entry for each distinct value.
Values = list["pd.Series[Any]"]

# V57 or E849.0 among ICD codes. I and O are left out: they are typos for 1 and 0.
_CODE = r"^[A-HJ-NP-Z][A-Z]?\d+(\.\d+)?$"
_ACCOUNTING = r"^(\([\d., ]+\)|[\d., ]+-)$"


def infer(parts: Sequence[Cells], known: Collection[object] | None) -> Values:
    """Type a column by its content. `known` is None if there is no model to consider."""
    declared = [part.dtype for part in parts if part.dtype is not None]
    remedy = f"Correct or empty the cell, or pass --text {quote(parts[0].column)}."
    if any(pa.types.is_timestamp(dtype) or pa.types.is_date(dtype) for dtype in declared):
        zones = (getattr(dtype, "tz", None) for dtype in declared)
        return dates(parts, zone=next(filter(None, zones), None))
    if any(map(holds_numbers, declared)):
        return numbers(parts, f"is not a number, as in the rest of the column. {remedy}")
    if any(dtype != pa.bool_() for dtype in declared):
        return text(parts, known)
    if any((part.truth >= 0).any() for part in parts):
        if all(((part.truth >= 0) | part.missing).all() for part in parts):
            return _booleans(parts)
        if declared:
            return numbers(parts, f"is not True or False, as in the other file. {remedy}")
    if _meant_as_numbers(parts, known):
        return numbers(parts, f"is not a number, unlike the rest of the column. {remedy}")
    return text(parts, known)


def is_text(parts: Sequence[Cells]) -> bool:
    """Return whether `infer` takes the column for categories, and not for quantities or times."""
    declared = [part.dtype for part in parts if part.dtype is not None]
    if declared:
        return all("string" in str(dtype) for dtype in declared)
    return not _meant_as_numbers(parts, None)


def _meant_as_numbers(parts: Sequence[Cells], known: Collection[object] | None) -> bool:
    others = [~part.number & ~part.missing for part in parts]
    if not any(part.number.any() for part in parts):
        # An empty column is NaN, as in pandas. One of only `None` or `?` is a category.
        return all(values.isna().all() for values in text(parts, known))
    spelled = pa.concat_arrays([pc.filter(part.text, part.number) for part in parts])
    if numerals.matches(spelled, r"^0\d").any():
        return False
    words = pa.concat_arrays(
        [pc.filter(p.text, mask) for p, mask in zip(parts, others, strict=True)]
    )
    words = words.unique()
    if not len(words) or numerals.matches(words, f"{numerals.INFINITE}|{_ACCOUNTING}").all():
        return True
    if numerals.matches(words, numerals.GENERALISED).any():
        return False
    serials = numerals.matches(words, r"^[A-Z].*\d").sum()
    if numerals.matches(words, _CODE).all() or serials > max(2, len(words) / 2):
        return False
    # A few words among numbers are slips, and so are any among measurements. A frequent word
    # among a handful of numbers is a level of a scale, as in 0, 1, 2, "3+".
    good = sum(part.rows(part.number) for part in parts)
    bad = sum(part.rows(mask) for part, mask in zip(parts, others, strict=True))
    return good > bad and (bad <= max(2, good / 100) or len(spelled.unique()) > 20)


def numbers(parts: Sequence[Cells], fault: str, *, to_compute: bool = False) -> Values:
    """Convert cells to int64 or float64, and refuse one that is no number with `fault`.

    Integers that neither type holds exactly stay exact, unless `to_compute` is set.
    """
    infinite = "is infinite, which a model cannot use. Correct or empty the cell."
    digits = []
    for part in parts:
        part.refuse(numerals.matches(part.text, numerals.INFINITE), infinite)
        part.refuse(~(part.number | part.missing | (part.truth >= 0)), fault)
        if not to_compute and all(other.dtype != pa.bool_() for other in parts):
            part.refuse(part.truth >= 0, fault)
        truth = pa.array(part.truth, mask=part.truth < 0).cast(part.text.type)
        digits.append(pc.coalesce(part.digits, truth))
    floats = [np.asarray(column.cast(pa.float64())) for column in digits]
    for part, values in zip(parts, floats, strict=True):
        part.refuse(np.isinf(values), infinite)
    real = any(part.dtype is not None and pa.types.is_floating(part.dtype) for part in parts)
    if not real and not any(numerals.matches(column, "[.eE]").any() for column in digits):
        gaps = any(column.null_count for column in digits)
        long = not to_compute and any((np.abs(values) >= 2**53).any() for values in floats)
        try:
            if not gaps:
                return [pd.Series(np.asarray(column.cast(pa.int64()))) for column in digits]
            if long:
                nullable = {pa.int64(): pd.Int64Dtype()}.get
                return [c.cast(pa.int64()).to_pandas(types_mapper=nullable) for c in digits]
        except pa.ArrowInvalid:
            if long:
                return [strings(column) for column in digits]
    return [pd.Series(values) for values in floats]


def text(parts: Sequence[Cells], known: Collection[object] | None) -> Values:
    """Convert cells to text, spelled alike in every table, and as in `known` where it has them."""
    spellings = [value for value in known or () if isinstance(value, str)]
    absent = [""] if known is None else sorted(numerals.MARKERS)
    result = []
    for part in parts:
        values = _as_written(part, parts)
        if part is parts[0]:
            first = values
        else:
            values = _spelled_like(first, values)
        values = pc.if_else(numerals.among(values, absent), None, values)
        if spellings:
            exact = pa.array(spellings, values.type)
            tidied = pa.array(map(tidy, spellings), values.type)
            at = pc.coalesce(pc.index_in(part.raw, exact), pc.index_in(part.text, tidied))
            values = pc.coalesce(exact.take(at), values)
        result.append(strings(pc.if_else(part.null, None, values)))
    return result


def loose(values: pa.Array) -> pa.Array:
    """Undo what saving a file again does to codes: 1.0 for 1, 2,5 for 2.5, TRUE for True."""
    values = pc.replace_substring_regex(values, r"^(-?\d+)[.,]0$", r"\1")
    values = pc.replace_substring_regex(values, r"^(-?\d+),(\d+)$", r"\1.\2")
    return pc.if_else(
        numerals.matches(values, "(?i)^(true|false)$"), pc.ascii_lower(values), values
    )


def _as_written(part: Cells, parts: Sequence[Cells]) -> pa.Array:
    """Give stored numbers the spelling of the other files: one file's 7 is another's 007."""
    if not part.stored_number.any():
        return part.text
    written = pa.concat_arrays([pc.filter(p.text, p.number & ~p.stored_number) for p in parts])
    bare = pc.replace_substring_regex(loose(written), r"^0+(\d)", r"\1")
    bare = pc.replace_substring_regex(bare, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
    at = pc.coalesce(pc.index_in(part.text, written), pc.index_in(part.text, bare))
    return pc.if_else(part.stored_number, pc.coalesce(written.take(at), part.text), part.text)


def _spelled_like(first: pa.Array, values: pa.Array) -> pa.Array:
    # Only where each table has its own spelling; if one has both, they are two categories.
    theirs = pc.filter(first, ~numerals.among(first, values))
    respelled = theirs.take(pc.index_in(loose(values), loose(theirs)))
    return pc.if_else(numerals.among(values, first), values, pc.coalesce(respelled, values))


def strings(values: pa.Array) -> "pd.Series[Any]":
    """Convert text to the dtype that the installed pandas.read_csv gives, with NaN for missing."""
    series: pd.Series[Any] = values.to_pandas()
    return series.where(series.notna(), np.nan)


def _booleans(parts: Sequence[Cells]) -> Values:
    if not any(part.missing.any() for part in parts):
        return [pd.Series(part.truth == 1) for part in parts]
    return [pd.Series(np.array([False, True, np.nan], object)[part.truth]) for part in parts]


def dates(parts: Sequence[Cells], *, zone: str | tzinfo | None) -> Values:
    """Convert cells to dates, from ISO text only, since 01/02/2024 has two readings."""
    result = []
    for part in parts:
        present = ~part.missing & ~numerals.among(part.text, ["NaT"])
        zoned = numerals.matches(part.text, r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$")
        times = pd.to_datetime(strings(part.text), format="ISO8601", utc=True, errors="coerce")
        whole = numerals.matches(part.text, r"^\d{4}-\d\d-\d\d")
        part.refuse(
            present & (times.isna().to_numpy() | ~whole | (zoned != bool(zone))),
            f"is not a date {'with' if zone else 'without'} a time zone, as the column needs. "
            "Write dates like 2024-01-31, or save the files in one format.",
        )
        result.append(times.dt.tz_convert(zone))
    unit = min((times.dt.unit for times in result), key=["ns", "us", "ms", "s"].index)
    try:
        return [times.dt.as_unit(unit) for times in result]
    except ValueError as error:
        raise InputError(
            f"{parts[0].table.name}, column {quote(parts[0].column)}: the files' dates do not "
            "fit one type. Save them with the same precision."
        ) from error

"""Reconcile a column that two sources spell differently, as when one was saved again.

A model takes `2139` and `02139` for two categories, and an attack then tells the training set from
the holdout by the spelling. Values are respelled only where a source's whole column shows another
convention, since within one convention `038` and `38` can be two codes.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.data.tables import numerals
from leakgauge.data.tables.cells import Cells
from leakgauge.data.tables.textfile import ENCODINGS
from leakgauge.errors import InputError, quote

_TRUTHS = (
    *(("False", "True"), ("0", "1"), ("0.0", "1.0"), ("no", "yes"), ("N", "Y"), ("F", "T")),
    *(("否", "是"), ("FALSCH", "WAHR"), ("FAUX", "VRAI"), ("FALSO", "VERDADERO")),
)
_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "")),
    *(
        f"{first}{mark}{second}{mark}{year}"
        for first, second in (("%d", "%m"), ("%m", "%d"))
        for mark in "/.-"
        for year in ("%Y", "%y")
    ),
    *("%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    "%Y年%m月%d日",
)
_TIMES = (" %H:%M", " %H:%M:%S", "T%H:%M:%S", " %H:%M:%S.%f", "T%H:%M:%S.%f", " %I:%M:%S %p")
_DATE_SHAPE = (
    r"^(\d+[-/.年]\d+[-/.月]\d+|(19|20)\d{6}$|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d\d"
    r"|[A-Za-z]{3,9} \d\d?, \d)"
)
_MOST_COMPARED = 1000


def truths_like(reference: pa.Array, part: Cells) -> Cells:
    """Respell a column of two truth values, such as 1 and 0, in the words of `reference`."""
    wanted = _truth_words(reference)
    own = wanted and _truth_words(part.text)
    if not wanted or not own or own == wanted:
        return part
    at = pc.index_in(pc.utf8_lower(part.text), pa.array(map(str.lower, own), part.text.type))
    return _respelled(part, pa.array(wanted, part.text.type).take(at), dtype=None)


def text_like(reference: pa.Array, part: Cells, whose: str) -> Cells:
    """Respell codes, letter case and dates as in `reference`, which `whose` names in messages.

    Raises:
        InputError: The spellings differ in a way that has more than one reading.
    """
    if numerals.among(part.text, reference).all():
        return part
    theirs, own = _present(reference.cast(part.text.type)), _present(part.text)
    if not len(theirs) or not len(own):
        return part
    _check_encoding(theirs, own, part, whose)
    if (dates := _dates_like(theirs, own, part, whose)) is not None:
        return _respelled(part, dates.take(pc.index_in(part.text, own)), dtype=part.dtype)
    keys: list[Callable[[pa.Array], pa.Array]] = [
        drop_zeros
        for drop_zeros in (_without_leading_zeros, _without_trailing_zeros)
        if any(drop_zeros(values).equals(values) for values in (theirs, own))
    ]
    if _case_differs(theirs, own):
        keys.append(pc.utf8_lower)
    # A source that has both spellings means two values by them.
    theirs_alone = pc.filter(theirs, ~numerals.among(theirs, own))
    their_keys, own_keys = theirs_alone, part.text
    for key in keys:
        their_keys, own_keys = key(their_keys), key(own_keys)
    found = theirs_alone.take(pc.index_in(own_keys, their_keys))
    found = pc.if_else(numerals.among(part.text, theirs), None, found)
    return _respelled(part, found, dtype=part.dtype)


def _case_differs(theirs: pa.Array, own: pa.Array) -> bool:
    """Whether letter case is a source's convention, and not a chance likeness of two texts."""
    converters = (pc.utf8_lower, pc.utf8_upper)
    if any(convert(values).equals(values) for values in (theirs, own) for convert in converters):
        return True
    cased = pc.filter(own, pc.not_equal(pc.utf8_lower(own), pc.utf8_upper(own)))
    alike = numerals.among(pc.utf8_lower(cased), pc.utf8_lower(theirs))
    return bool((alike & ~numerals.among(cased, theirs)).mean() >= 0.5)


def _respelled(part: Cells, values: pa.Array, *, dtype: pa.DataType | None) -> Cells:
    """`part` with `values` in place of its own, wherever they are not null."""
    changed = np.asarray(values.is_valid())
    if not changed.any():
        return part
    return replace(
        part,
        raw=pc.coalesce(values.cast(part.raw.type), part.raw),
        stored_number=part.stored_number & ~changed,
        dtype=dtype,
    )


def _present(values: pa.Array) -> pa.Array:
    return pc.filter(values, ~numerals.is_missing(values))


def _without_leading_zeros(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(values, r"^0+(\d+(\.\d+)?)$", r"\1")


def _without_trailing_zeros(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(values, r"^(\d+)(?:(\.\d*[1-9])0+|\.0+)$", r"\1\2")


def _truth_words(values: pa.Array) -> tuple[str, str] | None:
    """How a column spells false and true, if it holds nothing else."""
    if len(values) > 10 or len(words := _present(values).to_pylist()) not in (1, 2):
        return None
    spelled = {word.lower(): word for word in words}
    for no, yes in _TRUTHS:
        # F alone may be a sex, and N a region.
        needed = 2 if no in ("N", "F") else len(words)
        if len(spelled.keys() & {no.lower(), yes.lower()}) == needed:
            return spelled.get(no.lower(), no), spelled.get(yes.lower(), yes)
    return None


def _date_formats(values: pa.Array) -> list[str]:
    """The formats that fit every value."""
    if not numerals.matches(values, _DATE_SHAPE).all():
        return []
    times = _TIMES if ":" in values[0].as_py() else ("",)
    formats = (day + time for day in _DAYS for time in times)
    return [
        each
        for each in formats
        if not any(_parsed(some, each).isna().any() for some in (values[:5], values))
    ]


def _parsed(values: pa.Array, form: str) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(pd.to_datetime(values.to_pylist(), format=form, errors="coerce"))


def _dates_like(theirs: pa.Array, own: pa.Array, part: Cells, whose: str) -> pa.Array | None:
    """Each of `own` as `theirs` would spell it. None unless both hold only dates."""
    wanted = _date_formats(theirs)
    if not wanted or not (found := _date_formats(own)):
        return None
    # With a format in common, only the zeros in 01/02/2024 can differ, whichever day that is.
    if common := [each for each in wanted if each in found]:
        wanted = found = common[:1]
    elif len(wanted) > 1 or len(found) > 1 or "%y" in wanted[0] + found[0]:
        raise InputError(
            f"{part.table.name}, column {quote(part.column)}: dates are written like "
            f"{quote(own[0])}, but like {quote(theirs[0])} in {whose}, and the order of day and "
            "month or the century is not certain. Write the dates in one form, such as 2024-01-31."
        )
    times = _parsed(own, found[0])
    known = pc.index_in(pa.array(times), pa.array(_parsed(theirs, wanted[0])))
    new = own if common else pa.array(times.strftime(wanted[0]).tolist(), own.type)
    # A format without the time of day must not merge moments that differ.
    new = pc.if_else(np.asarray(_parsed(new, wanted[0]) == times), new, own)
    return pc.if_else(numerals.among(own, theirs), own, pc.coalesce(theirs.take(known), new))


def _check_encoding(theirs: pa.Array, own: pa.Array, part: Cells, whose: str) -> None:
    """Refuse a value that is one of `theirs` in another encoding: one source was misread."""

    def unshared(values: pa.Array, others: pa.Array) -> list[str]:
        keep = ~np.asarray(pc.string_is_ascii(values)) & ~numerals.among(values, others)
        return list(pc.filter(values, keep)[:_MOST_COMPARED].to_pylist())

    def as_bytes(value: str) -> set[bytes]:
        found = set()
        for encoding in ENCODINGS:
            with suppress(UnicodeError):
                found.add(value.encode(encoding))
        return found

    encoding = part.table.encoding
    if encoding is None or not encoding.guessed:
        return
    by_bytes = {data: value for value in unshared(theirs, own) for data in as_bytes(value)}
    for value in unshared(own, theirs):
        if other := by_bytes.get(value.encode(encoding.name, "replace")):
            raise InputError(
                f"{part.table.name}, column {quote(part.column)}: read as {encoding.name}, it has "
                f"{quote(value)} where {whose} has {quote(other)}, so an encoding was misjudged. "
                "Name it with --encoding, or save the files as UTF-8."
            )

"""Recognise numbers and missing values in Arrow arrays of text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

# What pandas.read_csv takes as missing, "?", and the errors of spreadsheets.
MARKERS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None"}
    | {"#N/A", "#N/A N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
)
# Among numbers these cannot be categories, so more spellings count, in any letter case.
_NO_NUMBER = sorted(
    {marker.lower() for marker in MARKERS} | {".", "..", "-", "--", "–", "—", "n.a.", "\\n", "#nv"}
)
_GROUPING = "[ \u00a0\u2009\u202f'’]"
# What `scan --write` puts in place of a value: [30 to 39], {a or b}.
GENERALISED = r"^(\[.+ to .+\]|\{.+ or .+\})$"
INFINITE = r"(?i)^[+\-−]?(inf|infinity|∞)$"


def _pattern(mark: str) -> str:
    thousands = "," if mark == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}(([{thousands}]\d{{3}})+|({_GROUPING}\d{{3}})+))"
    return rf"^[+\-−]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+\-−]?\d+)?$"


def matches(text: pa.Array, pattern: str) -> Mask:
    """Mark the texts in which the regular expression `pattern` occurs."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def among(text: pa.Array, values: object) -> Mask:
    """Mark the texts that are one of `values`."""
    return np.asarray(pc.is_in(text, pa.array(values).cast(text.type)))


def is_missing(text: pa.Array) -> Mask:
    """Mark the texts that stand for a missing number."""
    return among(pc.ascii_lower(text), _NO_NUMBER)


def is_number(text: pa.Array, marks: str = ".,") -> Mask:
    """Mark the texts that are numbers with one of these decimal marks."""
    return matches(text, "|".join(map(_pattern, marks)))


def marks_that_fit(text: pa.Array) -> str:
    """Return the decimal marks with which all of the texts are numbers."""
    return "".join(
        mark for mark in ".," if is_number(text[:20], mark).all() and is_number(text, mark).all()
    )


def plain(text: pa.Array, mark: str) -> pa.Array:
    """Respell numbers with a decimal point and no grouping, which Arrow parses exactly."""
    if not matches(text, rf"[^0-9e\-{'.' if mark == '.' else ''}]").any():
        return text
    text = pc.replace_substring(text, "," if mark == "." else ".", "")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")
    return pc.replace_substring_regex(text, rf"\+|{_GROUPING}", "")

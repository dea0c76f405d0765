"""Ids: which spellings name one person, and which features look like ids."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.plain import as_texts
from leakgauge.data.records import Features
from leakgauge.data.tables import numerals
from leakgauge.errors import InputError, quote
from leakgauge.stats.arrays import Ints

_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|nbr|no|mrn|ssn|index|unnamed)($|[\W_]))|[a-z]I[Dd]$|号$"
)
_FEWEST_ROWS = 50
_UNSEEN = re.compile(r"[\s\u00ad\u200b-\u200f\u2060\ufeff]+")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.0)?")
_WHOLE = re.compile(r"^(-?\d+)[.,]00?$")
_LEADING_ZEROS = re.compile(r"^'?(\D*?)0*(?=\d)")
ROUNDED_ID = re.compile(r"\d[.,]\d+e\+\d+")
_NOBODY = re.compile(
    r"\W*+(|null|nil|none|n/?a|n\.a|nan|nat|missing|unknown|undefined|notavailable|blank|empty"
    r"|无|空|未知|不详|缺失)\W*|\\n"
)
_MARKERS = {marker.casefold().replace(" ", "") for marker in numerals.MARKERS}


def clean_id(text: str) -> str:
    """Return an id without case or spacing, 1,234.0 as 1234, and the likes of NULL as ""."""
    bare = _UNSEEN.sub("", unicodedata.normalize("NFKC", text).casefold())
    if bare in _MARKERS or _NOBODY.fullmatch(bare):
        return ""
    return _WHOLE.sub(r"\1", bare.replace(",", "") if _GROUPED.fullmatch(bare) else bare)


def person_key(text: str) -> str:
    """Return a clean id without its leading zeros, which spreadsheets strip.

    Taking two people for one only makes a guarantee cover more, while taking one for two hides an
    overlap. The key depends on no other row.
    """
    if text.isascii() and text.isdecimal():
        return text.lstrip("0") or "0"
    return _LEADING_ZEROS.sub(r"\1", clean_id(text))


def person_codes(ids: "pd.Series[Any]", source: str) -> Ints:
    """Number the people in a column of ids, in order of appearance.

    Raises:
        InputError: An id is missing or was rounded. The message shows no id.
    """
    rows, spellings = pd.factorize(as_texts(ids))
    keys = np.array([person_key(text) for text in spellings], dtype=object)
    where = f"{source}, column {quote(ids.name)}"
    if missing := int((keys == "")[rows].sum()):
        raise InputError(
            f"{where}: {missing:,} rows name no person, being empty or a placeholder such as "
            "NULL. Fill in the ids or remove those rows."
        )
    if rounded := int(np.array([bool(ROUNDED_ID.fullmatch(key)) for key in keys])[rows].sum()):
        raise InputError(
            f"{where}: {rounded:,} ids were rounded as numbers, like 1.23E+15, and may have lost "
            "digits. Export the column again, as text."
        )
    return np.asarray(pd.factorize(keys)[0][rows])


def id_like_columns(x: Features, person: str | None = None) -> list[str]:
    """Whole numbers or words that are nearly all different, or often so under an id's name."""
    if not isinstance(x, pd.DataFrame) or len(x) < _FEWEST_ROWS:
        return []
    found = []
    for name, column in x.items():
        values = column.dropna()
        distinct = values.nunique() / len(x)
        if (distinct < 0.1 and name != person) or values.dtype.kind in "bmM":
            continue
        named = name == person or bool(_NAME.search(str(name)))
        if values.dtype.kind in "iuf":
            # A measurement can be all different too, but is not a run of whole numbers.
            serial = distinct > 0.98 and values.max() - values.min() < 20 * len(x)
            likely = (values % 1 == 0).all() and (named or serial)
        else:
            words = not values.head(200).astype(str).str.contains(" ").any()
            likely = named or (words and distinct > 0.9)
        if likely:
            found.append(str(name))
    return found

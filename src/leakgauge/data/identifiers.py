"""Spotting features that look like ids."""

import re

import pandas as pd

from leakgauge.core.records import Features

_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|nbr|no|mrn|ssn|index|unnamed)($|[\W_]))|[a-z]I[Dd]$|号$"
)
_FEWEST_ROWS = 50


def id_like(x: Features, person: str | None = None) -> list[str]:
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

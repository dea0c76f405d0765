"""The risk broken down by class or by a column."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Row, Table
from leakgauge.core.metrics import FPR_OF, TPR_1
from leakgauge.core.roc import Roc

# A group's name is a value from the data, and its figures speak of its people.
FEWEST_PER_SIDE = 20
MOST_GROUPS = 40
_MOST_NUMBERS = 12
_BANDS = 5
_POOLED = "(smaller groups together)"


def by_group(id_: str, title: str, values: "pd.Series[Any]", scores: Floats, truth: Mask) -> Table:
    """A row for each group with enough records, and one for the rest if they are enough."""
    codes, names = pd.factorize(values, sort=True, use_na_sentinel=False)
    sizes = np.minimum(
        *(np.bincount(codes[side], minlength=len(names)) for side in (truth, ~truth))
    )
    largest = np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
    shown = np.sort(largest[sizes[largest] >= FEWEST_PER_SIDE])
    groups = [("(missing)" if pd.isna(names[c]) else str(names[c]), codes == c) for c in shown]
    rest = ~np.isin(codes, shown)
    note = ""
    if min((rest & truth).sum(), (rest & ~truth).sum()) >= FEWEST_PER_SIDE:
        groups.append((_POOLED, rest))
    elif rest.any():
        note = f"Groups with under {FEWEST_PER_SIDE} records on either side are not shown."
    rows = [_row(name, inside, scores, truth) for name, inside in groups]
    return Table(id=id_, title=title, note=note, rows=rows)


def banded(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Cut a column of many numbers into bands of about equal size."""
    if not is_numeric_dtype(column) or is_bool_dtype(column):
        return column.astype("string")
    if column.nunique() <= _MOST_NUMBERS:
        return column.convert_dtypes()
    numbers = column.astype(float)
    # Open-ended bands with rounded edges, so that no one's own value is printed.
    inner = sorted({float(f"{q:.4g}") for q in numbers.quantile(np.arange(1, _BANDS) / _BANDS)})
    names = [f"over {low:g}, up to {high:g}" for low, high in pairwise(inner)]
    names = [f"up to {inner[0]:g}", *names, f"over {inner[-1]:g}"]
    return pd.cut(numbers, [-np.inf, *inner, np.inf], labels=names)


def _row(name: str, inside: Mask, scores: Floats, truth: Mask) -> Row:
    members = scores[inside & truth]
    own = Roc.of(members, scores[inside & ~truth])
    return Row(
        name=name,
        metrics={
            "members": Estimate.exact(len(members)),
            "identified": Roc.of(members, scores[~truth]).tpr_at(FPR_OF[TPR_1]),
            TPR_1: own.tpr_at(FPR_OF[TPR_1]),
            "auc": own.auc(),
        },
    )

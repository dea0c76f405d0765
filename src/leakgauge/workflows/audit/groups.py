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
from leakgauge.core.units import Units

# A group's name is a value from the data, and its figures speak of its people.
FEWEST_PER_SIDE = 20
MOST_GROUPS = 40
_MOST_NUMBERS = 12
_BANDS = 5
_POOLED = "(smaller groups together)"


def by_group(
    id_: str, title: str, values: "pd.Series[Any]", units: Units, scores: Floats, truth: Mask
) -> Table:
    """A row for each group with enough units, and one for the rest if they are enough.

    `values` is by record, so a person counts in each group that one of their records is in.
    """
    codes, names = pd.factorize(values, sort=True, use_na_sentinel=False)
    group, unit = np.unique(np.stack([codes, units.codes]), axis=1)
    counts = (np.bincount(group[side[unit]], minlength=len(names)) for side in (truth, ~truth))
    sizes = np.minimum(*counts)
    largest = np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
    shown = np.sort(largest[sizes[largest] >= FEWEST_PER_SIDE])
    groups = [
        ("(missing)" if pd.isna(names[code]) else str(names[code]), units.any(codes == code))
        for code in shown
    ]
    rest, note = units.any(~np.isin(codes, shown)), ""
    if min((rest & truth).sum(), (rest & ~truth).sum()) >= FEWEST_PER_SIDE:
        groups.append((_POOLED, rest))
    elif rest.any():
        note = f"Groups with under {FEWEST_PER_SIDE} members or non-members are not shown."
    outsiders = scores[~truth]
    rows = [
        _row(name, scores[inside & truth], scores[inside & ~truth], outsiders)
        for name, inside in groups
    ]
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


def _row(name: str, members: Floats, others: Floats, outsiders: Floats) -> Row:
    """`others` are the group's own non-members, and `outsiders` those of all groups."""
    fpr, own = FPR_OF[TPR_1], Roc.of(members, others)
    return Row(
        name=name,
        metrics={
            "members": Estimate.exact(len(members)),
            "identified": Roc.of(members, outsiders).tpr_at(fpr),
            "false_alarms": Roc.of(others, outsiders).tpr_at(fpr),
            TPR_1: own.tpr_at(fpr),
            "auc": own.auc(),
        },
    )

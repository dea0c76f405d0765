"""The column that the attribute check asks about: where it is, and which values are tried."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.domain import WIDEST_TABLE, FeatureDomain, as_table, one_hot_groups
from leakgauge.data.neighbours import embed
from leakgauge.data.records import Features, Records, take
from leakgauge.data.sources import Dataset
from leakgauge.errors import InputError, quote
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.seeds import subseed

MOST_VALUES = 32
_FEW_NUMBERS, _BANDS, _TRIES_PER_BAND = 12, 5, 4
_MOST_CATEGORIES = 60


@dataclass(frozen=True, kw_only=True)
class SensitiveAttribute:
    """A column, with a row for each of the data's.

    Attributes:
        hidden: The positions of the inputs that hold it: none, one, or a one-hot group.
        values: Each row's value or band, numbered from the commonest. -1 is too rare to be tried.
        donors: For each value, the rows whose hidden inputs are tried in the others.
        banded: Whether it is a number that was cut into bands.
    """

    name: str
    hidden: list[int]
    values: Ints
    donors: list[Ints]
    banded: bool

    def written(self, x: Features, donor: Features) -> Features:
        """A copy of `x` in which every record has the hidden inputs of the one record `donor`."""
        x = x.copy()
        if isinstance(x, pd.DataFrame):
            donor = take(donor, np.zeros(len(x), dtype=int))
            for name in x.columns[self.hidden]:
                x[name] = donor[name]
        else:
            x[:, self.hidden] = donor[:, self.hidden]
        return x

    def facts(self, records: Records, seed: int) -> tuple[Floats, Mask]:
        """The other inputs and the label as numbers, and which of them are codes."""
        x = records.x
        if self.hidden:
            x = as_table(x).drop(columns=as_table(x).columns[self.hidden])
        if FeatureDomain.suits(x) and x.ndim == 2 and x.shape[1] <= WIDEST_TABLE:
            points = FeatureDomain.of(x).read(x)
            # Far below all others, a missing number can be split off like any value.
            numbers, codes = np.nan_to_num(points.numbers, nan=-1e3), points.levels
        else:
            numbers, codes = embed(x, subseed(seed, "embedding")), np.zeros((len(records), 0), int)
        facts = np.column_stack([np.minimum(codes, _MOST_CATEGORIES), numbers, records.y])
        return facts, np.arange(facts.shape[1]) < codes.shape[1]


def find_sensitive_attribute(
    name: str, data: Dataset, ignored: frozenset[str], categories: Collection[str] = ()
) -> SensitiveAttribute:
    """`categories` names columns that the model looks up although they hold numbers."""
    if name in (data.label, data.person):
        role = "label" if name == data.label else "--person column"
        raise InputError(
            f"--secret {quote(name)} is the {role}, which this attacker already knows. Name "
            "another column."
        )
    x, column, hidden = data.records.x, data.context[name], []
    if FeatureDomain.suits(x) and x.ndim == 2:
        table = as_table(x)
        if name in table.columns and name not in ignored:
            hidden = [list(table.columns).index(name)]
            column = table[name]
        else:
            # The model may know its inputs by position alone.
            hidden = [at for at in range(table.shape[1]) if _same(table.iloc[:, at], column)][:1]
        groups = one_hot_groups(table.infer_objects()) if hidden else []
        hidden = next((group for group in groups if hidden[0] in group), hidden)

    # Bands of codes would leave most of the codes untried.
    numeric = column.dtype.kind in "iuf" and name not in categories
    banded = numeric and column.nunique() > _FEW_NUMBERS
    codes = pd.factorize(_bands(column) if banded else column, use_na_sentinel=False)[0]
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_VALUES]
    if len(commonest) < 2:
        raise InputError(f"--secret {quote(name)} has the same value in every row. Name another.")
    values = pd.Index(commonest).get_indexer(pd.Index(codes))
    rows = [np.flatnonzero(values == value) for value in range(len(commonest))]
    donors = [_donors(as_table(x).iloc[own, hidden], own) if hidden else own[:0] for own in rows]
    return SensitiveAttribute(name=name, hidden=hidden, values=values, donors=donors, banded=banded)


def _same(one: "pd.Series[Any]", other: "pd.Series[Any]") -> bool:
    return bool(((one.astype(object) == other.astype(object)) | (one.isna() & other.isna())).all())


def _bands(column: "pd.Series[Any]") -> Floats:
    """Fifths, except that a value as common as that, such as an income of 0, has its own band."""
    numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    common = distinct[counts * _BANDS >= counts.sum()]
    rest = ~np.isin(numbers, common) & ~np.isnan(numbers)
    cuts = np.quantile(numbers[rest], np.linspace(0, 1, max(_BANDS - len(common), 2) + 1)[1:-1])
    own = -1 - np.searchsorted(common, numbers)
    return np.where(rest, np.searchsorted(cuts, numbers), np.where(np.isnan(numbers), np.nan, own))


def _donors(inputs: pd.DataFrame, rows: Ints) -> Ints:
    """Rows with different hidden inputs: a one-hot group's commonest, or a band's even steps."""
    keys = pd.util.hash_pandas_object(inputs, index=False).to_numpy()
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    if inputs.shape[1] > 1 or len(first) <= _TRIES_PER_BAND:
        return rows[first[np.argsort(-counts, kind="stable")[: 2 * _TRIES_PER_BAND]]]
    middles = (np.arange(_TRIES_PER_BAND) + 0.5) / _TRIES_PER_BAND
    chosen = np.argsort(inputs.iloc[:, 0].to_numpy(float))[(middles * len(rows)).astype(int)]
    return np.asarray(rows[chosen[np.unique(keys[chosen], return_index=True)[1]]])

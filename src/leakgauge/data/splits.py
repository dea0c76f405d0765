"""Random splits."""

from dataclasses import replace

import numpy as np
import pandas as pd

from leakgauge.core.arrays import Floats, Ints, Mask, Values
from leakgauge.core.records import Records
from leakgauge.core.units import Units
from leakgauge.data.labels import label_key
from leakgauge.data.plain import plain_table


def deal(strata: Values, folds: int, rng: np.random.Generator) -> Ints:
    """A random fold for each record, dealt like cards so that each stratum spreads evenly."""
    order = np.lexsort((rng.random(len(strata)), strata))
    fold = np.empty(len(strata), dtype=np.int64)
    fold[order] = rng.permutation(folds)[np.arange(len(strata)) % folds]
    return fold


def deal_units(strata: Values, units: Units, folds: int, rng: np.random.Generator) -> Ints:
    """A random fold for each record, the same for all records of a unit."""
    return deal(strata[units.first], folds, rng)[units.codes]


def four_fifths(strata: Values, units: Units, rng: np.random.Generator) -> Mask:
    """The records to train on when no holdout is given."""
    return np.asarray(deal_units(strata, units, 5, rng) > 0)


def lots(records: Records, seed: int, purpose: str, groups: Values | None = None) -> Floats:
    """A random number from 0 to 1 for each record, the same for all records of a unit.

    It is a hash of all the unit's records and of how many identical units come before it. So adding
    a unit adds that unit to one part of a split and changes no part otherwise, which differential
    privacy needs. `groups` is anything else that decides where a record goes, such as its site.
    Units that differ in it are not identical.
    """
    # Types and class numbers depend on the other records, so the values are hashed without them.
    x = plain_table(records.x) if isinstance(records.x, pd.DataFrame) else records.x
    y = records.y
    if records.classes is not None:
        y = np.array([str(label_key(label)) for label in records.classes.tolist()], object)[y]
    rows = replace(records, x=x, y=y).row_hashes().astype(np.uint64)
    content = _unit_hashes(rows, records.units)
    table = pd.DataFrame({"content": content, "draw": f"{seed} {purpose}"})
    # A group's number can depend on which other groups there are, so it is not hashed into the lot.
    where = np.zeros(len(records), np.uint64) if groups is None else pd.util.hash_array(groups)
    placed = _unit_hashes(pd.util.hash_array(rows) + where, records.units)
    table["copy"] = table.groupby([content, placed]).cumcount()
    hashes = pd.util.hash_array(pd.util.hash_pandas_object(table, index=False).to_numpy())
    return np.asarray(hashes / 2.0**64)[records.units.codes]


def _unit_hashes(hashes: Values, units: Units) -> Values:
    """Hash each unit's records' hashes, in any order. A lone record keeps its own."""
    if not units.grouped:
        return hashes
    # Row hashes are nearly linear in the cells, so sums of them could collide unless mixed first.
    mixed = np.where(units.sizes[units.codes] > 1, pd.util.hash_array(hashes), hashes)
    total = np.zeros(len(units), np.uint64)
    np.add.at(total, units.codes, mixed)
    return total


def sample_units(chosen: Mask, units: Units, most: int, rng: np.random.Generator) -> Mask:
    """Of the `chosen` records, random whole units that have about `most` records between them."""
    if chosen.sum() <= most:
        return chosen
    order = rng.permutation(np.flatnonzero(units.any(chosen)))
    kept = np.zeros(len(units), dtype=bool)
    kept[order[: np.searchsorted(units.sizes[order].cumsum(), most) + 1]] = True
    return chosen & kept[units.codes]


def sample(rows: Ints, most: int, rng: np.random.Generator) -> Ints:
    """At most `most` of `rows`, drawn at random and kept in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(rng.choice(len(rows), most, replace=False))]

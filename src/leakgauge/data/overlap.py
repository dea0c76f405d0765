"""Finding records that are in both the training set and the holdout."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leakgauge.data.neighbours import Neighbours
from leakgauge.data.records import Records, is_sparse
from leakgauge.data.text_column import is_text, word_counts
from leakgauge.stats.arrays import Floats, Ints, Mask

# A record is too specific to recur by chance if the training set would hold this few copies of
# it, were its columns independent. The margin below 1 allows for columns that are not.
_SPECIFIC = 1e-7
# Copies of specific records in more of the holdout than this mean that the source had duplicates.
_WIDESPREAD = 0.01
# A text with this many copies is a standard phrase, however long it is.
_BOILERPLATE = 10
# A record is unusual if independent columns would give it fewer copies than this. In real tables
# far under this share of the unusual records recur.
_UNUSUAL, _RECURRING, _FEWEST_UNUSUAL = 0.1, 0.4, 20
_TWIN = 0.2
_SHUFFLES = 60
_SIGMAS = 4


@dataclass(frozen=True)
class Overlap:
    """What the two sets share.

    Attributes:
        beyond_chance: How many holdout records, or people, are in the training set too.
        left_out: The records, of either set, that should not be scored.
    """

    beyond_chance: int
    left_out: Mask


def find_overlap(pool: Records, member: Mask, rng: np.random.Generator) -> Overlap:
    """Shared records or, where people are known, the people who have any or are in both sets."""
    found = Overlap(0, np.zeros(len(pool), dtype=bool))
    if pool.has_features:
        found = _shared_records(pool, member, rng)
    if pool.person is None:
        return found
    units = pool.units
    both = units.any(member) & units.any(~member)
    left_out = both | units.any(found.left_out)
    others = int((left_out & ~both & units.any(~member)).sum())
    return Overlap(int(both.sum()) + min(others, found.beyond_chance), left_out[units.codes])


def _shared_records(pool: Records, member: Mask, rng: np.random.Generator) -> Overlap:
    """Tell shared records from the repeats that any table of few categories has.

    Two signs count. Records repeat across the sets more than within them, as when rows were
    copied. Or they are too specific to recur, as when duplicates were split at random.
    """
    _, kind = np.unique(pool.row_hashes(), return_inverse=True)
    shared = _in_both(kind, member)
    if not shared.any():
        return Overlap(0, shared)
    specific = are_copies(pool, shared, int(member.sum()))
    count = int((specific & ~member).sum())
    surplus = _surplus(kind, member, rng)
    # Then the copies cannot be told from the chance repeats among them, and all go.
    indistinct = surplus > count or count > _WIDESPREAD * (~member).sum()
    return Overlap(max(count, surplus), shared if indistinct else specific)


def are_copies(pool: Records, repeats: Mask, size: int) -> Mask:
    """Mark those of the `repeats` that a set of `size` records would not hold again by chance.

    Such a record is very specific, or belongs to a class that was oversampled.
    """
    copies = repeats.copy()
    if not repeats.any():
        return copies
    copies[repeats] = _log_chance(pool, repeats) + np.log(size) < np.log(_SPECIFIC)
    _, first, kind = np.unique(pool.row_hashes(), return_index=True, return_inverse=True)
    if is_text(pool.x):
        copies &= np.bincount(kind)[kind] < _BOILERPLATE
    return np.asarray(copies | (repeats & _oversampled(pool, first, kind)))


def _oversampled(pool: Records, first: Ints, kind: Ints) -> Mask:
    """Mark each class in which many of the unusual records recur, in more than one unit.

    `kind` numbers the distinct records, and `first` has a row of each.
    """
    person, strata = pool.units.codes, pool.strata
    unusual = np.isin(np.arange(len(pool)), first)
    unusual[unusual] = _log_chance(pool, unusual) + np.log(len(first)) < np.log(_UNUSUAL)
    recurs = np.isin(kind, kind[person != person[first[kind]]])
    counts, recurring = (np.bincount(strata, rows) for rows in (unusual, unusual & recurs))
    return np.asarray(((counts >= _FEWEST_UNUSUAL) & (recurring > _RECURRING * counts))[strata])


def near_copies(neighbours: Neighbours, member: Mask) -> int:
    """Holdout records that all but equal a member, beyond chance: copies rounded on the way, say.

    Twins are two records far nearer to each other than to any third. After a random split they
    lie in different sets no more often than any two records do.
    """
    other, distance = neighbours.index[:, 0], neighbours.distance
    own = np.arange(len(other))
    twins = (other[other] == own) & (own < other) & (distance[:, 0] < _TWIN * distance[:, 1])
    chance = 2 * member.mean() * (1 - member.mean())
    surplus = (member != member[other])[twins].sum() - chance * twins.sum()
    if surplus <= _SIGMAS * np.sqrt(twins.sum() * chance * (1 - chance)) or twins.sum() < 10:
        return 0
    return round(float(surplus / (1 - chance)))


def _in_both(kind: Ints, member: Mask) -> Mask:
    inside, outside = np.zeros((2, kind.max() + 1), dtype=bool)
    inside[kind[member]] = True
    outside[kind[~member]] = True
    return np.asarray((inside & outside)[kind])


def _surplus(kind: Ints, member: Mask, rng: np.random.Generator) -> int:
    """Holdout records that repeat a member beyond chance, or 0 if a random split explains them."""
    repeated = np.bincount(kind)[kind] > 1
    kinds = np.unique(kind[repeated], return_inverse=True)[1]

    def matches(side: Mask) -> int:
        return int((_in_both(kinds, side) & ~side).sum())

    observed = matches(member[repeated])
    shuffled = [matches(rng.choice(member, len(kinds), replace=False)) for _ in range(_SHUFFLES)]
    if observed <= np.mean(shuffled) + _SIGMAS * max(float(np.std(shuffled)), 0.5):
        return 0
    # A new record matches a member as often as a member matches another one (Good and Turing).
    chance = float(np.mean(np.bincount(kind[member])[kind[member]] > 1))
    holdout = int((~member).sum())
    estimate = (observed - chance * holdout) / (1 - chance) if chance < 1 else 0
    return round(max(estimate, observed - float(np.mean(shuffled))))


def _log_chance(pool: Records, rows: Mask) -> Floats:
    """The log-probability of the chosen records under independent columns.

    A column's majority value is free, so that a one-hot group counts once and not once a column.
    """
    x = word_counts(pool.x) if is_text(pool.x) else pool.x
    if is_sparse(x):
        shares = np.bincount(x.indices, minlength=x.shape[1]) / len(pool)
        costs = np.where(shares < 0.5, np.log(np.maximum(shares, 1e-300)), 0.0)
        return np.asarray((x[rows] != 0) @ costs)
    table = pd.DataFrame(x.reshape(len(x), -1) if isinstance(x, np.ndarray) else x)
    total = np.zeros(int(rows.sum()))
    for _, column in table.items():
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        shares = (np.bincount(codes) / len(codes))[codes[rows]]
        total += np.where(shares < 0.6, np.log(shares), 0.0)
        if total.max() < 2 * np.log(_SPECIFIC / len(pool)):
            break
    return total

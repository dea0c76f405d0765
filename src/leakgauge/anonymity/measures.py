"""Measure k-anonymity, l-diversity and t-closeness.

A group is an equivalence class: the rows that agree on the quasi-identifiers.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from leakgauge.anonymity.columns import OrderedValues
from leakgauge.stats.arrays import Floats, Ints, Mask

LARGEST_COMBINATION = 3
_SEARCH_CELLS = 30_000_000


def joint_codes(columns: Iterable[Ints]) -> Ints:
    """Return a code for each row, shared by the rows that agree on all of `columns`.

    Codes count from 0 in order of appearance.
    """
    key: Ints = np.zeros(1, np.int64)
    span = 1
    for codes in columns:
        size = int(codes.max()) + 1
        if span * size >= 2**63:
            key, seen = pd.factorize(key)
            span = len(seen)
        key, span = key * size + codes, span * size
    return pd.factorize(key)[0]


def first_occurrences(codes: Ints) -> Mask:
    """Mark the first row with each of the codes that `joint_codes` gave."""
    return np.diff(np.maximum.accumulate(codes), prepend=-1) > 0


def count_pairs(groups: Ints, values: Ints) -> tuple[Ints, Ints, Ints]:
    """Return each distinct pair of a group and a value, sorted, and how many rows hold it."""
    size = int(values.max()) + 1
    keys, counts = np.unique(groups.astype(np.int64) * size + values, return_counts=True)
    return keys // size, keys % size, counts


@dataclass(frozen=True, eq=False)
class EquivalenceClasses:
    """The groups of rows that agree on the quasi-identifiers, and their sizes.

    `codes` has each row's group, from `joint_codes`, and `person` says whose row it is. Without
    `person`, each row counts as another person.
    """

    codes: Ints
    person: Ints | None = None

    @cached_property
    def rows(self) -> Ints:
        return np.bincount(self.codes)

    @cached_property
    def sizes(self) -> Ints:
        """The number of people in each group."""
        return (
            self.rows
            if self.person is None
            else np.bincount(count_pairs(self.codes, self.person)[0])
        )

    @property
    def k(self) -> int:
        return int(self.sizes.min())

    def below(self, k: int) -> int:
        """Count the rows in groups of fewer than `k` people."""
        return int(self.rows[self.sizes < k].sum())

    def histories(self) -> tuple[Ints, Ints]:
        """Return a code for the set of groups that each person's rows are in, and its size."""
        if self.person is None:
            return self.codes, np.ones_like(self.codes)
        person, group, _ = count_pairs(self.person, self.codes)
        starts = np.flatnonzero(np.diff(person, prepend=-1))
        # A sum of 64-bit hashes stands for the set.
        sums = np.add.reduceat(pd.util.hash_array(group + 1), starts)
        return pd.factorize(sums)[0], np.bincount(person)


def l_diversity(groups: Ints, sensitive: OrderedValues) -> Ints:
    """Count each group's distinct sensitive values. A missing one hides nobody, so is left out."""
    group, value, _ = count_pairs(groups, sensitive.codes)
    return np.bincount(group, value < sensitive.known).astype(np.int64)


def t_closeness(groups: Ints, sensitive: OrderedValues) -> float:
    """Return the largest earth mover's distance from a group's values to the table's.

    The definition is that of Li et al. 2007.
    """
    values, ordered = sensitive.codes, sensitive.order == "numbers"
    if ordered:
        known = values < sensitive.known
        groups, values = groups[known], values[known]
    overall = np.bincount(values) / len(values)
    group, value, count = count_pairs(groups, values)
    size = np.bincount(groups)[group]
    if not ordered:
        return float(np.bincount(group, np.maximum(count / size - overall[value], 0)).max())
    before = (np.cumsum(np.bincount(groups)) - np.bincount(groups))[group]
    level = (np.cumsum(count) - before) / size
    first = np.diff(group, prepend=-1) > 0
    end = np.where(np.roll(first, -1), len(overall), np.roll(value, -1))
    # A group's distribution function is 0 up to its first value, and level from each to the next.
    below = np.cumsum(overall)
    area = _area_between(level, value, end, below) + first * _area_between(
        0 * level, 0 * value, value, below
    )
    return float(np.bincount(group, area).max() / max(len(overall) - 1, 1))


def _area_between(level: Floats, start: Ints, end: Ints, rising: Floats) -> Floats:
    """The sum of |level - rising[i]| from `start` up to `end`, without visiting each i."""
    total = np.concatenate([[0], np.cumsum(rising)])
    cross = np.clip(np.searchsorted(rising, level), start, end)
    area: Floats = level * (2 * cross - start - end) + total[start] + total[end] - 2 * total[cross]
    return area


def count_singled_out(
    columns: Mapping[str, Ints], groups: EquivalenceClasses
) -> dict[tuple[str, ...], int]:
    """Count the rows that each combination of a few columns leaves alone in their group.

    On a small table all are tried. On a large one, only the best of each size are extended.
    """
    # Rows that agree on all columns agree on any of them, so one stands for its group.
    one = first_occurrences(groups.codes)
    codes = {name: column[one] for name, column in columns.items()}
    whose = np.arange(one.sum()) if groups.person is None else groups.person[one]
    shared = groups.sizes > 1
    width = max(1, _SEARCH_CELLS // (len(codes) * max(len(whose), 10_000)))

    def score(names: tuple[str, ...]) -> tuple[int, int]:
        joint = joint_codes(codes[name] for name in names)
        others = shared | (whose != whose[first_occurrences(joint)][joint])
        crowded = np.bincount(joint, others) > 0
        return int(groups.rows[~crowded[joint]].sum()), len(crowded)

    found: dict[tuple[str, ...], int] = {}
    best: list[tuple[str, ...]] = [()]
    place = {name: at for at, name in enumerate(codes)}
    for _ in range(LARGEST_COMBINATION):
        wider = (sorted({*old, new}, key=place.__getitem__) for old in best for new in codes)
        scores = {key: score(key) for key in dict.fromkeys(map(tuple, wider)) if key not in found}
        found |= {key: alone for key, (alone, _) in scores.items()}
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:width]
    return found

"""Finding rare training values in a model's arrays, and the members that they single out.

A value's holders are the units (records or people) that have it. A unit's mark is the fewest
holders of any stored value that it has, up to `MIN_HOLDERS`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from leakgauge.data.schema import MIN_HOLDERS
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.evaluation.stored_values.matrix import CHUNK, MemberSplit, ValueMatrix, rounded_keys
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Ints, Mask, Values
from leakgauge.stats.estimate import Estimate

Key = TypeVar("Key")

_PLAIN = np.array([0, 1, -1])


def no_marks(people: MemberSplit) -> Values:
    """Return the marks of units that have no stored rare value."""
    return np.full(len(people.units), MIN_HOLDERS, dtype=np.uint8)


def mark(marks: Values, people: MemberSplit, rows: Ints, holders: Ints) -> None:
    """Lower the marks of the units at `rows`, in place, to their values' numbers of `holders`."""
    fewest = np.minimum(holders, MIN_HOLDERS).astype(np.uint8)
    np.minimum.at(marks, people.units.codes[rows], fewest)


def matches(
    stored: Mapping[Key, ValueMatrix], form: ValueMatrix, people: MemberSplit
) -> Iterator[tuple[Key, Ints, Ints]]:
    """Yield each array's key, the rows of `form` whose rare values it holds, and their holders."""
    precision = {key: min(matrix.bits, form.bits) for key, matrix in stored.items()}
    for bits in set(precision.values()):
        for values, rows, holders in _rare_values(form, bits, people):
            codes, distinct = pd.factorize(values)
            index = pd.Index(distinct)
            for key in (key for key, own in precision.items() if own == bits):
                at = np.concatenate(
                    [(c := index.get_indexer(each))[c >= 0] for each in stored[key].chunks(bits)]
                )
                if len(at):
                    hit = np.zeros(len(distinct), bool)
                    hit[at] = True
                    yield key, rows[hit[codes]], holders[hit[codes]]


def _rare_values(
    form: ValueMatrix, bits: int, people: MemberSplit
) -> Iterator[tuple[Values, Ints, Ints]]:
    """The values that few units have in their column, with their rows and holders, in blocks."""
    count = form.shape[0]
    if form.sparse:
        columns = [(form.values.data, np.repeat(np.arange(count), np.diff(form.values.indptr)))]
    else:
        rows = np.arange(count)
        columns = [(column, rows) for column in form.values.T]
    block, size = [], 0
    for at, (column, rows) in enumerate(columns, 1):
        values = rounded_keys(column, bits)
        holders = people.holders(values, rows)
        # Any file holds a 0 and a 1, and says nothing by it of a one-hot column.
        rare = (
            (holders < MIN_HOLDERS)
            & ~np.isin(values, rounded_keys(_PLAIN, bits))
            & np.isfinite(column)
        )
        block.append((values[rare], rows[rare], holders[rare]))
        size += int(rare.sum())
        if size and (size >= CHUNK or at == len(columns)):
            values, rows, holders = (np.concatenate(part) for part in zip(*block, strict=True))
            yield values, rows, holders
            block, size = [], 0


def singled_out(
    marks: Mapping[Key, Values], truth: Mask, limit: float
) -> Iterator[tuple[Sequence[Key], Estimate]]:
    """Yield the sets of arrays that single out more than `limit` of the members, with that share.

    Arrays that match hardly any holdout records count together. One that matches many by chance,
    as a million weights do, would hide the others, and counts alone.
    """
    noisy = [key for key, own in marks.items() if _is_noisy(own == 1, truth)]
    for key in noisy:
        if (share := _excess(marks[key], truth, intervals.bonferroni_level(len(noisy)))).above(
            limit
        ):
            yield [key], share
    if not (quiet := [key for key in marks if key not in noisy]):
        return
    together = np.minimum.reduce([_calibrate_marks(marks[key], truth) for key in quiet])
    if (share := _excess(together, truth, intervals.LEVEL)).above(limit):
        yield _main_sources({key: marks[key] for key in quiet}, truth, share.value or 0.0), share


def _main_sources(marks: Mapping[Key, Values], truth: Mask, share: float) -> list[Key]:
    """The array that singles out most members, and those that add a tenth of `share` to it."""
    weights = np.where(truth, 1 / truth.sum(), -1 / max((~truth).sum(), 1))
    flagged = {key: _calibrate_marks(own, truth) < MIN_HOLDERS for key, own in marks.items()}
    first, *others = sorted(flagged, key=lambda key: -weights[flagged[key]].sum())
    chief, covered = [first], flagged[first]
    for key in others:
        if weights[flagged[key] & ~covered].sum() >= share / 10:
            chief.append(key)
            covered = covered | flagged[key]
    return chief


def _is_noisy(flagged: Mask, truth: Mask) -> bool:
    return bool(flagged[~truth].sum() > FPR_OF[TPR_1] * (~truth).sum())


def _calibrate_marks(marks: Values, truth: Mask) -> Values:
    """Keep values of one holder, and of several while they flag at most 1% of outsiders."""
    most = max(k for k in range(1, MIN_HOLDERS) if k == 1 or not _is_noisy(marks <= k, truth))
    return np.where(marks <= most, marks, MIN_HOLDERS)


def _excess(marks: Values, truth: Mask, level: float) -> Estimate:
    """The share of members with a rare stored value, less that of the holdout."""
    flagged = _calibrate_marks(marks, truth) < MIN_HOLDERS
    members, others = (
        intervals.proportion(int(flagged[side].sum()), int(side.sum()), level=level)
        for side in (truth, ~truth)
    )
    return intervals.difference(members, others) if others.value else members

"""Finding whole records, and arrays with an entry for each record, among a model's arrays."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import binom, rankdata
from sklearn.neighbors import NearestNeighbors

from leakgauge.evaluation.stored_values.matrix import MemberSplit, ValueMatrix, rounded_keys
from leakgauge.stats.arrays import Floats, Ints, Mask

# How often chance may pass for a stored record, in one comparison of two arrays.
_CHANCE = 1e-7
_FEWEST_ROWS = 20
# Beside the features there may be a constant, an id and the label.
EXTRA_COLUMNS = 3
_MOST_WEIGHED = 200
_NEAR_ROWS, _NEAR_VALUES = 400, 20_000_000
_TWIN, _TWIN_SHARE = 0.2, 1 / 3
_ORDERED_ROWS, _ORDERED_COLUMNS, _SIGMAS = 2_000, 200, 9


def layouts(stored: ValueMatrix, form: ValueMatrix) -> Iterator[ValueMatrix]:
    """Yield each way to read `stored` as rows as wide as `form`'s: transposed, cut or reshaped."""
    width = form.shape[1]
    if form.columns and set(form.columns) <= set(stored.columns):
        yield stored.holding(stored.values[:, [stored.columns.index(c) for c in form.columns]])
        return
    for values in (stored.values, stored.values.T):
        if values.shape[1] == width:
            yield stored.holding(values)
        elif width < values.shape[1] <= width + EXTRA_COLUMNS:
            for start in range(values.shape[1] - width + 1):
                yield stored.holding(values[:, start : start + width])
    size = stored.shape[0] * stored.shape[1]
    if width not in stored.shape and size % width == 0 and not stored.sparse:
        yield stored.holding(stored.values.reshape(-1, width))


def copied_records(
    stored: ValueMatrix, form: ValueMatrix, people: MemberSplit, indices: Sequence[Ints]
) -> Mask:
    """Mark the members' records that are rows of `stored`, unless chance explains the matches.

    `indices` are stored vectors that may say which training records the rows are.
    """
    bits, member = min(stored.bits, form.bits), people.member
    rows, records = stored.row_hashes(bits), form.row_hashes(bits)
    found = np.isin(records, rows)
    if not (found & member).any():
        return found & member
    # In a table of few distinct records no row proves anything, but the list of them does.
    if len(rows) >= _FEWEST_ROWS and len(set(rows)) > (1 if form.shape[1] > 1 else _FEWEST_ROWS):
        own = records[member]
        if len(own) == len(rows) and np.array_equal(np.sort(own), np.sort(rows)):
            return member
        for index in indices:
            if len(index) == len(rows) and np.array_equal(own[index], rows):
                return np.isin(np.arange(len(member)), np.flatnonzero(member)[index])
    only = found & ~np.isin(records, records[~member])
    # One value is no record.
    if form.shape[1] > 1 and only.any():
        alone = found & (people.holders(records, np.arange(len(records))) == 1)
        if _mostly_members(alone, people):
            return found & member
        if _too_specific(form, bits, member, only, tried=len(rows)):
            return only
    return np.zeros_like(member)


def _mostly_members(records: Mask, people: MemberSplit) -> bool:
    """Whether more of these records' owners are members than a random split would give."""
    truth = people.truth[people.units.any(records)]
    return bool(binom.sf(truth.sum() - 1, len(truth), people.truth.mean()) < _CHANCE)


def _too_specific(form: ValueMatrix, bits: int, member: Mask, found: Mask, *, tried: int) -> bool:
    """Whether `tried` rows, drawn column by column from the data, would not hit these records.

    A zero and a column's majority value are free, so that a one-hot group counts once.
    """
    at = np.flatnonzero(found)
    at = at[np.unique(form.row_hashes(bits)[at], return_index=True)[1]][:_MOST_WEIGHED]
    rows, total = rounded_keys(form.dense(at), bits), len(member)
    columns = form.values.tocsc() if form.sparse else form.values
    log_chance, summary = np.full(len(at), np.log(total)), np.ones((4, len(at)), bool)
    for column in np.flatnonzero(rows.any(axis=0)):
        values = columns[:, [column]]
        values = (values.toarray() if form.sparse else values).ravel().astype(np.float64)
        ordered, own = np.sort(rounded_keys(values, bits)), rows[:, column]
        share = (np.searchsorted(ordered, own, "right") - np.searchsorted(ordered, own)) / total
        log_chance += np.where((share < 0.6) & (own != 0), np.log(share), 0.0)
        if len(known := values[member & ~np.isnan(values)]):
            figures = known.min(), known.max(), np.abs(known).max(), np.median(known)
            summary &= rounded_keys(np.array(figures), bits)[:, None] == own
    # Where columns rise together, a scaler's maximum or median is one record's.
    chance = np.sort(np.exp(np.minimum(log_chance[~summary.any(axis=0)], 0)))
    return bool(np.any(binom.sf(np.arange(len(chance)), tried, chance) < _CHANCE))


def has_near_copies(stored: ValueMatrix, form: ValueMatrix, people: MemberSplit) -> bool:
    """Return whether the rows of `stored` are members' records, but for rounding or noise.

    A row has a twin when one record is five times nearer to it than any other. Cluster centres and
    weights seldom have one, and a grid's twins are holdout records as often as members.
    """
    rows, width = stored.shape
    if rows < _FEWEST_ROWS or width < 2 or form.shape[0] * width > _NEAR_VALUES:
        return False
    distinct = np.unique(form.row_hashes(form.bits), return_index=True)[1]
    if len(distinct) < _FEWEST_ROWS:
        return False
    sample = np.unique(np.linspace(0, rows - 1, _NEAR_ROWS).astype(int))
    records, asked = (
        np.nan_to_num(each, posinf=0, neginf=0)
        for each in (form.dense(distinct), stored.dense(sample))
    )
    centre, spread = records.mean(axis=0), records.std(axis=0)
    spread[spread == 0] = 1
    search = NearestNeighbors(n_neighbors=2, algorithm="brute").fit((records - centre) / spread)
    distance, nearest = search.kneighbors(((asked - centre) / spread).clip(-1e9, 1e9))
    twins = distinct[nearest[distance[:, 0] < _TWIN * distance[:, 1], 0]]
    if len(twins) < _TWIN_SHARE * len(sample):
        return False
    alone = people.holders(form.row_hashes(form.bits), np.arange(form.shape[0])) == 1
    return _mostly_members(alone & np.isin(np.arange(len(alone)), twins), people)


def follows_training_order(
    stored: ValueMatrix, forms: Sequence[ValueMatrix], member: Mask, limit: float
) -> bool:
    """Return whether `stored` has an entry for each member, in order, that depends on the record.

    This finds what cannot be computed again, such as out-of-bag predictions. Its entries must tell
    more than `limit` of the members apart, which labels and cluster numbers do not.
    """
    count = int(member.sum())
    if count not in stored.shape:
        return False
    stored = stored if stored.shape[0] == count else stored.holding(stored.values.T)
    repeats = np.unique(stored.row_hashes(stored.bits), return_counts=True)[1]
    if (repeats == 1).sum() <= limit * count:
        return False
    rows = np.arange(min(count, _ORDERED_ROWS))
    own, least = _rank_differences(stored, rows), _SIGMAS / np.sqrt(len(rows))
    others = (_rank_differences(form, np.flatnonzero(member)[rows]) for form in forms)
    return any((np.abs(own.T @ other) > least).any() for other in others)


def _rank_differences(matrix: ValueMatrix, rows: Ints) -> Floats:
    """Each column's changes in rank from row to row, of length 1. Trends then match nothing."""
    step = matrix.shape[1] // _ORDERED_COLUMNS + 1
    values = matrix.holding(matrix.values[rows][:, ::step]).dense(slice(None))
    steps = np.diff(rankdata(np.nan_to_num(values), axis=0), axis=0)
    # Two columns that seldom change can do so together by chance.
    steps = steps[:, np.minimum((steps > 0).mean(axis=0), (steps < 0).mean(axis=0)) > 0.1]
    return np.asarray(steps / np.linalg.norm(steps, axis=0))

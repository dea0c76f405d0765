"""Records of one training set that stand in for each other: copies, near copies and blends.

A record that is left out while its twin trains looks like a member, so cross-validation would find
no leak. Twins come from oversampling, and from repeated measurements of one person.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from leakgauge.data.neighbours import embed
from leakgauge.data.overlap import are_copies
from leakgauge.data.plain import plain_table
from leakgauge.data.records import Records, is_sparse, take
from leakgauge.data.splits import sample_rows
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.seeds import stream
from leakgauge.stats.units import Units

# Specific copies in more of the table than this mean that any repeat may be a copy.
_WIDESPREAD = 0.01
# Near copies are at most this far from a record, as a share of the distance to the next one.
_GAP, _NEIGHBOURS = 0.35, 40
# Tables of a few categories and one number have such gaps around a third of their records.
_CLUSTERED, _CLASSES_TRIED = 0.6, 12
_FEWEST, _SAMPLE = 20, 300
_STRAIGHT, _BLENDED, _BLEND_NEIGHBOURS = 1e-6, 0.1, 12


def linked_units(records: Records) -> Units:
    """Group the records that no split may part: a person's, and copies or near copies."""
    if not records.has_features:
        return records.units
    person = records.units.codes
    links = [_copies(records), *([_near_copies(records)] if records.person is None else [])]
    first, second = (person[ends] for ends in np.hstack(links))
    people = len(records.units)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(people, people))
    return Units.of(connected_components(graph, directed=False)[1][person], len(records))


def _classes(records: Records, among: Mask) -> Iterator[Ints]:
    """Yield the rows `among` each class that has enough of them to judge."""
    strata = records.strata
    for stratum in np.flatnonzero(np.bincount(strata[among]) >= _FEWEST):
        yield np.flatnonzero(among & (strata == stratum))


def _copies(records: Records) -> Ints:
    """Pair each exact copy with its original, leaving out the repeats that chance explains."""
    _, first, kind = np.unique(records.row_hashes(), return_index=True, return_inverse=True)
    original, person = first[kind], records.units.codes
    repeated = np.isin(kind, kind[person != person[original]])
    copied = are_copies(records, repeated, len(records))
    if copied.mean() > _WIDESPREAD:
        copied = repeated
    return np.array([np.flatnonzero(copied), original[copied]])


def _near_copies(records: Records) -> Ints:
    """Pair the records of each tight cluster, if most of some class lies in such clusters."""
    none, rng = np.empty((2, 0), dtype=np.int64), stream(0, "near copies")
    points = embed(records.x, 0)
    _, distinct, kind = np.unique(points, axis=0, return_index=True, return_inverse=True)
    # On a line or a plane, chance makes gaps too.
    if len(distinct) < 2 * _FEWEST or (np.ptp(points, axis=0) > 0).sum() < 3:
        return none
    search = NearestNeighbors(algorithm="brute").fit(points[distinct])

    def clusters(rows: Ints) -> Ints:
        """Pair each row with all its neighbours before the last wide gap in their distances."""
        distance, index = search.kneighbors(points[rows], min(_NEIGHBOURS, len(distinct) // 4))
        gaps = distance[:, 1:-1] < _GAP * distance[:, 2:]
        at, rank = np.nonzero(gaps[:, ::-1].cumsum(axis=1)[:, ::-1])
        return np.array([rows[at], distinct[index[at, rank + 1]]])

    is_first = np.isin(np.arange(len(records)), distinct)
    smallest = sorted(_classes(records, is_first), key=len)[:_CLASSES_TRIED]
    samples = (sample_rows(rows, _SAMPLE, rng) for rows in smallest)
    if not any(np.isin(rows, clusters(rows)[0]).mean() > _CLUSTERED for rows in samples):
        return none
    return np.hstack([clusters(distinct), [np.arange(len(records)), distinct[kind.ravel()]]])


def blended_share(records: Records) -> float:
    """Return the largest share of a class that was interpolated, as by SMOTE, or 0 if none was.

    Such a record lies on the straight line between two of its neighbours. Rounding hides that.
    """
    x, rng = records.x, stream(0, "blends")
    if x.ndim != 2 or is_sparse(x) or not records.has_features:
        return 0.0
    shares = [0.0]
    for rows in _classes(records, np.ones(len(records), dtype=bool)):
        numbers = plain_table(take(x, rows)).select_dtypes("number").to_numpy(dtype=float)
        # Whole numbers line up by chance.
        numbers = np.nan_to_num(numbers, posinf=0, neginf=0)
        points = np.unique(numbers[:, (numbers % 1 != 0).any(axis=0)], axis=0)
        if len(points) >= _FEWEST and points.shape[1] >= 3:
            asked = sample_rows(np.arange(len(points)), _SAMPLE, rng)
            shares.append(
                float(_lies_between(points / points.std(axis=0).clip(1e-12), asked).mean())
            )
    return max(shares) if max(shares) > _BLENDED else 0.0


def _lies_between(points: Floats, asked: Ints) -> Mask:
    search = NearestNeighbors(n_neighbors=_BLEND_NEIGHBOURS + 1, algorithm="brute").fit(points)
    steps = points[search.kneighbors(points[asked])[1][:, 1:]] - points[asked, None]
    # A step along one or two columns, as on a grid, shows nothing.
    steps *= ((steps != 0).sum(axis=2) >= 3)[..., None]
    steps /= np.linalg.norm(steps, axis=2, keepdims=True).clip(1e-300)
    return np.asarray((steps @ steps.transpose(0, 2, 1)).min(axis=(1, 2)) < _STRAIGHT - 1)

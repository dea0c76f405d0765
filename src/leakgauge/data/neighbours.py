"""Each record's nearest other records, found approximately so that large tables stay cheap."""

from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestNeighbors

from leakgauge.core.arrays import Floats, Ints
from leakgauge.data.splits import sample

COUNT = 10
_CELL = 400
_CELLS_PER_RECORD = 5
_MOST_CANDIDATES = 8_000


@dataclass(frozen=True)
class Neighbours:
    """Positions and distances, a row per record, nearest first."""

    index: Ints
    distance: Floats


def nearest(points: Floats, rng: np.random.Generator) -> Neighbours:
    """Cut the space into cells around random records, and search each cell and its fringe."""
    everyone = np.arange(len(points))
    centres = np.unique(points[sample(everyone, max(len(points) // _CELL, 1), rng)], axis=0)
    cells = _search(centres, points, min(_CELLS_PER_RECORD, len(centres)))[1]
    index = np.empty((len(points), COUNT), dtype=np.int64)
    distance = np.empty(index.shape)
    for cell in np.unique(cells[:, 0]):
        own = np.flatnonzero(cells[:, 0] == cell)
        fringe = np.flatnonzero((cells == cell).any(axis=1))
        near = sample(fringe if len(fringe) > COUNT else everyone, _MOST_CANDIDATES, rng)
        apart, found = _search(points[near], points[own], COUNT + 1)
        # Among duplicates a record need not come first, or appear at all.
        others = np.argsort(near[found] == own[:, None], axis=1, kind="stable")[:, :COUNT]
        index[own] = np.take_along_axis(near[found], others, axis=1)
        distance[own] = np.take_along_axis(apart, others, axis=1)
    return Neighbours(index, distance)


def _search(among: Floats, queries: Floats, count: int) -> tuple[Floats, Ints]:
    distance, index = NearestNeighbors(algorithm="brute").fit(among).kneighbors(queries, count)
    return distance, index

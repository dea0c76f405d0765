"""Each record's nearest other records, found approximately so that large tables stay cheap."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from leakgauge.core.arrays import Floats, Ints
from leakgauge.core.threads import side_by_side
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


def nearest(points: Floats, rng: np.random.Generator, jobs: int | None = 1) -> Neighbours:
    """Cut the space into cells around random records, and search each cell and its fringe."""
    everyone = np.arange(len(points))
    centres = np.unique(points[sample(everyone, max(len(points) // _CELL, 1), rng)], axis=0)
    cells = _search(centres, points, min(_CELLS_PER_RECORD, len(centres)))[1]
    index = np.empty((len(points), COUNT), dtype=np.int64)
    distance = np.empty(index.shape)

    def search(own: Ints, near: Ints) -> None:
        apart, found = _search(points[near], points[own], COUNT + 1)
        # Among duplicates a record need not come first, or appear at all.
        others = np.argsort(near[found] == own[:, None], axis=1, kind="stable")[:, :COUNT]
        index[own] = np.take_along_axis(near[found], others, axis=1)
        distance[own] = np.take_along_axis(apart, others, axis=1)

    searches = []
    for cell, places in pd.Series(cells.ravel()).groupby(cells.ravel()).indices.items():
        fringe = places // cells.shape[1]
        near = sample(fringe if len(fringe) > COUNT else everyone, _MOST_CANDIDATES, rng)
        if len(own := fringe[cells[fringe, 0] == cell]):
            searches.append(partial(search, own, near))
    side_by_side(searches, jobs)
    return Neighbours(index, distance)


def _search(among: Floats, queries: Floats, count: int) -> tuple[Floats, Ints]:
    distance, index = NearestNeighbors(algorithm="brute").fit(among).kneighbors(queries, count)
    return distance, index

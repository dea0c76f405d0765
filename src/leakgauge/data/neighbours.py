"""Embed records of any form as points, and find each one's nearest neighbours."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from leakgauge.data.plain import plain_table, text_columns
from leakgauge.data.records import Features, is_sparse
from leakgauge.data.splits import sample_rows
from leakgauge.runtime.parallel import run_in_threads
from leakgauge.stats.arrays import Floats, Ints

_DIMENSIONS = 64
# A numeric column's spread, where a different category is 1 away.
_SPREAD = 0.6


def embed(x: Features, seed: int) -> Floats:
    """At most 64 coordinates a record. A table's numbers count by rank, as they do in a tree."""
    if is_sparse(x):
        points = x.astype(np.float32)
    elif x.ndim == 1 and x.dtype.kind not in "biuf":
        points = HashingVectorizer(n_features=2**14, dtype=np.float32).transform(map(str, x))
    elif x.ndim > 2:
        points = np.nan_to_num(x.reshape(len(x), -1).astype(np.float32), copy=False)
        points -= points.mean(axis=0)
    else:
        points = _from_table(plain_table(x))
    if points.shape[1] <= _DIMENSIONS:
        return np.asarray(points.toarray() if is_sparse(points) else points)
    left, values, _ = randomized_svd(points, _DIMENSIONS, n_iter=2, random_state=seed)
    return np.asarray(left * values, dtype=np.float32)


def _from_table(table: pd.DataFrame) -> Features:
    texts = text_columns(table)
    numbers = table.drop(columns=texts).to_numpy()
    ranks = rankdata(np.where(np.isnan(numbers), -np.inf, numbers), axis=0).astype(np.float32)
    ranks -= ranks.mean(axis=0)
    ranks *= _SPREAD / np.maximum(ranks.std(axis=0), 1e-9)
    if not texts:
        return ranks
    rows, weights = np.arange(len(table)), np.full(len(table), np.sqrt(0.5), dtype=np.float32)
    one_hot = [sparse.csr_matrix((weights, (rows, pd.factorize(table[c])[0]))) for c in texts]
    return sparse.hstack([sparse.csr_matrix(ranks), *one_hot], format="csr")


COUNT = 10
_CELL = 400
_CELLS_PER_RECORD = 5
_MOST_CANDIDATES = 8_000


@dataclass(frozen=True)
class Neighbours:
    """Positions and distances, a row per record, nearest first."""

    index: Ints
    distance: Floats


def nearest_neighbours(
    points: Floats, rng: np.random.Generator, jobs: int | None = 1
) -> Neighbours:
    """Cut the space into cells around random records, and search each cell and its fringe."""
    everyone = np.arange(len(points))
    centres = np.unique(points[sample_rows(everyone, max(len(points) // _CELL, 1), rng)], axis=0)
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
        near = sample_rows(fringe if len(fringe) > COUNT else everyone, _MOST_CANDIDATES, rng)
        if len(own := fringe[cells[fringe, 0] == cell]):
            searches.append(partial(search, own, near))
    run_in_threads(searches, jobs)
    return Neighbours(index, distance)


def _search(among: Floats, queries: Floats, count: int) -> tuple[Floats, Ints]:
    distance, index = NearestNeighbors(algorithm="brute").fit(among).kneighbors(queries, count)
    return distance, index

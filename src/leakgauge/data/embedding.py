"""Any features as points, so that similar records lie close together."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils.extmath import randomized_svd

from leakgauge.core.arrays import Floats
from leakgauge.core.records import Features, is_sparse
from leakgauge.data.plain import plain_table, text_columns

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

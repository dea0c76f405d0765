"""Random splits."""

import numpy as np

from leakgauge.core.arrays import Ints, Values


def deal(strata: Values, folds: int, rng: np.random.Generator) -> Ints:
    """A random fold for each record, dealt like cards so that each stratum spreads evenly."""
    order = np.lexsort((rng.random(len(strata)), strata))
    fold = np.empty(len(strata), dtype=np.int64)
    fold[order] = rng.permutation(folds)[np.arange(len(strata)) % folds]
    return fold


def sample(rows: Ints, most: int, rng: np.random.Generator) -> Ints:
    """At most `most` of `rows`, drawn at random and kept in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(rng.choice(len(rows), most, replace=False))]

"""Small changes to records of any form."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from leakgauge.data.domain import DomainPoints, FeatureDomain
from leakgauge.data.records import Features, is_sparse
from leakgauge.stats.seeds import stream

COPIES = 8
# In standard deviations of each number.
_NOISE = 0.15
# The share of a record's categories, words or entries that change.
_SHARE = 0.05


def perturbed_copies(x: Features, count: int) -> Iterator[Features]:
    """`count` changed copies of all records. They depend on `x` alone, so models compare fairly."""
    rng = stream(0, "nudges")
    space = FeatureDomain.of(x) if FeatureDomain.suits(x) else None
    for _ in range(count):
        if space is None:
            yield _drop_entries(x, rng)
        else:
            yield space.write(
                perturb(space.read(_shift_pixels(x, rng) if x.ndim > 2 else x), space, rng)
            )


def perturb(points: DomainPoints, space: FeatureDomain, rng: np.random.Generator) -> DomainPoints:
    """Noise on every number, and a few categories drawn anew. A one-hot group moves as one."""
    levels = points.levels.copy()
    # Without numbers to move, most copies would otherwise equal the record.
    share = _SHARE if len(space.numeric) else max(_SHARE, 1 / len(space.choices))
    for k, choice in enumerate(space.choices):
        rows = np.flatnonzero(rng.random(len(points)) < share)
        levels[rows, k] = rng.choice(len(choice.shares), len(rows), p=choice.shares)
    return DomainPoints(points.numbers + _NOISE * rng.standard_normal(points.numbers.shape), levels)


def _shift_pixels(images: Features, rng: np.random.Generator) -> Features:
    """By up to a pixel each way, along the two longest axes: colours may come first or last."""
    for axis in 1 + np.argsort(images.shape[1:], kind="stable")[-2:]:
        size = images.shape[axis]
        images = images.take(np.clip(np.arange(size) + rng.integers(-1, 2), 0, size - 1), axis)
    return images


def _drop_entries(x: Features, rng: np.random.Generator) -> Features:
    """Texts less a few words, or a sparse matrix less a few entries."""
    if is_sparse(x):
        x = x.copy()
        x.data[rng.random(x.nnz) < _SHARE] = 0
        x.eliminate_zeros()
        return x
    texts = [" ".join(w for w in str(text).split() if rng.random() >= _SHARE) for text in x]
    return pd.Series(texts, name=x.name) if isinstance(x, pd.Series) else np.array(texts, x.dtype)

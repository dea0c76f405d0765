"""Random perturbations of records, for label-only membership inference and model extraction."""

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
    """Yield `count` perturbed copies of `x`. They depend on `x` alone, so models compare fairly."""
    rng = stream(0, "nudges")
    domain = FeatureDomain.of(x) if FeatureDomain.suits(x) else None
    for _ in range(count):
        if domain is None:
            yield _drop_entries(x, rng)
        else:
            yield domain.write(
                perturb(domain.read(_shift_pixels(x, rng) if x.ndim > 2 else x), domain, rng)
            )


def perturb(points: DomainPoints, domain: FeatureDomain, rng: np.random.Generator) -> DomainPoints:
    """Add Gaussian noise to each number, and redraw a few categories. A one-hot group is one."""
    levels = points.levels.copy()
    # Without numbers to move, most copies would otherwise equal the record.
    share = _SHARE if len(domain.numeric) else max(_SHARE, 1 / len(domain.choices))
    for k, choice in enumerate(domain.choices):
        rows = np.flatnonzero(rng.random(len(points)) < share)
        levels[rows, k] = rng.choice(len(choice.shares), len(rows), p=choice.shares)
    return DomainPoints(points.numbers + _NOISE * rng.standard_normal(points.numbers.shape), levels)


def _shift_pixels(images: Features, rng: np.random.Generator) -> Features:
    """Shift images by up to a pixel along the two longest axes: colours may be first or last."""
    for axis in 1 + np.argsort(images.shape[1:], kind="stable")[-2:]:
        size = images.shape[axis]
        images = images.take(np.clip(np.arange(size) + rng.integers(-1, 2), 0, size - 1), axis)
    return images


def _drop_entries(x: Features, rng: np.random.Generator) -> Features:
    """Drop a few random words from each text, or a few entries from a sparse matrix."""
    if is_sparse(x):
        x = x.copy()
        x.data[rng.random(x.nnz) < _SHARE] = 0
        x.eliminate_zeros()
        return x
    texts = [" ".join(w for w in str(text).split() if rng.random() >= _SHARE) for text in x]
    return pd.Series(texts, name=x.name) if isinstance(x, pd.Series) else np.array(texts, x.dtype)

"""Examples with their labels, in whatever form a model takes them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from leakgauge.core.arrays import Ints, Values

Features: TypeAlias = Any
"""A data frame, a series of texts, an array or a CSR matrix, with one record per row."""


@dataclass(frozen=True, kw_only=True)
class Records:
    """Features and labels.

    Attributes:
        y: Each record's position in `classes`.
        classes: The labels, as the user's model knows them.
    """

    x: Features
    y: Values
    classes: Values

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Ints) -> Self:
        """A copy of some rows, so that a model that works in place harms nothing."""
        return replace(self, x=take(self.x, rows), y=self.y[rows])

    def batches(self, size: int) -> Iterator[Self]:
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def row_hashes(self) -> Ints:
        """A 64-bit hash of each record's features and label. Equal records hash alike."""
        parts = pd.DataFrame({"x": _row_hashes(self.x), "y": self.y})
        return pd.util.hash_pandas_object(parts, index=False).to_numpy()

    def digest(self) -> str:
        """A SHA-256 fingerprint of the records in their order, whichever file they came from."""
        names = [str(name) for name in self.x.columns] if isinstance(self.x, pd.DataFrame) else []
        head = repr((self.x.shape, names, self.classes.tolist())).encode()
        return hashlib.sha256(head + self.row_hashes().tobytes()).hexdigest()


def is_sparse(x: Features) -> bool:
    return bool(sparse.issparse(x))


def take(x: Features, rows: Ints) -> Features:
    if isinstance(x, pd.DataFrame | pd.Series):
        return x.take(rows).reset_index(drop=True)
    return x[rows]


def stack(parts: Sequence[Features]) -> Features:
    """The rows of each part in turn."""
    if isinstance(parts[0], pd.DataFrame | pd.Series):
        return pd.concat(parts, ignore_index=True)
    return sparse.vstack(parts, format="csr") if is_sparse(parts[0]) else np.concatenate(parts)


def _row_hashes(x: Features) -> Values:
    if is_sparse(x):
        x = x.copy()
        x.sum_duplicates()
        x.eliminate_zeros()
        spans = zip(x.indptr[:-1], x.indptr[1:], strict=True)
        return _digests(x.indices[a:b].tobytes() + x.data[a:b].tobytes() for a, b in spans)
    if isinstance(x, np.ndarray) and x.ndim > 2:
        return _digests(row.tobytes() for row in x)
    return pd.util.hash_pandas_object(pd.DataFrame(x), index=False).to_numpy()


def _digests(rows: Iterator[bytes]) -> Values:
    joined = b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in rows)
    return np.frombuffer(joined, dtype=np.uint64)

"""Examples with their labels, in whatever form a model takes them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from leakgauge.data.polars_frames import to_polars
from leakgauge.stats.arrays import Floats, Ints, Values
from leakgauge.stats.units import Units

Features: TypeAlias = Any
"""A data frame, a series of texts, an array or a CSR matrix, with one record per row."""


@dataclass(frozen=True, kw_only=True)
class LabelColumn:
    """One of several labels that a model predicts. `y` and `classes` are as in `Records`.

    Attributes:
        scale: The standard deviation of a numeric label, which makes its errors comparable.
    """

    name: str
    y: Values
    classes: Values | None
    scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Records:
    """Features and labels.

    Attributes:
        y: Each record's position in `classes`, or its number.
        classes: The labels, as the user's model knows them. None for regression.
        person: Whose each record is, if people rather than records are protected.
        person_column: The name of the column that said so.
        weight: Each record's sample weight in training, if any. NaN in a holdout that has none.
        label_columns: All the labels, if there are several. `y` and `classes` are then the first's.
        polars_schema: The columns' types, if the user gave `x` as a polars frame.
    """

    x: Features
    y: Values
    classes: Values | None
    person: Ints | None = None
    person_column: str | None = None
    weight: Floats | None = None
    label_columns: tuple[LabelColumn, ...] = ()
    polars_schema: Mapping[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def labels(self) -> Values:
        """As the user gave them."""
        return self.y if self.classes is None else self.classes[self.y]

    @property
    def label_matrix(self) -> Values:
        """What a model is fitted on: `labels` or, if there are several, a column for each."""
        if not self.label_columns:
            return self.labels
        return pd.DataFrame(dict(enumerate(own.labels for own in self.per_label()))).to_numpy()

    @property
    def x_as_given(self) -> Features:
        """The features for the user's own code: a polars frame, if they gave one."""
        if self.polars_schema is None or not isinstance(self.x, pd.DataFrame):
            return self.x
        return to_polars(self.x, self.polars_schema)

    @property
    def output_widths(self) -> list[int]:
        """How many columns of a model's outputs each label takes."""
        return [1 if own.classes is None else len(own.classes) for own in self.per_label()]

    def per_label(self) -> list[Self]:
        """The same records with each of their labels alone."""
        alone = (
            replace(self, y=c.y, classes=c.classes, label_columns=()) for c in self.label_columns
        )
        return list(alone) or [self]

    def split_outputs(self, outputs: Floats) -> list[Floats]:
        """Cut a model's outputs into those for each label."""
        return np.split(outputs, np.cumsum(self.output_widths[:-1], dtype=int), axis=1)

    @property
    def has_features(self) -> bool:
        return 0 not in self.x.shape[1:]

    @cached_property
    def units(self) -> Units:
        return Units.of(self.person, len(self))

    @cached_property
    def strata(self) -> Ints:
        """Each record's class or, for regression, the fifth of the range that its label is in."""
        if self.classes is not None:
            return self.y
        return np.searchsorted(np.quantile(self.y, [0.2, 0.4, 0.6, 0.8]), self.y)

    def take(self, rows: Ints) -> Self:
        """A copy of some rows, so that a model that works in place harms nothing."""
        person = None if self.person is None else self.person[rows]
        weight = None if self.weight is None else self.weight[rows]
        return replace(
            self,
            x=take(self.x, rows),
            y=self.y[rows],
            person=person,
            weight=weight,
            label_columns=tuple(replace(each, y=each.y[rows]) for each in self.label_columns),
        )

    def batches(self, size: int) -> Iterator[Self]:
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def row_hashes(self) -> Ints:
        """A 64-bit hash of each record's features and label. Equal records hash alike."""
        parts = pd.DataFrame({"x": _row_hashes(self.x) if self.has_features else 0, "y": self.y})
        parts = parts.assign(**{f"y{at}": c.y for at, c in enumerate(self.label_columns) if at})
        return pd.util.hash_pandas_object(parts, index=False).to_numpy()

    def digest(self) -> str:
        """A SHA-256 fingerprint of the records in their order, with their names and types."""
        frame = isinstance(self.x, pd.DataFrame)
        columns = [(str(n), repr(t)) for n, t in self.x.dtypes.items()] if frame else self.x.dtype
        classes = None if self.classes is None else self.classes.tolist()
        head = repr((type(self.x).__name__, self.x.shape, columns, classes)).encode()
        if self.label_columns:
            head += repr(
                [np.asarray(each.classes).tolist() for each in self.label_columns]
            ).encode()
        weights = b"" if self.weight is None else self.weight.tobytes()
        return hashlib.sha256(head + self.row_hashes().tobytes() + weights).hexdigest()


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

"""Features of a client's update, for attribute, property and membership inference."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgauge.stats.arrays import Floats, Ints

_COMPONENTS = 40
_SKETCHED = 1000
TINY = 1e-30


@dataclass(frozen=True, kw_only=True)
class DenseLayerSlice:
    """Where a dense layer's weights and biases start in an update."""

    weights: int
    biases: int
    outputs: int
    inputs: int

    def matrix(self, updates: Floats) -> Floats:
        part = updates[:, self.weights : self.weights + self.outputs * self.inputs]
        return part.reshape(-1, self.outputs, self.inputs)

    def ratio(self, updates: Floats) -> Floats:
        """Estimate the layer's input from its weight and bias updates: exact for one record."""
        bias = updates[:, self.biases : self.biases + self.outputs]
        mixed = (bias[:, None] @ self.matrix(updates))[:, 0]
        return np.asarray(mixed / (np.square(bias).sum(axis=1, keepdims=True) + TINY))

    def use(self, updates: Floats) -> Floats:
        """Return how much each input's weights moved. A category that no record has moves none."""
        matrix = self.matrix(updates)
        moved = np.einsum("noi,noi->ni", matrix, matrix)
        return np.asarray(np.sqrt(moved / (moved.mean(axis=1, keepdims=True) + TINY)))


@dataclass(frozen=True, kw_only=True)
class UpdateStatistics:
    """The moments and main directions of noise-free shadow updates, which define the features.

    Attributes:
        means: The mean update for each value of the secret.
        axes: Orthonormal directions in which updates vary most, as rows.
    """

    mean: Floats
    variance: Floats
    means: Floats
    axes: Floats
    layer: DenseLayerSlice | None

    @classmethod
    def of(
        cls,
        updates: Iterable[Floats],
        values: Ints,
        layer: DenseLayerSlice | None,
        rng: np.random.Generator,
    ) -> Self:
        """Compute them in one pass over stacks of updates, which are in the order of `values`."""
        flags, seen = np.eye(values.max() + 1, dtype=np.float32)[values], 0
        for stack in updates:
            if not seen:
                # Sums about a rough centre keep their digits in float32.
                centre, size = stack.mean(axis=0), stack.shape[1]
                probe = rng.standard_normal((size, min(_COMPONENTS, size)), dtype=np.float32)
                sums, squares = np.zeros((flags.shape[1], size)), np.zeros(size)
                sketch = np.zeros(probe.shape)
            stack = stack - centre
            sums += flags[seen : seen + len(stack)].T @ stack
            squares += np.einsum("nd,nd->d", stack, stack)
            if seen < _SKETCHED:
                sketch += stack.T @ (stack @ probe)
            seen += len(stack)
        shift = sums.sum(axis=0) / seen
        return cls(
            mean=(centre + shift).astype(np.float32),
            variance=np.maximum(squares / seen - shift**2, 0).astype(np.float32),
            means=(centre + sums / flags.sum(axis=0)[:, None]).astype(np.float32),
            axes=np.linalg.svd(sketch.T, full_matrices=False)[2].astype(np.float32),
            layer=layer,
        )

    @property
    def projected(self) -> int:
        """How many of the first features are projections on differences between `means`."""
        return len(self.means) - 1

    def features(self, updates: Floats) -> Floats:
        """Return each update's projections, its log norm, and what its dense layer reveals."""
        directions = np.concatenate([self.means[1:] - self.means[0], self.axes])
        parts = [updates @ directions.T, np.log(np.einsum("nd,nd->n", updates, updates) + TINY)]
        if self.layer:
            parts += [self.layer.ratio(updates), self.layer.use(updates)]
        return np.column_stack(parts)


MATCHING_PROJECTIONS = 4
"""The first features are the terms of the likelihood ratio under even Gaussian noise."""

_MOST_UNITS = 128
_RIDGE = 1e-6


def matching_features(statistics: UpdateStatistics, updates: Floats, own: Floats) -> Floats:
    """Return features for membership inference: how well each update matches `own`.

    `own` is the gradient of the record in question.

    Args:
        own: For each update one gradient, or two to choose between, along the second axis.
    """
    centred = updates - statistics.mean
    parts = [_products(statistics, centred, own[:, at]) for at in range(own.shape[1])]
    if statistics.layer:
        outside = _outside_span(statistics.layer, updates, own)
        parts = [np.column_stack([part, outside[:, at]]) for at, part in enumerate(parts)]
    return parts[0] if len(parts) == 1 else np.asarray(parts[1] - parts[0])


def _products(statistics: UpdateStatistics, centred: Floats, own: Floats) -> Floats:
    """Return inner products with `own`: plain, less what all records share, and whitened."""
    inner, square = _dot(centred, own), _dot(own, own)
    along = own @ statistics.axes.T
    scaled = own / (statistics.variance + 0.01 * statistics.variance.mean() + TINY)
    parts = [inner, square, centred @ statistics.mean, own @ statistics.mean]
    for product, length in (
        (inner, square),
        (inner - _dot(centred @ statistics.axes.T, along), square - 0.999 * _dot(along, along)),
        (_dot(centred, scaled), _dot(own, scaled)),
    ):
        length = np.maximum(length, TINY)
        parts += [product / np.sqrt(length), product / length, np.log(length)]
    return np.column_stack(parts)


def _outside_span(layer: DenseLayerSlice, updates: Floats, own: Floats) -> Floats:
    """Return the log share of the record's input that lies outside the layer update's span.

    That update's rows are mixtures of the batch's inputs, so a member's lies in their span.
    """
    rows = layer.matrix(updates)[:, :_MOST_UNITS].astype(np.float64)
    inputs = np.stack([layer.ratio(own[:, at]) for at in range(own.shape[1])], axis=2)
    inputs = inputs.astype(np.float64)
    gram, overlap = rows @ rows.transpose(0, 2, 1), rows @ inputs
    ridge = _RIDGE * np.trace(gram, axis1=1, axis2=2) / gram.shape[1] + TINY
    gram += ridge[:, None, None] * np.eye(gram.shape[1])
    inside = (overlap * np.linalg.solve(gram, overlap)).sum(axis=1)
    return np.asarray(np.log(np.maximum(1 - inside / ((inputs**2).sum(axis=1) + TINY), 1e-9)))


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("nd,nd->n", first, second))

"""Oblivious trees over binned columns, and the losses that they are boosted on.

An oblivious tree uses one split for a whole level, so a record's leaf is the binary number that
its answers spell. Arrays of scores have a row for each output and a column for each record.
"""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from pydantic import Field
from scipy.special import expit, log_expit, log_softmax, softmax

from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.stats.arrays import Floats, Ints, Mask, Values
from leakgauge.stats.estimate import FrozenModel

MAX_DEPTH = 10
# A binary label has h = |g| (1 - |g|), so (g, 3.3 h) has a norm of at most 1, as g alone has.
# With more classes, the same holds for (g, 2 h) / √2.
_BINARY_HESSIAN, _SOFTMAX_HESSIAN = 3.3, 2.0
_NUMBER_HESSIAN = 0.3
_FARTHEST_LABEL = 1e6


class Split(FrozenModel):
    """A question about one column."""

    column: int = Field(ge=0)
    right: str = Field(pattern=r"^[01]+$")
    """For each of the column's bins, 1 if it goes right."""

    @classmethod
    def of(cls, column: int, right: Mask) -> Self:
        return cls(column=column, right=(right + np.uint8(ord("0"))).tobytes().decode())

    @property
    def goes_right(self) -> Mask:
        return np.asarray(np.frombuffer(self.right.encode(), np.uint8) == ord("1"))


def route(splits: Sequence[Split], codes: Ints) -> Ints:
    """Return each record's leaf. The first split gives the highest bit."""
    leaf = np.zeros(codes.shape[1], dtype=np.int16)
    for split in splits:
        leaf += leaf
        leaf += split.goes_right.take(codes[split.column])
    return leaf.astype(np.intp)


class ObliviousTree(FrozenModel):
    splits: tuple[Split, ...] = Field(max_length=MAX_DEPTH)
    values: tuple[tuple[float, ...], ...]
    """For each output, what each leaf adds to the score."""


class Round(FrozenModel):
    """Trees that were fitted to the same gradients.

    A leaf's value is -`rate` G / (max(H, 0) + `ridge`), for its sums G of gradients and H of
    Hessians, where the step before `rate` is kept within ±`MAX_STEP`.
    """

    trees: tuple[ObliviousTree, ...]
    rate: float = Field(gt=0)
    ridge: float = Field(gt=0)
    clip: float | None = Field(default=None, gt=0)
    """The most that one unit could move a tree's sums."""
    spread: float = Field(default=0.0, ge=0)
    """The standard deviation of the noise on each sum."""


MAX_STEP = 2.0


def add_trees(scores: Floats, rounds: Iterable[Round], codes: Ints) -> None:
    """Add the trees' values to `scores`, in place."""
    for each in rounds:
        for tree in each.trees:
            scores += np.array(tree.values).take(route(tree.splits, codes), axis=1)


class Objective(FrozenModel):
    """The label and its loss: logistic, softmax over more classes, or squared error."""

    classes: tuple[bool | int | float | str, ...] | None = Field(min_length=2)
    """Null for regression."""
    centre: float = 0.0
    scale: float = Field(default=1.0, gt=0)
    """With `centre`, turns a regression's score into the label's unit."""

    @property
    def outputs(self) -> int:
        """The number of scores that a record has."""
        return 1 if self.classes is None or len(self.classes) == 2 else len(self.classes)

    @property
    def term_scales(self) -> tuple[float, float]:
        """The factors on a gradient and a Hessian that give a record's terms a norm near 1."""
        if self.classes is None:
            return 1.0, _NUMBER_HESSIAN
        if self.outputs == 1:
            return 1.0, _BINARY_HESSIAN
        return 0.5**0.5, 0.5**0.5 * _SOFTMAX_HESSIAN

    def positions(self, classes: Values | None) -> Ints:
        """Return the position of each of the data's `classes` among ours, or -1."""
        if self.classes is None or classes is None:
            raise InputError("The model and the labels differ in their task. Check --task.")
        own = {label_key(label): at for at, label in enumerate(self.classes)}
        return np.array([own.get(label_key(label), -1) for label in classes.tolist()])

    def targets(self, records: Records) -> Values:
        """Return each record's scaled label, or its class's position, which is -1 if unknown."""
        if self.classes is None:
            scaled = (np.asarray(records.labels, dtype=float) - self.centre) / self.scale
            return np.asarray(np.nan_to_num(scaled).clip(-_FARTHEST_LABEL, _FARTHEST_LABEL))
        return np.asarray(self.positions(records.classes)[records.y])

    def terms(self, scores: Floats, targets: Values, weights: Sequence[float] = ()) -> Floats:
        """Return each record's scaled gradients, then its Hessians. `weights` are by class.

        A record of a class that the model lacks gets zeros.
        """
        if self.classes is None:
            gradient, hessian = scores - targets, np.ones_like(scores)
        else:
            binary = self.outputs == 1
            p = expit(scores) if binary else softmax(scores, axis=0)
            gradient = p - (targets == (1 if binary else np.arange(self.outputs)[:, None]))
            hessian = p * (1 - p)
        on_gradient, on_hessian = self.term_scales
        terms = np.concatenate([on_gradient * gradient, on_hessian * hessian])
        if self.classes is not None:
            terms *= np.array([*(weights or [1.0] * len(self.classes)), 0.0])[targets]
        return terms

    def predictions(self, scores: Floats) -> Floats:
        """Return a row for each record: log-probabilities of `classes`, or one number."""
        if self.classes is None:
            return np.asarray(scores.T * self.scale + self.centre)
        if self.outputs == 1:
            return np.asarray(log_expit(np.concatenate([-scores, scores])).T)
        return np.asarray(log_softmax(scores, axis=0).T)

"""An attacker's list of candidate records, as one estimator inside a model meets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from leakgauge.data.records import Features
from leakgauge.stats.arrays import Floats, Mask, Values


class UnreadableModelError(Exception):
    """A part of a model holds numbers that we cannot relate to records. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """Records that may have been in an estimator's training set.

    Fitting also depends on totals over that set, such as its size and class balance. An attacker
    is taken to know those, and gets them here without learning who is in it.

    Attributes:
        y: Each one's position in the estimator's `classes_` (-1 if absent), or its number.
        subset: Whether the estimator may have been fitted on only a part of the training set.
        altered: Whether it was fitted on other values or rows than these, as after resampling.
        most: The largest number of rows that it can have met, as a share of the training set.
    """

    x: Features
    y: Values
    _declared: Mask = field(repr=False)
    subset: bool = False
    altered: bool = False
    most: float = 1.0

    def __len__(self) -> int:
        return len(self.y)

    def with_features(self, x: Features) -> Self:
        return replace(self, x=x)

    def resampled(self) -> Self:
        """For an estimator that was fitted on rows drawn or made up in some unknown way."""
        return replace(self, subset=True, altered=True, most=np.inf)

    @property
    def training_size(self) -> int:
        return int(self._declared.sum())

    def training_total(self, values: Values) -> float:
        """The sum of one value for each candidate over the training set."""
        return float(values[self._declared].sum())

    def class_weights(self, setting: str | Mapping[Any, float] | None, classes: Values) -> Floats:
        """Each candidate's weight under a `class_weight` setting."""
        if not setting:
            return np.ones(len(self))
        if isinstance(setting, Mapping):
            weights = np.array([setting.get(label, 1.0) for label in classes.tolist()], dtype=float)
        else:
            counts = np.bincount(self.y[self._declared & (self.y >= 0)], minlength=len(classes))
            weights = counts.sum() / (len(classes) * np.maximum(counts, 1))
        return np.asarray(weights[self.y])

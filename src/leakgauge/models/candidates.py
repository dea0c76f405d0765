"""An attacker's list of candidate records, as one estimator inside a model meets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from leakgauge.data.records import Features, Records
from leakgauge.stats.arrays import Floats, Mask, Values
from leakgauge.stats.seeds import stream


class UnreadableModelError(Exception):
    """A part of a model holds numbers that we cannot relate to records. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """Records that may have been in an estimator's training set.

    Fitting also depends on totals over that set, such as its size and class balance. An attacker
    is taken to know those, and gets them here without learning who is in it.

    Attributes:
        y: Each one's position in the estimator's `classes_` (-1 if absent), or its number.
        weight: Each one's sample weight, if the estimator was given any.
        subset: Whether the estimator may have been fitted on only a part of the training set.
        altered: Whether it was fitted on other values or rows than these, as after resampling.
        most: The largest number of rows that it can have met, as a share of the training set.
    """

    x: Features
    y: Values
    _declared: Mask = field(repr=False)
    weight: Floats | None = None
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

    @property
    def sample_weights(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight

    def class_weights(
        self, setting: str | Mapping[Any, float] | None, classes: Values, *, weighted: bool = False
    ) -> Floats:
        """Each candidate's weight under a `class_weight` setting, without its sample weight.

        With `weighted`, "balanced" evens out the classes' sums of sample weights, not their rows.
        """
        if not setting:
            return np.ones(len(self))
        if isinstance(setting, Mapping):
            weights = np.array([setting.get(label, 1.0) for label in classes.tolist()], dtype=float)
        else:
            rows = self._declared & (self.y >= 0)
            sizes = self.sample_weights[rows] if weighted else None
            counts = np.bincount(self.y[rows], sizes, minlength=len(classes))
            weights = counts.sum() / (len(classes) * np.where(counts > 0, counts, 1))
        return np.asarray(weights[self.y])


def complete_weights(records: Records) -> Floats | None:
    """The sample weights, with each missing one drawn from the known ones of its class.

    Only a holdout can lack them. A constant in their place would set it apart from the members.
    """
    if records.weight is None or not (missing := np.isnan(records.weight)).any():
        return records.weight
    weights, rng = records.weight.copy(), stream(0, "missing sample weights")
    for stratum in np.unique(records.strata[missing]):
        alike = records.strata == stratum
        known = records.weight[alike & ~missing if (alike & ~missing).any() else ~missing]
        weights[alike & missing] = rng.choice(known, int((alike & missing).sum()))
    return weights

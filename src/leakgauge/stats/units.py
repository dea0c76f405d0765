"""The protected unit: a record, or a person with all of their records."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from leakgauge.stats.arrays import Floats, Ints, Mask, Values


@dataclass(frozen=True)
class Units:
    """Which unit each record belongs to. Units are numbered in order of first appearance."""

    codes: Ints

    @classmethod
    def of(cls, person: Values | None, records: int) -> Self:
        return cls(np.arange(records) if person is None else pd.factorize(person)[0])

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @cached_property
    def first(self) -> Ints:
        """Each unit's first record."""
        return np.unique(self.codes, return_index=True)[1]

    @property
    def grouped(self) -> bool:
        """Whether any unit has several records."""
        return len(self) < len(self.codes)

    def total(self, values: Values) -> Floats:
        """The sum of each unit's values, along the last axis."""
        return self._reduce(np.add, values)

    def mean(self, values: Values) -> Floats:
        return self.total(values) / self.sizes

    def largest(self, values: Values) -> Floats:
        return self._reduce(np.maximum, values)

    def any(self, mask: Mask) -> Mask:
        return self.total(mask) > 0

    def variance_of_sum(self, influence: Floats) -> float:
        """The variance of a sum of centred terms, when only different units are independent."""
        return float((self.total(influence) ** 2).sum()) * len(self) / max(len(self) - 1, 1)

    def _reduce(self, operation: np.ufunc, values: Values) -> Floats:
        values = np.asarray(values, dtype=np.float64)
        if not self.grouped:
            return values
        order, starts = np.argsort(self.codes, kind="stable"), np.cumsum(self.sizes) - self.sizes
        return np.asarray(operation.reduceat(values[..., order], starts, axis=-1))

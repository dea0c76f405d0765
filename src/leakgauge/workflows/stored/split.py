"""The people whose values are looked for, and which of them were trained on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from leakgauge.core.arrays import Ints, Mask, Values
from leakgauge.core.units import Units


@dataclass(frozen=True)
class MemberSplit:
    """The training set and the holdout. `member` is by record."""

    units: Units
    member: Mask

    @cached_property
    def truth(self) -> Mask:
        """Whether each unit is a member."""
        return self.units.any(self.member)

    def holders(self, values: Values, rows: Ints) -> Ints:
        """For each of `values`, which stands in one of `rows`, how many units have that value."""
        codes = pd.factorize(values)[0].astype(np.int64)
        pairs = pd.unique(codes * len(self.units) + self.units.codes[rows])
        return np.bincount(pairs // len(self.units))[codes]

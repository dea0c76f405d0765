"""Names for the array types that cross the layers, and sums by group."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Values: TypeAlias = NDArray[Any]


def group_sums(group: Ints, terms: Values, size: int = 0) -> Floats:
    """The sum of the `terms` in each group, for at least `size` groups."""
    return np.asarray(np.bincount(group, terms, size), dtype=np.float64)

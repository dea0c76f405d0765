"""Black-box access to a model: the oracle that an attack queries."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from leakgauge.data.records import Features
from leakgauge.stats.arrays import Floats

Oracle: TypeAlias = Callable[[Features], Floats]
"""Gives log-probabilities for each class, or one column of numbers. Each record is one query."""


def floor_log_probabilities(outputs: Floats) -> Floats:
    """Replace each -inf with a value just below the smallest finite log-probability."""
    return np.asarray(np.maximum(outputs, outputs[np.isfinite(outputs)].min() - 1))


def batch_rows(width: int) -> int:
    """How many made-up records of this many values to hold at once."""
    return max(4_000_000 // max(width, 1), 1)

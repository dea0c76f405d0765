"""The one way in which an attack reaches a model that it may only query."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from leakgauge.data.records import Features
from leakgauge.stats.arrays import Floats

Oracle: TypeAlias = Callable[[Features], Floats]
"""Gives log-probabilities for each class, or one column of numbers. Each record is one query."""


def floor_log_probabilities(outputs: Floats) -> Floats:
    """With each probability of 0 a step below the smallest that the model did express."""
    return np.asarray(np.maximum(outputs, outputs[np.isfinite(outputs)].min() - 1))


def batch_rows(width: int) -> int:
    """How many made-up records of this many values to hold at once."""
    return max(4_000_000 // max(width, 1), 1)

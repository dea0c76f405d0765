"""What the audit needs of any kind of model."""

from typing import Protocol

import numpy as np

from leakgauge.core.arrays import Floats
from leakgauge.core.records import Records

_BATCH = 20_000


class Model(Protocol):
    """A fitted model."""

    def outputs(self, records: Records) -> Floats:
        """Log-probabilities in float64, with a column for each of `records.classes`."""


class Recipe(Protocol):
    """A way to train a model from nothing."""

    def describe(self) -> str:
        """One line for the report, free of values from the data."""

    def fit(self, records: Records, seed: int) -> Model: ...


def outputs_of(model: Model, records: Records) -> Floats:
    """The model's outputs, asked for in batches that are copies of the data."""
    return np.concatenate([model.outputs(batch) for batch in records.batches(_BATCH)])

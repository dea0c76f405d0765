"""A party's bottom model: what it trains on its own columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from leakgauge.crypto.products import MAX_COLUMN, MAX_VALUE
from leakgauge.data.schema import Schema
from leakgauge.federated.messages import Party, Refused
from leakgauge.federated.vertical.config import MAX_INPUTS, VerticalConfig
from leakgauge.federated.vertical.part import (
    DenseLayer,
    DenseStack,
    LabelHead,
    ModelPart,
    encode_inputs,
    schema_without_rare_values,
)
from leakgauge.stats.arrays import Floats, Ints

if TYPE_CHECKING:
    from leakgauge.models.torch.trained import TrainedNetwork

# With several batches the gradients are noisy, and more momentum would add the noise up.
_MOST_MOMENTUM = 0.9


def quantise_residuals(residuals: Floats, terms: VerticalConfig) -> Ints:
    """Round residuals to integers, with or without encryption, so both train the same model."""
    return np.asarray(np.rint(np.clip(residuals / terms.bound, -1, 1) * MAX_VALUE), np.int64)


class LinearBottomModel:
    """One party's share of a logistic regression, trained by Nesterov's method.

    Steps are scaled by a bound on the curvature that needs only its own columns.

    That takes tens of steps where plain descent takes thousands, and cannot diverge on one batch.
    """

    def __init__(self, x: Floats, terms: VerticalConfig, *, intercept: bool = False) -> None:
        self._terms, self._mean = terms, x[: terms.training].mean(axis=0)
        self._x = np.hstack([x - self._mean, np.ones((len(x), int(intercept)))])
        train = self._x[: terms.training]
        self._ridge = np.full((train.shape[1], 1), terms.ridge / len(train))
        self._ridge[len(self._mean) :] = 0
        # The joint curvature is at most the number of parties times each party's own.
        most = (0.25 if terms.outputs == 1 else 0.5) * terms.parties
        curvature = most * train.T @ train / len(train) + np.diag(self._ridge[:, 0])
        self._scaling = np.linalg.inv(curvature) * terms.learning_rate / len(terms.batches)
        self._weights = self._ahead = np.zeros((train.shape[1], terms.outputs))
        self._steps = 0
        # Each column is made as large as the ring allows, so no product can overflow.
        sums = np.max([np.abs(train[rows]).sum(axis=0) for rows in terms.batches], axis=0)
        largest = max(rows.stop - rows.start for rows in terms.batches)
        self._units = np.maximum(sums, 1) / (MAX_COLUMN - largest)

    def forward(self, rows: slice) -> Floats:
        return self._x[rows] @ self._ahead

    def whole_columns(self, rows: slice) -> Ints:
        """Return the batch's columns as integers, scaled to fit the encryption's ring."""
        return np.asarray(np.rint(self._x[rows] / self._units), np.int64)

    def backward(self, rows: slice, residuals: Floats) -> None:
        whole = quantise_residuals(residuals, self._terms)
        # Every partial sum is a whole number below 2⁵³, so floats are exact here, and faster.
        products = self.whole_columns(rows).T.astype(np.float64) @ whole.astype(np.float64)
        self.descend(rows, products.astype(np.int64))

    def descend(self, rows: slice, products: Ints) -> None:
        """Take one step from `products`: the integer columns times the integer residuals."""
        terms = self._terms
        sums = products * self._units[:, None] * (terms.bound / MAX_VALUE)
        gradient = sums / (rows.stop - rows.start) + self._ridge * self._ahead
        weights = self._ahead - self._scaling @ gradient
        momentum = min(self._steps / (self._steps + 3), _MOST_MOMENTUM if terms.batches[1:] else 1)
        self._weights, self._ahead = weights, weights + momentum * (weights - self._weights)
        self._steps += 1

    def stack(self) -> DenseStack:
        own, intercept = np.split(self._weights, [len(self._mean)])
        return DenseStack(layers=(DenseLayer.of(own, intercept.sum(axis=0) - self._mean @ own),))


MAX_CELLS = 200_000_000


class BottomModel(Protocol):
    """A party's own model, which sends scores or embeddings and takes their gradients."""

    def forward(self, rows: slice) -> Floats: ...

    def backward(self, rows: slice, gradients: Floats, /) -> None: ...

    def stack(self) -> DenseStack: ...


@dataclass(frozen=True)
class PartyState:
    """A party's side of one run. `x` has the shared people in the agreed order."""

    party: Party
    terms: VerticalConfig
    schema: Schema
    x: Floats
    learner: BottomModel

    @classmethod
    def of(
        cls,
        party: Party,
        terms: VerticalConfig,
        table: pd.DataFrame,
        start: "TrainedNetwork | None",
    ) -> "PartyState":
        schema = (start and start.metadata.encoding) or schema_without_rare_values(
            table.iloc[: terms.training]
        )
        (inputs,) = schema.inputs
        if inputs > MAX_INPUTS or inputs * len(table) > MAX_CELLS:
            raise Refused(
                f"it has {inputs:,} encoded columns, and the limits are {MAX_INPUTS:,} of them and "
                f"{MAX_CELLS:,} cells. Leave some out with --drop."
            )
        x = encode_inputs(schema, table)
        if terms.model == "logistic":
            leads = party.name == party.roster.server.name
            return cls(party, terms, schema, x, LinearBottomModel(x, terms, intercept=leads))
        from leakgauge.federated.vertical.split_network import NeuralBottomModel

        return cls(party, terms, schema, x, NeuralBottomModel(x, terms, party.name, start))

    def part(self, head: LabelHead | None = None) -> ModelPart:
        return ModelPart(
            run=self.party.run,
            name=self.party.name,
            parties=tuple(self.party.roster.members),
            model=self.terms.model,
            encoding=self.schema,
            half=self.learner.stack(),
            head=head,
        )

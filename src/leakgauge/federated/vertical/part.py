"""One party's part of a trained joint model: how it encodes its columns, and its weights."""

from collections.abc import Callable, Mapping
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy.special import expit, log_expit, log_softmax, ndtr

from leakgauge.crypto.formats import StoredData, WireData
from leakgauge.data.plain import plain_table
from leakgauge.data.schema import CategoricalColumn, NumericColumn, Schema
from leakgauge.federated.identity import PartyName
from leakgauge.federated.vertical.config import JointModelKind, Label
from leakgauge.federated.vertical.rpc import pack_floats
from leakgauge.stats.arrays import Floats

FEWEST_PER_INPUT = 10
"""The gradient of an input that only one person has is that person's residual. So an input needs
this many people who differ from the rest."""


def schema_without_rare_values(x: pd.DataFrame) -> Schema:
    """Fit an encoding to the training people. Rare values get no input, and are not stored."""
    if not x.shape[1]:
        return Schema(columns=())
    table = plain_table(x)
    columns = (
        _common_category(column, table[column.name])
        if isinstance(column, CategoricalColumn)
        else _common_number(column, table[column.name].to_numpy())
        for column in Schema.of(x).columns
    )
    return Schema(columns=tuple(column for column in columns if column is not None))


def encode_inputs(schema: Schema, x: pd.DataFrame) -> Floats:
    """Encode a party's columns. One that has only the label gets no inputs."""
    return schema.encode(x).astype(np.float64) if schema.columns else np.zeros((len(x), 0))


def _common_category(
    column: CategoricalColumn, values: "pd.Series[str]"
) -> CategoricalColumn | None:
    counts = values.value_counts().reindex(list(column.values))
    kept = counts[counts >= FEWEST_PER_INPUT].sort_values(ascending=False, kind="stable")
    # Those left without an input are a group too: everyone, less the sum of the others.
    if 0 < len(values) - kept.sum() < FEWEST_PER_INPUT:
        kept = kept.iloc[:-1]
    if not 0 < kept.max() < len(values):
        return None
    return column.model_copy(update={"values": tuple(sorted(kept.index))})


def _common_number(column: NumericColumn, values: Floats) -> NumericColumn | None:
    missing = ~np.isfinite(values)
    flagged = bool(FEWEST_PER_INPUT <= missing.sum() <= len(values) - FEWEST_PER_INPUT)
    unusual = int((values[~missing] != column.fill).sum())
    if unusual >= FEWEST_PER_INPUT or (flagged and not unusual):
        return column.model_copy(update={"flagged": flagged})
    return None


PART_SUFFIX = ".part"
_ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": expit,
    "gelu": lambda x: x * ndtr(x),
}


class DenseLayer(WireData):
    """A stored layer in little-endian float64: a row of weights for each input, then biases."""

    outputs: int = Field(ge=1)
    values: bytes = Field(repr=False)

    @classmethod
    def of(cls, weights: Floats, bias: Floats) -> Self:
        return cls(outputs=len(bias), values=pack_floats(np.vstack([weights, bias])))

    @property
    def matrix(self) -> Floats:
        return np.frombuffer(self.values, "<f8").reshape(-1, self.outputs)


class DenseStack(WireData):
    """Dense layers, with the activation between them."""

    layers: tuple[DenseLayer, ...] = Field(min_length=1)
    activation: Literal["relu", "tanh", "sigmoid", "gelu"] = "relu"

    def __call__(self, x: Floats) -> Floats:
        for depth, layer in enumerate(self.layers):
            matrix = layer.matrix
            x = (_ACTIVATIONS[self.activation](x) if depth else x) @ matrix[:-1] + matrix[-1]
        return x

    @property
    def outputs(self) -> int:
        return self.layers[-1].outputs


class LabelHead(WireData):
    """The label's name, its classes and any top model, which only the leader's part has."""

    label: str
    classes: tuple[Label, ...] = Field(min_length=2)
    top: DenseStack | None
    """Of a split network. It reads every party's embedding, and adds to the sum of their scores."""


class ModelPart(StoredData):
    """What one party stores of a joint model: its encoding and bottom model, `half`."""

    kind: Literal["vertical part"] = "vertical part"
    run: PartyName
    """The same in all parts of one model, and in no other's."""
    name: PartyName
    parties: tuple[PartyName, ...] = Field(min_length=2)
    """The one with the label comes first."""
    model: JointModelKind
    encoding: Schema
    half: DenseStack
    head: LabelHead | None = None

    @model_validator(mode="after")
    def _checked(self) -> Self:
        """Raise ValueError unless the layers, parties and classes fit together."""
        (inputs,) = self.encoding.inputs
        own = self.half(np.zeros((1, inputs)))
        if self.name not in self.parties or (self.name == self.parties[0]) != bool(self.head):
            raise ValueError("The parties are wrong.")
        if self.head:
            joint = self.joined(dict.fromkeys(self.parties, own))
            if joint.shape[1] != len(self.head.classes):
                raise ValueError("The classes are wrong.")
        if not np.isfinite(own).all():
            raise ValueError("The weights are not finite.")
        return self

    def scores(self, x: pd.DataFrame) -> Floats:
        """What this party contributes for each person."""
        return self.half(encode_inputs(self.encoding, x))

    def joined(self, scores: Mapping[str, Floats]) -> Floats:
        """Each class's log-probability, from all parties' scores."""
        assert self.head is not None
        each, classes = [scores[name] for name in self.parties], len(self.head.classes)
        logits = np.sum(each, axis=0)[:, : 1 if classes == 2 else classes]
        if self.head.top:
            logits += self.head.top(np.hstack(each))
        return log_probabilities(logits)


def log_probabilities(logits: Floats) -> Floats:
    """Convert logits to log-probabilities. One column of logits stands for two classes."""
    if logits.shape[1] == 1:
        return np.asarray(log_expit(np.hstack([-logits, logits])))
    return np.asarray(log_softmax(logits, axis=1)) if len(logits) else logits


def residuals(logits: Floats, targets: Floats) -> Floats:
    """The gradient of each person's cross-entropy."""
    return np.exp(log_probabilities(logits))[:, -logits.shape[1] :] - targets

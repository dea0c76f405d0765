"""The configuration that all parties of a vertical run follow, and the batch guard on it."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from leakgauge.crypto.formats import WireData
from leakgauge.errors import InputError, quote

JointModelKind = Literal["logistic", "split"]
VerticalProtection = Literal["encrypted", "none"]
Label = bool | int | float | str

MAX_CLASSES, MAX_PARTIES = 20, 20
MAX_PEOPLE, MAX_INPUTS = 1_000_000, 4096
MAX_EPOCHS, MAX_WIDTH, MAX_DEPTH = 10_000, 1024, 8
# What a half of a split network sends for each person, beyond its own score for each class.
_EXTRA_EMBEDDING = 7


class VerticalConfig(WireData):
    """The settings of a vertical run. They say nothing of the labels but which classes exist.

    Attributes:
        classes: How many there are.
        class_names: Sent only for a split network, to match a trained model's outputs.
        training: How many people train. They come first in the agreed order.
        ridge: The weight of the squared coefficients against the summed loss.
        bound: The largest residual. Noise on the labels makes it more than 1.
    """

    model: JointModelKind
    protect: VerticalProtection
    parties: Annotated[int, Field(ge=2, le=MAX_PARTIES)]
    classes: Annotated[int, Field(ge=2, le=MAX_CLASSES)]
    class_names: tuple[Label, ...]
    training: Annotated[int, Field(ge=1, le=MAX_PEOPLE)]
    batch_size: Annotated[int, Field(ge=1)]
    epochs: Annotated[int, Field(ge=1, le=MAX_EPOCHS)]
    learning_rate: Annotated[float, Field(gt=0)]
    width: Annotated[int, Field(ge=1, le=MAX_WIDTH)]
    depth: Annotated[int, Field(ge=0, le=MAX_DEPTH)]
    ridge: Annotated[float, Field(gt=0)]
    bound: Annotated[float, Field(ge=1)]
    seed: Annotated[int, Field(ge=0)]

    @model_validator(mode="after")
    def _checked(self) -> Self:
        if self.batch_size > self.training or (self.encrypted and self.model == "split"):
            raise ValueError("These terms cannot be met.")
        return self

    @property
    def encrypted(self) -> bool:
        return self.protect == "encrypted"

    @property
    def outputs(self) -> int:
        """Two classes need only one score."""
        return 1 if self.classes == 2 else self.classes

    @property
    def sent(self) -> int:
        """How many numbers a partner sends for each person."""
        return self.outputs + (_EXTRA_EMBEDDING if self.model == "split" else 0)

    @cached_property
    def batches(self) -> list[slice]:
        """None is smaller than `batch_size`, so that no short last one escapes the guard.

        Every epoch uses the same ones. A gradient then holds the same sums of labels each time,
        where reshuffling would give a partner new equations in every epoch.
        """
        count = self.training // self.batch_size
        edges = (self.training * at // count for at in range(count + 1))
        return [slice(low, high) for low, high in pairwise(edges)]

    @property
    def steps(self) -> int:
        return self.epochs * len(self.batches)

    def batch(self, step: int) -> slice:
        return self.batches[step % len(self.batches)]


class InputCount(WireData):
    """A partner's answer to the terms: how many encoded columns it has."""

    count: Annotated[int, Field(ge=1, le=MAX_INPUTS)]


PEOPLE_PER_INPUT = 10
# A few sums can find the few people of a rare class among many. A blurred sum tells less than this.
_BITS_PER_INPUT = 4


@dataclass(frozen=True)
class BatchGuard:
    """Refuses batches so small that a partner could solve its gradient for the labels.

    `rarest` is the share of the training people who are in the smallest class.
    """

    rarest: float

    def needed(self, inputs: int) -> int:
        """Return the smallest batch to allow against a partner with this many encoded columns."""
        bits = -sum(share * math.log2(share) for share in (self.rarest, 1 - self.rarest))
        return math.ceil(inputs * max(PEOPLE_PER_INPUT, _BITS_PER_INPUT / bits))

    def check(self, terms: VerticalConfig, name: str, inputs: int) -> None:
        if terms.batch_size >= (needed := self.needed(inputs)):
            return
        rare = needed > PEOPLE_PER_INPUT * inputs
        cause = f" and the rarest class is {self.rarest:.2%} of people" if rare else ""
        remedy = (
            f"Use --param batch_size={needed} or more"
            if needed <= terms.training
            else f"There are only {terms.training:,} people to train on, so --drop some columns"
            + (", merge rare classes, add --epsilon" if rare else "")
        )
        raise InputError(
            f"A batch of {terms.batch_size:,} is too small: {quote(name)} has {inputs:,} encoded "
            f"columns{cause}, so it could solve its gradient for the labels unless a batch has "
            f"{needed:,} people. {remedy}, or accept the leak with --no-batch-guard."
        )

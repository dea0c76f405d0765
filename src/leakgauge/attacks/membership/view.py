"""What a membership attacker sees, and the shape of an attack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from leakgauge.core.arrays import Floats, Ints, Mask
from leakgauge.core.signals import Signals
from leakgauge.data.neighbours import Neighbours


@dataclass(frozen=True)
class Moments:
    """Each record's mean and variance over the references on one side, in or out."""

    mean: Floats
    variance: Floats
    count: Floats

    @classmethod
    def of(cls, values: Floats, chosen: Mask) -> Self:
        count = chosen.sum(axis=0).astype(np.float64)
        mean = (values * chosen).sum(axis=0) / count
        squares = ((values - mean) ** 2 * chosen).sum(axis=0)
        return cls(mean, squares / np.maximum(count - 1, 1), count)


@dataclass(frozen=True, kw_only=True)
class References:
    """The attacker's own models: their signals, and the records that each trained on."""

    signals: Signals
    included: Mask
    block: Ints
    _moments: dict[str, tuple[Moments, Moments]] = field(default_factory=dict, repr=False)

    @property
    def blocks(self) -> list[int]:
        return sorted(set(self.block.tolist()))

    def in_and_out(self, signal: str) -> tuple[Moments, Moments]:
        if signal not in self._moments:
            values = self.signals[signal]
            sides = Moments.of(values, self.included), Moments.of(values, ~self.included)
            self._moments[signal] = sides
        return self._moments[signal]

    def models(self, chosen: Mask) -> Self:
        signals = {name: values[chosen] for name, values in self.signals.items()}
        return type(self)(signals=signals, included=self.included[chosen], block=self.block[chosen])


@dataclass(frozen=True, kw_only=True)
class View:
    """Everything that an attack may use. The targets' true membership is not in it.

    Attributes:
        targets: The signals of the models under attack, one row each.
        labels: The class of each record.
    """

    targets: Signals
    references: References
    labels: Ints
    neighbours: Neighbours


Scorer: TypeAlias = Callable[[View], Floats]
"""Scores each record (column) for each target (row)."""


def rehearsals(view: View) -> Iterator[tuple[View, Mask]]:
    """Each block in turn plays the target, with the answers that the attacker knows for it.

    The whole block leaves the references, since its other models would give the answer away.
    """
    references = view.references
    for block in references.blocks:
        playing = references.models(references.block == block)
        others = references.models(references.block != block)
        yield replace(view, targets=playing.signals, references=others), playing.included

"""What a membership attacker sees: the signals of the target and of the reference models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from leakgauge.data.neighbours import Neighbours
from leakgauge.models.signals import Signals
from leakgauge.stats.arrays import Floats, Ints, Mask, Values
from leakgauge.stats.units import Units


@dataclass(frozen=True)
class Moments:
    """A signal's mean and variance by record, over the references that trained on it or did not."""

    mean: Floats
    variance: Floats
    count: Floats

    @classmethod
    def of(cls, values: Floats, chosen: Mask) -> Self:
        count = chosen.sum(axis=0).astype(np.float64)
        mean = (values * chosen).sum(axis=0) / np.maximum(count, 1)
        squares = ((values - mean) ** 2 * chosen).sum(axis=0)
        return cls(mean, squares / np.maximum(count - 1, 1), count)

    def completed(self, other: Self) -> Self:
        """Give a record with no model on this side the other side's mean, plus the usual gap."""
        both = (self.count > 0) & (other.count > 0)
        gap = float((self.mean - other.mean)[both].mean()) if both.any() else 0.0
        return replace(self, mean=np.where(self.count > 0, self.mean, other.mean + gap))


@dataclass(frozen=True, kw_only=True)
class ReferenceModels:
    """The attacker's reference (shadow) models: their signals, and what each trained on.

    The models of one `block` divide the records between them. There may be no models at all.
    """

    signals: Signals
    included: Mask
    block: Ints
    _moments: dict[str, tuple[Moments, Moments]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.block)

    @property
    def blocks(self) -> list[int]:
        return sorted(set(self.block.tolist()))

    @property
    def online(self) -> bool:
        """Whether any reference trained on these records, as an online attack needs."""
        return bool(self.included.any())

    def in_and_out(self, signal: str) -> tuple[Moments, Moments]:
        """Return a signal's moments over the models with each record, and those without it."""
        if signal not in self._moments:
            values = self.signals[signal]
            inside, outside = Moments.of(values, self.included), Moments.of(values, ~self.included)
            self._moments[signal] = inside.completed(outside), outside.completed(inside)
        return self._moments[signal]

    def without(self, block: int) -> Self:
        """Return the references that are not in `block`."""
        return self.only(np.flatnonzero(self.block != block).tolist())

    def only(self, chosen: list[int]) -> Self:
        """Return the references at these positions."""
        signals = {name: values[chosen] for name, values in self.signals.items()}
        return type(self)(signals=signals, included=self.included[chosen], block=self.block[chosen])


@dataclass(frozen=True, kw_only=True)
class MembershipView:
    """Everything that a membership attack may use. The targets' true members are not in it.

    Attributes:
        targets: The signals of the models under attack, one row each.
        labels: Each record's class, or its number.
        neighbours: None if the attacker does not have the features.
    """

    targets: Signals
    references: ReferenceModels
    labels: Values
    units: Units
    neighbours: Neighbours | None

    @property
    def regression(self) -> bool:
        return "residual" in self.references.signals

    @property
    def labels_only(self) -> bool:
        """Whether the references answer with a class and nothing more."""
        confidence = self.references.signals.get("confidence", np.zeros(0))
        return not self.regression and bool(np.isin(confidence, (0, 1)).all())

    @property
    def main(self) -> str:
        """The signal that membership moves most regularly."""
        return "residual" if self.regression else "logit"


Scorer: TypeAlias = Callable[[MembershipView], Floats]
"""Scores each record (column) for each target (row)."""


def rehearsal(view: MembershipView, block: int) -> MembershipView:
    """Return a view in which one block of reference models plays the target, to test an attack.

    The whole block leaves the references, since its other models would give the answer away.
    """
    references = view.references
    playing = {
        name: values[references.block == block] for name, values in references.signals.items()
    }
    return replace(view, targets=playing, references=references.without(block))


def rehearsals(view: MembershipView) -> Iterator[tuple[MembershipView, Mask]]:
    """Yield each block's `rehearsal`, with the records that its models trained on."""
    references = view.references
    for block in references.blocks:
        yield rehearsal(view, block), references.included[references.block == block]

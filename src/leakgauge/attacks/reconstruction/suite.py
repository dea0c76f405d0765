"""Running every gradient inversion attack on an update, and the baselines that see no gradient."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leakgauge.attacks.reconstruction.analytic import analytic, recover_labels
from leakgauge.attacks.reconstruction.domain import ImageDomain, TableDomain
from leakgauge.attacks.reconstruction.layerwise import layerwise
from leakgauge.attacks.reconstruction.matching import GradientMatcher
from leakgauge.attacks.reconstruction.optimisation import deep_leakage, inverting_gradients, tableak
from leakgauge.attacks.reconstruction.view import AttackNotApplicable, ObservedUpdate, SearchBudget
from leakgauge.errors import first_line
from leakgauge.messages import Message

_SMALL = 20_000


@dataclass(frozen=True, kw_only=True)
class Reconstruction:
    """One attack's result on one update.

    Attributes:
        x: The records, or None if it gave none.
        distance: Of their gradient from the observed one.
        why_not: The reason, if there are none.
        broke: The attack applies, but could not be carried out.
    """

    x: Tensor | None = None
    distance: float = float("inf")
    why_not: str = ""
    broke: bool = False


InversionAttack = Callable[[GradientMatcher, SearchBudget], Tensor]


def attacks_for(space: ImageDomain | TableDomain) -> dict[str, InversionAttack]:
    """Return the attacks that apply to images or to tables, by name, the simplest first."""
    attacks: dict[str, InversionAttack] = {"analytic": lambda matcher, _: analytic(matcher.view)}
    attacks |= {"tableak": tableak} if isinstance(space, TableDomain) else {"layerwise": layerwise}
    return attacks | {"inverting_gradients": inverting_gradients, "deep_leakage": deep_leakage}


def invert_update(view: ObservedUpdate, budget: SearchBudget) -> dict[str, Reconstruction]:
    """Run every attack on the update. One that does not apply, or fails, gives its reason."""
    attacks = attacks_for(view.space)
    if not view.gradient.isfinite().all():
        return dict.fromkeys(
            attacks, Reconstruction(why_not=Message("reconstruct.why_not.not_finite"), broke=True)
        )
    if not view.gradient.any():
        why_not = Message("reconstruct.why_not.zero_update")
        return dict.fromkeys(attacks, Reconstruction(why_not=why_not))
    guesses = {}
    with torch.enable_grad(), _kernels_for(view):
        matcher = GradientMatcher(
            view, recover_labels(view) if view.labels is None else view.labels
        )
        for name, attack in attacks.items():
            try:
                x = view.space.snap(attack(matcher, budget).detach())
                if not x.isfinite().all():
                    raise FloatingPointError("the search diverged")
                guesses[name] = Reconstruction(x=x, distance=matcher.distance(x))
            except AttackNotApplicable as error:
                guesses[name] = Reconstruction(why_not=error.reason)
            except (RuntimeError, FloatingPointError) as error:
                guesses[name] = Reconstruction(
                    why_not=Message("reconstruct.why_not.failed", error=first_line(error)),
                    broke=True,
                )
    return guesses


@contextmanager
def _kernels_for(view: ObservedUpdate) -> Iterator[None]:
    """Turn oneDNN off for small inputs, where its set-up takes longer than the convolution."""
    backend: Any = torch.backends.mkldnn
    before = backend.enabled
    backend.enabled = before and view.records * view.public[0].numel() > _SMALL
    try:
        yield
    finally:
        backend.enabled = before


def typical_records(space: ImageDomain | TableDomain, like: list[Tensor]) -> Tensor:
    """Return a baseline guess from each set in `like`: its mean image, or its typical row."""
    made: dict[int, Tensor] = {}
    for records in like:
        if id(records) in made:
            continue
        made[id(records)] = centre = records.mean(dim=0)
        if isinstance(space, TableDomain):
            numbers = [column.inputs[0] for column in space.columns if not column.values]
            centre[numbers] = records[:, numbers].median(dim=0).values
    return space.snap(torch.stack([made[id(records)] for records in like]))


def random_records(like: list[Tensor], rng: np.random.Generator) -> Tensor:
    """Return a random record from each set, as a baseline for lucky matches in large batches."""
    return torch.stack([records[rng.integers(len(records))] for records in like])


def same_class_records(
    public: Tensor, classes: Tensor, labels: Tensor | None, count: int
) -> list[Tensor]:
    """Return, for each hidden record, the public records of its class, or all if it is unknown."""
    if labels is None or labels.is_floating_point():
        return [public] * count
    sets = {label: public[classes == label] for label in set(labels.tolist())}
    return [sets[label] if len(sets[label]) else public for label in labels.tolist()]

"""Running the attacks on one network, and judging what they made."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from leakgauge.attacks.evasion import suite
from leakgauge.attacks.evasion.toolbox import repeatable
from leakgauge.attacks.evasion.view import View
from leakgauge.core.progress import Progress, Step
from leakgauge.core.seeds import subseed
from leakgauge.models.neural.exposed import Exposed
from leakgauge.workflows.robustness.contenders import Contender

STATIC, TRANSFER = "static", "transfer"
STOCK = ("fgsm", "pgd")
"""What an attacker who ignores the defence runs."""
_SMALLER, _LARGER = (0.75, 0.5, 0.25), 1.5
_ROUNDING = 1e-6
_UNBOUNDED_RECORDS = 64


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Each mask says, for each attacked record, whether the answer stayed right.

    Attributes:
        held: By attack. A record that is wrong without any attack never holds.
        crafted: By attack, the points that were judged.
        curve: By radius, against every attack that was run there or at a smaller one.
        stuck: For some records that held, whether they also resist an attack without a radius.
    """

    contender: Contender
    clean: Tensor
    held: Mapping[str, Tensor]
    crafted: Mapping[str, Tensor]
    curve: Mapping[float, Tensor]
    stuck: Tensor

    @property
    def robust(self) -> Tensor:
        return all_of(self.held)


def all_of(masks: Mapping[str, Tensor]) -> Tensor:
    return torch.stack(list(masks.values())).all(dim=0)


def allowed(view: View, crafted: Tensor) -> Tensor:
    """Every point that is judged passes through here, whatever made it."""
    points = view.project(crafted)
    if not ((points - view.points).abs() <= view.radius * view.free + _ROUNDING).all():
        raise AssertionError("a crafted input lies outside the radius")
    return points


def attempt(craft: Callable[[View], Tensor], view: View, rows: Tensor, seed: int) -> Tensor:
    """The attack's points for the records in the mask `rows`, and the others as they are."""
    points = view.points.clone()
    if rows.any():
        with repeatable(seed):
            points[rows] = craft(view.take(rows))
    return allowed(view, points)


def run_trial(
    contender: Contender, sample: View, undefended: Trial | None, seed: int, progress: Progress
) -> Trial:
    exposed, temperature = contender.exposed, contender.how.temperature
    knowing = replace(sample, logits=lambda points: exposed(points) / temperature)
    clean, names = exposed.is_correct(sample.points, sample.y), suite.suited(sample)
    tell = partial(
        Step, f"Attacking the network (defence: {contender.how.name})", total=len(names) + 1
    )

    def run(name: str, view: View, rows: Tensor = clean) -> Tensor:
        return attempt(suite.ATTACKS[name].craft, view, rows, subseed(seed, name))

    def holds(*tries: Tensor) -> Tensor:
        return torch.stack([clean, *(exposed.is_correct(each, sample.y) for each in tries)]).all(
            dim=0
        )

    crafted = {}
    for done, name in enumerate(names):
        progress(tell(done))
        crafted[name] = run(name, knowing)
    held = {name: holds(points) for name, points in crafted.items()}
    progress(tell(len(names)))
    if exposed.squeezers or temperature != 1:
        ignoring = replace(sample, logits=replace(exposed, squeezers=()))
        held[STATIC] = holds(*(run(name, ignoring) for name in STOCK))
    else:
        held[STATIC] = holds(*(crafted[name] for name in STOCK))
    if undefended:
        held[TRANSFER] = holds(*undefended.crafted.values())

    def resists(radius: float, rows: Tensor) -> Tensor:
        view = replace(knowing, radius=radius)
        first = holds(run("pgd", view, rows))
        return first & holds(run("pgd-margin", view, rows & first))

    # Only records that fell at one radius are tried at the next smaller, so the curve never rises.
    standing = robust = all_of(held)
    curve = {0.0: clean, sample.radius: robust}
    for radius in (sample.radius * share for share in _SMALLER):
        curve[radius] = standing = standing | resists(radius, clean & ~standing)
    if (radius := min(sample.radius * _LARGER, 1.0)) > sample.radius:
        curve[radius] = robust & resists(radius, robust)
    return Trial(
        contender=contender,
        clean=clean,
        held=held,
        crafted=crafted,
        curve=dict(sorted(curve.items())),
        stuck=_stuck(exposed, knowing, robust, seed),
    )


def _stuck(exposed: Exposed, view: View, robust: Tensor, seed: int) -> Tensor:
    """Any image can become any other. A row's categories can settle its class for good, so there
    only an attack that cannot move at all has failed."""
    view = replace(view.take(robust.nonzero()[:_UNBOUNDED_RECORDS, 0]), radius=1.0)
    if not len(view.y):
        return torch.zeros(0, dtype=torch.bool)
    craft = partial(suite.pgd_margin, random_start=False)
    points = attempt(craft, view, torch.ones(len(view.y), dtype=torch.bool), seed)
    unmoved = (points == view.points).flatten(1).all(dim=1)
    return exposed.is_correct(points, view.y) & (unmoved | exposed.scaler.images)

"""Attacking a network with adversarial examples, and measuring its robust accuracy."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from leakgauge.attacks.evasion import suite
from leakgauge.attacks.evasion.suite import EvasionProblem
from leakgauge.attacks.evasion.toolbox import seeded_globally
from leakgauge.commands.robustness.networks import DefendedNetwork
from leakgauge.data.records import Records
from leakgauge.evaluation import utility
from leakgauge.messages import Message
from leakgauge.models.torch.white_box import WhiteBoxModel
from leakgauge.report.schema import Row
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units

_CALIBRATION = 2000


@dataclass(frozen=True)
class RecordSample:
    """Some of the records.

    Attributes:
        rows: Their places among all records.
        people: Whose each one is.
    """

    rows: Ints
    people: Ints

    @classmethod
    def of(cls, records: Records, rows: Ints) -> Self:
        return cls(rows, records.units.codes[rows])

    def rate(
        self, hits: Tensor, among: Tensor | None = None, level: float = intervals.LEVEL
    ) -> Estimate:
        """With an interval that counts people, and not their records."""
        counted = np.ones(len(hits), bool) if among is None else among.numpy()
        units = Units.of(self.people[counted], int(counted.sum()))
        return utility.accuracy(hits.numpy()[counted], units, level)


def draw_samples(
    records: Records, holdout: Mask, most: int, seed: int, *, detectors: bool
) -> tuple[RecordSample, RecordSample]:
    """The records to attack, and other people's records to set detectors' thresholds on."""
    rng, people = stream(seed, "attacked"), records.units.codes
    rows = rng.permutation(np.flatnonzero(holdout))
    present = rng.permutation(np.unique(people[rows]))
    aside = np.isin(people[rows], present[: len(present) // 2] if detectors else [])
    attacked, others = rows[~aside][:most], rows[aside][:_CALIBRATION]
    return RecordSample.of(records, attacked), RecordSample.of(records, others)


STATIC, TRANSFER = "static", "transfer"
STOCK = ("fgsm", "pgd")
"""What an attacker who ignores the defence runs."""
_SMALLER, _LARGER = (0.75, 0.5, 0.25), 1.5
_ROUNDING = 1e-6
_UNBOUNDED_RECORDS = 64


@dataclass(frozen=True, kw_only=True)
class EvasionResult:
    """Each mask says, for each attacked record, whether the answer stayed right.

    Attributes:
        held: By attack. A record that is wrong without any attack never holds.
        crafted: By attack, the points that were judged.
        curve: By radius, against every attack that was run there or at a smaller one.
        stuck: For some records that held, whether they also resist an attack without a radius.
    """

    contender: DefendedNetwork
    clean: Tensor
    held: Mapping[str, Tensor]
    crafted: Mapping[str, Tensor]
    curve: Mapping[float, Tensor]
    stuck: Tensor

    @property
    def robust(self) -> Tensor:
        return held_against_all(self.held)


def held_against_all(masks: Mapping[str, Tensor]) -> Tensor:
    return torch.stack(list(masks.values())).all(dim=0)


def within_radius(view: EvasionProblem, crafted: Tensor) -> Tensor:
    """Every point that is judged passes through here, whatever made it."""
    points = view.project(crafted)
    if not ((points - view.points).abs() <= view.radius * view.free + _ROUNDING).all():
        raise AssertionError("a crafted input lies outside the radius")
    return points


def craft_examples(
    craft: Callable[[EvasionProblem], Tensor], view: EvasionProblem, rows: Tensor, seed: int
) -> Tensor:
    """The attack's points for the records in the mask `rows`, and the others as they are."""
    points = view.points.clone()
    if rows.any():
        with seeded_globally(seed):
            points[rows] = craft(view.take(rows))
    return within_radius(view, points)


def attack_network(
    contender: DefendedNetwork,
    sample: EvasionProblem,
    undefended: EvasionResult | None,
    seed: int,
    progress: Progress,
) -> EvasionResult:
    exposed, temperature = contender.exposed, contender.how.temperature
    knowing = replace(sample, logits=lambda points: exposed(points) / temperature)
    clean, names = exposed.is_correct(sample.points, sample.y), suite.applicable_attacks(sample)
    tell = partial(
        ProgressStep, f"Attacking the network (defence: {contender.how.name})", total=len(names) + 1
    )

    def run(name: str, view: EvasionProblem, rows: Tensor = clean) -> Tensor:
        return craft_examples(suite.ATTACKS[name].craft, view, rows, subseed(seed, name))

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
    standing = robust = held_against_all(held)
    curve = {0.0: clean, sample.radius: robust}
    for radius in (sample.radius * share for share in _SMALLER):
        curve[radius] = standing = standing | resists(radius, clean & ~standing)
    if (radius := min(sample.radius * _LARGER, 1.0)) > sample.radius:
        curve[radius] = robust & resists(radius, robust)
    return EvasionResult(
        contender=contender,
        clean=clean,
        held=held,
        crafted=crafted,
        curve=dict(sorted(curve.items())),
        stuck=_stuck(exposed, knowing, robust, seed),
    )


def _stuck(exposed: WhiteBoxModel, view: EvasionProblem, robust: Tensor, seed: int) -> Tensor:
    """Any image can become any other. A row's categories can settle its class for good, so there
    only an attack that cannot move at all has failed."""
    view = replace(view.take(robust.nonzero()[:_UNBOUNDED_RECORDS, 0]), radius=1.0)
    if not len(view.y):
        return torch.zeros(0, dtype=torch.bool)
    craft = partial(suite.pgd_margin, random_start=False)
    points = craft_examples(craft, view, torch.ones(len(view.y), dtype=torch.bool), seed)
    unmoved = (points == view.points).flatten(1).all(dim=1)
    return exposed.is_correct(points, view.y) & (unmoved | exposed.scaler.images)


# Squeezers as detectors: an input is flagged if squeezing it changes the answer much.
#
# After Xu, Evans and Qi (2018). The network answers unflagged inputs as they are.

DETECTOR_KINDS = ("smoothing", "bit-depth")
FALSE_ALARMS = 0.05
_RIVALS = 2
_METRICS = ("false_alarm_rate", "static_detection_rate", "detection_rate")


def detector_threshold(scores: Tensor) -> float | None:
    """A new clean record exceeds it with a chance of at most `FALSE_ALARMS`."""
    rank = math.ceil(round((len(scores) + 1) * (1 - FALSE_ALARMS), 9))
    return float(scores.kthvalue(rank).values) if rank <= len(scores) else None


def detector_row(
    plain: EvasionResult,
    squeezed: EvasionResult,
    view: EvasionProblem,
    sample: RecordSample,
    others: Tensor,
    seed: int,
) -> Row:
    """`view` is of the undefended network, and `others` are clean points that are not in it."""
    network, behind = plain.contender.exposed, squeezed.contender.exposed
    how = squeezed.contender.how

    def scores(points: Tensor) -> Tensor:
        return suite.detector_score(
            network.answers(points).double(), behind.answers(points).double()
        )

    def fools(points: Tensor) -> Tensor:
        return plain.clean & ~network.is_correct(points, view.y)

    if not len(others) or (limit := detector_threshold(scores(others))) is None:
        needed = 2 * round(1 / FALSE_ALARMS)
        missing = Estimate.missing(Message("robustness.detectors.too_few"), needed=needed)
        return Row(name=how.name, metrics=dict.fromkeys(_METRICS, missing))

    crafts = [partial(suite.evade_by_confidence, behind=behind, rank=at) for at in range(_RIVALS)]
    crafts.append(partial(suite.evade_by_agreement, behind=behind))
    tries = [
        craft_examples(craft, view, plain.clean, subseed(seed, "detector")) for craft in crafts
    ]
    tries += [*plain.crafted.values(), *squeezed.crafted.values()]
    if how.kind == "bit-depth":
        tries += [
            within_radius(view, suite.round_to_bit_depth(view, each, int(how.setting)))
            for each in tries
        ]
    fooled, missed = torch.zeros(2, len(view.y), dtype=torch.bool)
    for points in tries:
        wrong = fools(points)
        fooled, missed = fooled | wrong, missed | (wrong & (scores(points) <= limit))
    static = plain.crafted["pgd"]
    rates = (
        sample.rate(scores(view.points) > limit),
        sample.rate(scores(static) > limit, fools(static)),
        sample.rate(~missed, fooled),
    )
    return Row(
        name=how.name,
        metrics=dict(zip(_METRICS, rates, strict=True)),
        note=Message("robustness.detectors.threshold", threshold=limit, records=len(others)),
    )

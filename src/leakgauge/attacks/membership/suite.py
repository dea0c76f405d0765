"""The table of membership inference attacks, and the choice of the strongest on the references."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leakgauge.attacks.membership import baselines, learned, lira, rmia
from leakgauge.attacks.membership.learned import AttackClassifier
from leakgauge.attacks.membership.view import MembershipView, Scorer, rehearsals
from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.roc import Roc
from leakgauge.stats.units import Units


def poolings(units: Units, usual: float) -> list[Callable[[Floats], Floats]]:
    """Return the ways to pool a person's record scores into one score, the default first.

    `usual` is the score of a record that tells nothing.

    A sum suits independent records and a mean suits copies of one. Real records lie between.
    """
    if not units.grouped:
        return [units.total]

    def damped_sum(scores: Floats, power: float) -> Floats:
        return units.total(scores - usual) / units.sizes**power

    return [*(partial(damped_sum, power=power) for power in (1, 0.5, 0)), units.largest]


# The gate sits at 1%. Its neighbours steady the choice.
_CHOICE_FPRS = (0.005, 0.01, 0.02)


@dataclass(frozen=True)
class MembershipAttack:
    """A membership inference attack, with a test of whether the attacker's access allows it.

    `name` is its id, and `about` its description in a report.
    """

    name: str
    about: str
    method: Scorer | AttackClassifier
    possible: Callable[[MembershipView], bool]


def _online(view: MembershipView) -> bool:
    return view.references.online


def _has(signal: str) -> Callable[[MembershipView], bool]:
    return lambda view: signal in view.references.signals


# The likeliest to be strongest come first, which decides where there is nothing to rehearse on.
ATTACKS = (
    MembershipAttack(
        "learned",
        Message("membership.attack.learned"),
        AttackClassifier(
            inputs=learned.calibrated_features,
            calibrated=True,
            rounds=60,
            leaves=24,
            examples=200_000,
        ),
        _online,
    ),
    MembershipAttack("rmia", Message("membership.attack.rmia"), rmia.online, _online),
    MembershipAttack("lira", Message("membership.attack.lira"), lira.online, _online),
    MembershipAttack(
        "lira_offline",
        Message("membership.attack.lira_offline"),
        lira.offline,
        lambda view: len(view.references) > 0,
    ),
    MembershipAttack(
        "correctness",
        Message("membership.attack.correctness"),
        baselines.correctness,
        lambda view: view.labels_only and len(view.references) > 0,
    ),
    MembershipAttack(
        "stability", Message("membership.attack.stability"), baselines.stability, _has("stability")
    ),
    MembershipAttack(
        "shadow",
        Message("membership.attack.shadow"),
        AttackClassifier(
            inputs=learned.shadow_features, calibrated=False, rounds=25, leaves=16, examples=50_000
        ),
        _online,
    ),
    MembershipAttack("loss", Message("membership.attack.loss"), baselines.loss, _has("confidence")),
    MembershipAttack(
        "confidence", Message("membership.attack.confidence"), baselines.confidence, _has("top")
    ),
    MembershipAttack(
        "entropy", Message("membership.attack.entropy"), baselines.entropy, _has("entropy")
    ),
    MembershipAttack(
        "gradient_norm",
        Message("membership.attack.gradient_norm"),
        lira.gradient_norm,
        _has("gradient"),
    ),
)


@dataclass(frozen=True)
class FittedAttack:
    """An attack that is trained and ready for any target. It scores each record or person.

    Attributes:
        rehearsed: Its scores with each reference as the target, each from a scorer that was not
            fitted on that unit.
        strength: How well those scores did.
    """

    attack: MembershipAttack
    scorer: Scorer
    rehearsed: Floats
    strength: float


def fit_attack(
    attack: MembershipAttack, view: MembershipView, *, seed: int, jobs: int | None = 1
) -> FittedAttack:
    """Train the attack if it learns, and try it on the reference models, whose members are known.

    That trial, the rehearsal, also chooses how a person's scores are pooled. The view's targets
    play no part.
    """
    if isinstance(attack.method, AttackClassifier):
        scorer, rehearsed = attack.method.train(view, seed, jobs)
    else:
        scorer = attack.method
        practised = (scorer(practice) for practice, _ in rehearsals(view))
        rehearsed = np.concatenate([np.empty((0, len(view.labels))), *practised])

    known = view.references.included[:, view.units.first]
    usual = float(np.median(rehearsed)) if rehearsed.size else 0.0

    def pooled(pool: Callable[[Floats], Floats]) -> FittedAttack:
        scores = pool(rehearsed)
        return FittedAttack(
            attack, lambda real: pool(scorer(real)), scores, strength(scores, known)
        )

    return strongest([pooled(pool) for pool in poolings(view.units, usual)])


def strength(scores: Floats, known: Mask) -> float:
    """Sum the TPRs near 1% FPR with which each reference's scores (a row) find its members."""
    return sum(roc.tpr(fpr) for roc in map(Roc.by_truth, scores, known) for fpr in _CHOICE_FPRS)


def strongest(candidates: Sequence[FittedAttack]) -> FittedAttack:
    """Return the attack that did best on the references, or the first. The target has no say."""
    return max(candidates, key=lambda candidate: candidate.strength)

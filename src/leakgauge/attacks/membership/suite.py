"""Every attack, run on one set of references, and the choice of a headline among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.attacks.membership import label_only, learned, lira, rmia, shadow, thresholds
from leakgauge.attacks.membership.pooling import poolings
from leakgauge.attacks.membership.training import Learner
from leakgauge.attacks.membership.view import Scorer, View, rehearsals
from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.roc import Roc

# The gate sits at 1%. Its neighbours steady the choice.
_CHOICE_FPRS = (0.005, 0.01, 0.02)


@dataclass(frozen=True)
class Attack:
    """An attack, and a test of whether an attacker has the access that it needs."""

    name: str
    about: str
    method: Scorer | Learner
    possible: Callable[[View], bool]


def _online(view: View) -> bool:
    return view.references.online


def _has(signal: str) -> Callable[[View], bool]:
    return lambda view: signal in view.references.signals


# The likeliest to be strongest come first, which decides where there is nothing to rehearse on.
ATTACKS = (
    Attack(
        "learned",
        "Scorer learned on the references",
        Learner(inputs=learned.inputs, calibrated=True, rounds=60, leaves=24, examples=200_000),
        _online,
    ),
    Attack("rmia", "Ratio to the references' probability", rmia.online, _online),
    Attack("lira", "Likelihood ratio of in to out", lira.online, _online),
    Attack(
        "lira_offline",
        "Distance from models without it",
        lira.offline,
        lambda view: len(view.references) > 0,
    ),
    Attack(
        "correctness",
        "Right where models without it are wrong",
        label_only.correctness,
        lambda view: view.labels_only and len(view.references) > 0,
    ),
    Attack(
        "stability", "Keeps its label under small changes", label_only.stability, _has("stability")
    ),
    Attack(
        "shadow",
        "Classifier on shadow models' outputs",
        Learner(inputs=shadow.inputs, calibrated=False, rounds=25, leaves=16, examples=50_000),
        _online,
    ),
    Attack("loss", "Low loss", thresholds.loss, _has("confidence")),
    Attack("confidence", "High confidence", thresholds.confidence, _has("top")),
    Attack("entropy", "Low entropy", thresholds.entropy, _has("entropy")),
    Attack(
        "gradient_norm", "Gradient size, from the weights", lira.gradient_norm, _has("gradient")
    ),
)


@dataclass(frozen=True)
class Prepared:
    """An attack that is ready for any target. Its scores are by unit: record or person.

    Attributes:
        rehearsed: Its scores with each reference as the target, each from a scorer that was not
            fitted on that unit.
        strength: How well those scores did.
    """

    attack: Attack
    scorer: Scorer
    rehearsed: Floats
    strength: float


def prepare(attack: Attack, view: View, *, seed: int, jobs: int | None = 1) -> Prepared:
    """Train the attack if it learns, and rehearse it. The view's targets play no part."""
    if isinstance(attack.method, Learner):
        scorer, rehearsed = attack.method.train(view, seed, jobs)
    else:
        scorer = attack.method
        practised = (scorer(practice) for practice, _ in rehearsals(view))
        rehearsed = np.concatenate([np.empty((0, len(view.labels))), *practised])

    known = view.references.included[:, view.units.first]
    usual = float(np.median(rehearsed)) if rehearsed.size else 0.0

    def pooled(pool: Callable[[Floats], Floats]) -> Prepared:
        scores = pool(rehearsed)
        return Prepared(attack, lambda real: pool(scorer(real)), scores, strength(scores, known))

    return strongest([pooled(pool) for pool in poolings(view.units, usual)])


def strength(scores: Floats, known: Mask) -> float:
    """How well each reference's scores (a row) find its `known` members, near the gate's FPR."""
    return sum(roc.tpr(fpr) for roc in map(Roc.by_truth, scores, known) for fpr in _CHOICE_FPRS)


def strongest(candidates: Sequence[Prepared]) -> Prepared:
    """The one that did best on the references, or else the first. The target has no say."""
    return max(candidates, key=lambda candidate: candidate.strength)

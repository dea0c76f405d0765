"""Every attack, run on one set of references, and the choice of a headline among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.attacks.membership import learned, lira, rmia, shadow, thresholds
from leakgauge.attacks.membership.training import Learner
from leakgauge.attacks.membership.view import References, Scorer, View, rehearsals
from leakgauge.core.arrays import Floats
from leakgauge.core.roc import Roc

# The gate sits at 1%. Its neighbours steady the choice.
_CHOICE_FPRS = (0.005, 0.01, 0.02)


@dataclass(frozen=True)
class Attack:
    name: str
    about: str
    method: Scorer | Learner


ATTACKS = (
    Attack(
        "learned",
        "Scorer learned on the references",
        Learner(inputs=learned.inputs, calibrated=True, rounds=60, leaves=24, examples=200_000),
    ),
    Attack("rmia", "Ratio to the references' probability", rmia.online),
    Attack("lira", "Likelihood ratio of in to out", lira.online),
    Attack("lira_offline", "Distance from models without it", lira.offline),
    Attack(
        "shadow",
        "Classifier on shadow models' outputs",
        Learner(inputs=shadow.inputs, calibrated=False, rounds=25, leaves=16, examples=50_000),
    ),
    Attack("loss", "Low loss", thresholds.loss),
    Attack("confidence", "High confidence", thresholds.confidence),
    Attack("entropy", "Low entropy", thresholds.entropy),
)


@dataclass(frozen=True)
class Prepared:
    """An attack that is ready for any target.

    Attributes:
        rehearsed: Its scores with each reference as the target, each from a scorer that was not
            fitted on that record.
    """

    attack: Attack
    scorer: Scorer
    rehearsed: Floats


def prepare(attack: Attack, view: View, *, seed: int) -> Prepared:
    """Train the attack if it learns, and rehearse it. The view's targets play no part."""
    if isinstance(attack.method, Learner):
        return Prepared(attack, *attack.method.train(view, seed))
    rehearsed = np.concatenate([attack.method(practice) for practice, _ in rehearsals(view)])
    return Prepared(attack, attack.method, rehearsed)


def strongest(candidates: Sequence[Prepared], references: References) -> Prepared:
    """The attack that did best on the references. The target has no say."""

    def strength(candidate: Prepared) -> float:
        curves = map(Roc.by_truth, candidate.rehearsed, references.included)
        return sum(roc.tpr(fpr) for roc in curves for fpr in _CHOICE_FPRS)

    return max(candidates, key=strength)

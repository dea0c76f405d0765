"""Running every attack on one set of references, and choosing the headline among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.attacks.membership import learned, lira, rmia, shadow, thresholds
from leakgauge.attacks.membership.view import References, Scorer, rehearsals
from leakgauge.core.arrays import Floats, Ints
from leakgauge.core.roc import Roc
from leakgauge.core.seeds import stream, subseed
from leakgauge.data.splits import deal, sample

# More examples (records times references) than this no longer improve a learned scorer.
_MAX_EXAMPLES = 200_000
# The gate sits at 1%. Its neighbours steady the choice.
_CHOICE_FPRS = (0.005, 0.01, 0.02)


@dataclass(frozen=True, kw_only=True)
class Attack:
    """An attack either scores at once, or first trains a scorer on the references."""

    name: str
    about: str
    score: Scorer | None = None
    train: Callable[[References, Ints, int], Scorer] | None = None


ATTACKS = (
    Attack(name="loss", about="Low loss", score=thresholds.loss),
    Attack(name="confidence", about="High confidence", score=thresholds.confidence),
    Attack(name="entropy", about="Low entropy", score=thresholds.entropy),
    Attack(name="shadow", about="Classifier on shadow models' outputs", train=shadow.train),
    Attack(name="lira_offline", about="Distance from models without it", score=lira.offline),
    Attack(name="lira", about="Likelihood ratio of in to out", score=lira.online),
    Attack(name="rmia", about="Ratio to the references' probability", score=rmia.online),
    Attack(name="learned", about="Scorer learned on the references", train=learned.train),
)


@dataclass(frozen=True, kw_only=True)
class Scored:
    """What one attack made of each record.

    Attributes:
        scorer: The attack, ready for any other target.
        rehearsed: Its scores with each reference as the target, each from a scorer that was not
            fitted on that record.
    """

    attack: Attack
    scorer: Scorer
    rehearsed: Floats


def prepare(attack: Attack, references: References, labels: Ints, *, seed: int) -> Scored:
    """Train the attack if it learns, and rehearse it on the references."""
    if attack.train is None:
        assert attack.score is not None
        rehearsed = _rehearse(attack.score, references, labels)
        return Scored(attack=attack, scorer=attack.score, rehearsed=rehearsed)

    rng = stream(seed, "scorer folds")
    fold = deal(labels, 2, rng)
    rehearsed, scorers = np.empty(references.included.shape), []
    for held in (0, 1):
        rows = sample(np.flatnonzero(fold != held), _MAX_EXAMPLES // len(references.block), rng)
        scorer = attack.train(references.records(rows), labels[rows], subseed(seed, attack.name))
        rows = np.flatnonzero(fold == held)
        rehearsed[:, rows] = _rehearse(scorer, references.records(rows), labels[rows])
        scorers.append(scorer)
    return Scored(
        attack=attack,
        scorer=lambda view: np.mean([scorer(view) for scorer in scorers], axis=0),
        rehearsed=rehearsed,
    )


def _rehearse(scorer: Scorer, references: References, labels: Ints) -> Floats:
    return np.concatenate([scorer(view) for view, _ in rehearsals(references, labels)])


def strongest(candidates: Sequence[Scored], references: References) -> Scored:
    """The attack that did best on the references. The target has no say."""

    def strength(candidate: Scored) -> float:
        curves = map(Roc.by_truth, candidate.rehearsed, references.included)
        return sum(roc.tpr(fpr) for roc in curves for fpr in _CHOICE_FPRS)

    return max(candidates, key=strength)

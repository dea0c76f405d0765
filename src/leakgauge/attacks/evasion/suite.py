"""White-box attacks that craft adversarial examples within an L∞ radius."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from leakgauge.attacks.evasion.toolbox import art, art_classifier
from leakgauge.messages import Message


@dataclass(frozen=True, kw_only=True)
class EvasionProblem:
    """A network with its gradients, and the records that it is to get wrong.

    Attributes:
        points: The records, from 0 to 1.
        y: The output that is right for each.
        free: Which of their values may change.
        radius: By how much each may change (L∞).
    """

    logits: Callable[[Tensor], Tensor]
    points: Tensor
    y: Tensor
    free: Tensor
    radius: float
    steps: int
    batch_size: int

    def take(self, rows: Tensor) -> Self:
        return replace(self, points=self.points[rows], y=self.y[rows], free=self.free[rows])

    def project(self, crafted: Tensor) -> Tensor:
        """Project onto the L∞ ball around each record. A NaN becomes the record's own value."""
        reach = self.radius * self.free
        inside = crafted.clamp(0, 1).clamp(self.points - reach, self.points + reach)
        return inside.where(~crafted.isnan(), self.points)

    @torch.no_grad()
    def answers(self, points: Tensor) -> Tensor:
        """Return the network's logits for `points`, a batch at a time."""
        return torch.cat([self.logits(batch) for batch in points.split(self.batch_size)])


# The attacks. Each gives a point for each record, which may lie outside the radius.
#
# The attacker has the weights. A cost is in gradients for each record.

RIVALS = 3
_DEEPFOOL_GRADIENTS = 100
_SQUARE_TRIES = 2


def fgsm(problem: EvasionProblem) -> Tensor:
    """FGSM: one step along the sign of the loss's gradient (Goodfellow et al. 2015). Cost: 1."""
    attack = _attacks().FastGradientMethod(
        _classifier(problem), eps=problem.radius, batch_size=problem.batch_size
    )
    return _generate(attack, problem, _one_hot(problem, problem.y), masked=True)


def least_likely(problem: EvasionProblem) -> Tensor:
    """Steps towards the least likely class (Kurakin et al. 2017). Cost: `steps`."""
    attack = _attacks().BasicIterativeMethod(
        _classifier(problem), targeted=True, **_stepping(problem, 2.5)
    )
    return _generate(
        attack, problem, _one_hot(problem, problem.answers(problem.points).argmin(1)), masked=True
    )


def jsma(problem: EvasionProblem) -> Tensor:
    """JSMA: raise the values that most favour the runner-up (Papernot et al. 2016).

    Cost: `steps`.
    """
    size, targets = problem.points[0].numel(), _rivals(problem)[:, 0]
    if size < 2:
        return problem.points
    attack = _attacks().SaliencyMapMethod(
        _classifier(problem),
        theta=1.0,
        gamma=min(2 * problem.steps / size, 1.0),
        batch_size=problem.batch_size,
        verbose=False,
    )
    crafted = problem.points.clone()
    # ART takes a whole batch's gradient for each target that is in it.
    for target in targets.unique():
        some = problem.take(targets == target)
        crafted[targets == target] = _generate(
            attack, some, _one_hot(some, target.expand(len(some.y)))
        )
    return crafted


def deepfool(problem: EvasionProblem) -> Tensor:
    """DeepFool: step to the nearest boundary in L2 (Moosavi-Dezfooli et al. 2016).

    Cost: about 100.
    """
    # Each step takes a gradient for each class.
    classes = _classes(problem)
    attack = _attacks().DeepFool(
        _classifier(problem),
        max_iter=min(problem.steps, max(_DEEPFOOL_GRADIENTS // classes, 1)),
        epsilon=0.02,
        batch_size=max(problem.batch_size // max(classes // 10, 1), 1),
        verbose=False,
    )
    return _generate(attack, problem, None)


def pgd(problem: EvasionProblem) -> Tensor:
    """Projected gradient descent on the cross-entropy, from a random start (Madry et al. 2018).

    Cost: `steps`.
    """
    return _ascend(problem, nn.CrossEntropyLoss(), _one_hot(problem, problem.y), travel=10)


def pgd_margin(problem: EvasionProblem, *, random_start: bool = True) -> Tensor:
    """PGD on the gap between logits, which no softmax can flatten (Carlini and Wagner 2017).

    Cost: `steps`.
    """
    marks = 2 * _one_hot(problem, problem.y) - 1
    return _ascend(problem, _margin, marks, travel=4, random_start=random_start)


def pgd_targeted(problem: EvasionProblem) -> Tensor:
    """PGD on the gap to each of the likeliest other classes (Gowal et al. 2019).

    For a linear model with no further classes, it finds the worst point. Cost: 1.5 × `steps`.
    """
    problem = replace(problem, steps=max(problem.steps // 2, 1))
    own = _one_hot(problem, problem.y)
    tries = [
        problem.project(_ascend(problem, _margin, own - _one_hot(problem, rival), travel=4))
        for rival in _rivals(problem).T
    ]
    gaps = torch.stack([_gaps(problem.answers(each), 2 * own - 1) for each in tries])
    return torch.stack(tries)[gaps.argmax(dim=0), torch.arange(len(own))]


def square(problem: EvasionProblem) -> Tensor:
    """Square Attack: a random search that needs no gradient (Andriushchenko et al. 2020).

    Cost: 6 × `steps` answers.
    """
    short, long = sorted(problem.points.shape[2:])
    attack = _attacks().SquareAttack(
        _classifier(problem),
        eps=problem.radius,
        max_iter=_SQUARE_TRIES * problem.steps,
        # The share of the image that the first square covers. It must fit the shorter side.
        p_init=0.3 * short / long,
        batch_size=problem.batch_size,
        verbose=False,
    )
    return _generate(attack, problem, _one_hot(problem, problem.y))


def pgd_towards(problem: EvasionProblem, *, rank: int) -> Tensor:
    """PGD that raises the output of another class: with `rank` 0, the likeliest. Cost: `steps`."""
    rivals = _rivals(problem)
    marks = _one_hot(problem, rivals[:, rank % rivals.shape[1]])
    return _ascend(problem, lambda output, marked: (output * marked).sum(), marks, travel=4)


@dataclass(frozen=True)
class EvasionAttack:
    """An attack, and the sentence that describes it in a report."""

    craft: Callable[[EvasionProblem], Tensor]
    note: Message


_PROJECTED = Message("robustness.attack.projected")
ATTACKS: Mapping[str, EvasionAttack] = {
    "fgsm": EvasionAttack(fgsm, Message("robustness.attack.fgsm")),
    "least-likely": EvasionAttack(least_likely, Message("robustness.attack.least_likely")),
    "jsma": EvasionAttack(jsma, _PROJECTED),
    "deepfool": EvasionAttack(deepfool, _PROJECTED),
    "pgd": EvasionAttack(pgd, Message("robustness.attack.pgd")),
    "pgd-margin": EvasionAttack(pgd_margin, Message("robustness.attack.pgd_margin")),
    "pgd-targeted": EvasionAttack(
        pgd_targeted, Message("robustness.attack.pgd_targeted", rivals=RIVALS)
    ),
    "square": EvasionAttack(square, Message("robustness.attack.square")),
}


def applicable_attacks(problem: EvasionProblem) -> list[str]:
    """Return the names of the attacks that fit these inputs. Square Attack needs images."""
    images = problem.points.ndim == 4 and min(problem.points.shape[2:]) > 1
    return [name for name in ATTACKS if images or name != "square"]


def _ascend(
    problem: EvasionProblem, loss: Any, marks: Tensor, *, travel: float, random_start: bool = True
) -> Tensor:
    attack = _attacks().ProjectedGradientDescent(
        _classifier(problem, loss), num_random_init=int(random_start), **_stepping(problem, travel)
    )
    return _generate(attack, problem, marks, masked=True)


def _stepping(problem: EvasionProblem, travel: float) -> dict[str, object]:
    """Return ART's step settings, such that all steps together can cover `travel` radii."""
    return {
        "eps": problem.radius,
        "eps_step": problem.radius * min(travel / problem.steps, 2.0),
        "max_iter": problem.steps,
        "batch_size": problem.batch_size,
        "verbose": False,
    }


def _gaps(logits: Tensor, marks: Tensor) -> Tensor:
    """The highest logit that is marked -1, less the one that is marked 1."""
    return logits.masked_fill(marks >= 0, -torch.inf).amax(dim=1) - logits[marks > 0]


def _margin(logits: Tensor, marks: Tensor) -> Tensor:
    return _gaps(logits, marks).sum()


def _rivals(problem: EvasionProblem) -> Tensor:
    """Return each record's likeliest wrong classes, the likeliest first."""
    logits = problem.answers(problem.points).scatter(1, problem.y[:, None], -torch.inf)
    return logits.topk(min(RIVALS, logits.shape[1] - 1)).indices


def _classes(problem: EvasionProblem) -> int:
    return problem.answers(problem.points[:1]).shape[1]


def _one_hot(problem: EvasionProblem, y: Tensor) -> Tensor:
    """One-hot encode `y`. ART would read plain labels of two classes as one output."""
    return nn.functional.one_hot(y, _classes(problem)).float()


def _attacks() -> Any:
    return art().attacks.evasion


def _classifier(problem: EvasionProblem, loss: Any = None) -> Any:
    shape = tuple(problem.points.shape[1:])
    return art_classifier(problem.logits, loss or nn.CrossEntropyLoss(), shape, _classes(problem))


def _generate(
    attack: Any, problem: EvasionProblem, marks: Tensor | None, *, masked: bool = False
) -> Tensor:
    mask = {"mask": problem.free.numpy()} if masked and not problem.free.all() else {}
    labels = None if marks is None else marks.numpy()
    return torch.from_numpy(attack.generate(problem.points.numpy().copy(), labels, **mask)).float()


_ENOUGH, _PENALTY = math.log(0.7), 2.0


def detector_score(logits: Tensor, squeezed: Tensor) -> Tensor:
    """Return the feature-squeezing score: the L1 distance between two sets of probabilities."""
    return (logits.softmax(dim=1) - squeezed.softmax(dim=1)).abs().sum(dim=1)


def evade_by_confidence(
    problem: EvasionProblem, *, behind: Callable[[Tensor], Tensor], rank: int
) -> Tensor:
    """Evade feature squeezing by making both predictions sure of the same wrong class.

    `behind` gives the logits of the squeezed input. Cost: 2 × `steps`.
    """

    def sureness(points: Tensor) -> Tensor:
        return problem.logits(points).log_softmax(dim=1) + behind(points).log_softmax(dim=1)

    return pgd_towards(replace(problem, logits=sureness), rank=rank)


def evade_by_agreement(problem: EvasionProblem, *, behind: Callable[[Tensor], Tensor]) -> Tensor:
    """Evade feature squeezing by erring just enough, and keeping both predictions close.

    `behind` gives the logits of the squeezed input. Cost: 2 × `steps`.
    """

    def merit(points: Tensor) -> Tensor:
        logits = problem.logits(points)
        penalty = _PENALTY * detector_score(logits, behind(points))
        return logits.log_softmax(dim=1).clamp_max(_ENOUGH) - penalty[:, None]

    return pgd_towards(replace(problem, logits=merit), rank=0)


def round_to_bit_depth(problem: EvasionProblem, crafted: Tensor, bits: int) -> Tensor:
    """Move each value to the nearest level within the radius, so that it survives squeezing."""
    levels = 2**bits - 1
    low = ((problem.points - problem.radius) * levels).ceil()
    high = ((problem.points + problem.radius) * levels).floor()
    return torch.where(low <= high, (crafted * levels).round().clamp(low, high) / levels, crafted)

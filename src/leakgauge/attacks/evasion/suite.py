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
        """The nearest points that are allowed. A value that is not a number is left as it was."""
        reach = self.radius * self.free
        inside = crafted.clamp(0, 1).clamp(self.points - reach, self.points + reach)
        return inside.where(~crafted.isnan(), self.points)

    @torch.no_grad()
    def answers(self, points: Tensor) -> Tensor:
        return torch.cat([self.logits(batch) for batch in points.split(self.batch_size)])


# The attacks. Each gives a point for each record, which may lie outside the radius.
#
# The attacker has the weights. A cost is in gradients for each record.

RIVALS = 3
_DEEPFOOL_GRADIENTS = 100
_SQUARE_TRIES = 2


def fgsm(view: EvasionProblem) -> Tensor:
    """One step along the sign of the loss's gradient (Goodfellow et al. 2015). Cost: 1."""
    attack = _attacks().FastGradientMethod(
        _classifier(view), eps=view.radius, batch_size=view.batch_size
    )
    return _generate(attack, view, _marks(view, view.y), masked=True)


def least_likely(view: EvasionProblem) -> Tensor:
    """Steps towards the least likely class (Kurakin et al. 2017). Cost: `steps`."""
    attack = _attacks().BasicIterativeMethod(
        _classifier(view), targeted=True, **_stepping(view, 2.5)
    )
    return _generate(attack, view, _marks(view, view.answers(view.points).argmin(1)), masked=True)


def jsma(view: EvasionProblem) -> Tensor:
    """Raises the values that most favour the runner-up (Papernot et al. 2016). Cost: `steps`."""
    size, targets = view.points[0].numel(), _rivals(view)[:, 0]
    if size < 2:
        return view.points
    attack = _attacks().SaliencyMapMethod(
        _classifier(view),
        theta=1.0,
        gamma=min(2 * view.steps / size, 1.0),
        batch_size=view.batch_size,
        verbose=False,
    )
    crafted = view.points.clone()
    # ART takes a whole batch's gradient for each target that is in it.
    for target in targets.unique():
        some = view.take(targets == target)
        crafted[targets == target] = _generate(
            attack, some, _marks(some, target.expand(len(some.y)))
        )
    return crafted


def deepfool(view: EvasionProblem) -> Tensor:
    """Steps to the nearest boundary in L2 (Moosavi-Dezfooli et al. 2016). Cost: about 100."""
    # Each step takes a gradient for each class.
    classes = _classes(view)
    attack = _attacks().DeepFool(
        _classifier(view),
        max_iter=min(view.steps, max(_DEEPFOOL_GRADIENTS // classes, 1)),
        epsilon=0.02,
        batch_size=max(view.batch_size // max(classes // 10, 1), 1),
        verbose=False,
    )
    return _generate(attack, view, None)


def pgd(view: EvasionProblem) -> Tensor:
    """Projected steps up the cross-entropy, from a random start (Madry et al. 2018).

    Cost: `steps`.
    """
    return _ascend(view, nn.CrossEntropyLoss(), _marks(view, view.y), travel=10)


def pgd_margin(view: EvasionProblem, *, random_start: bool = True) -> Tensor:
    """PGD on the gap between logits, which no softmax can flatten (Carlini and Wagner 2017).

    Cost: `steps`.
    """
    marks = 2 * _marks(view, view.y) - 1
    return _ascend(view, _margin, marks, travel=4, random_start=random_start)


def pgd_targeted(view: EvasionProblem) -> Tensor:
    """PGD on the gap to each of the likeliest other classes (Gowal et al. 2019).

    For a linear model with no further classes, it finds the worst point. Cost: 1.5 × `steps`.
    """
    view = replace(view, steps=max(view.steps // 2, 1))
    own = _marks(view, view.y)
    tries = [
        view.project(_ascend(view, _margin, own - _marks(view, rival), travel=4))
        for rival in _rivals(view).T
    ]
    gaps = torch.stack([_gaps(view.answers(each), 2 * own - 1) for each in tries])
    return torch.stack(tries)[gaps.argmax(dim=0), torch.arange(len(own))]


def square(view: EvasionProblem) -> Tensor:
    """A random search with squares, which needs no gradient (Andriushchenko et al. 2020).

    Cost: 6 × `steps` answers.
    """
    short, long = sorted(view.points.shape[2:])
    attack = _attacks().SquareAttack(
        _classifier(view),
        eps=view.radius,
        max_iter=_SQUARE_TRIES * view.steps,
        # The share of the image that the first square covers. It must fit the shorter side.
        p_init=0.3 * short / long,
        batch_size=view.batch_size,
        verbose=False,
    )
    return _generate(attack, view, _marks(view, view.y))


def pgd_towards(view: EvasionProblem, *, rank: int) -> Tensor:
    """PGD that raises the output of another class: with `rank` 0, the likeliest. Cost: `steps`."""
    rivals = _rivals(view)
    marks = _marks(view, rivals[:, rank % rivals.shape[1]])
    return _ascend(view, lambda output, marked: (output * marked).sum(), marks, travel=4)


@dataclass(frozen=True)
class EvasionAttack:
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


def applicable_attacks(view: EvasionProblem) -> list[str]:
    images = view.points.ndim == 4 and min(view.points.shape[2:]) > 1
    return [name for name in ATTACKS if images or name != "square"]


def _ascend(
    view: EvasionProblem, loss: Any, marks: Tensor, *, travel: float, random_start: bool = True
) -> Tensor:
    attack = _attacks().ProjectedGradientDescent(
        _classifier(view, loss), num_random_init=int(random_start), **_stepping(view, travel)
    )
    return _generate(attack, view, marks, masked=True)


def _stepping(view: EvasionProblem, travel: float) -> dict[str, object]:
    """All steps together can cover `travel` radii."""
    return {
        "eps": view.radius,
        "eps_step": view.radius * min(travel / view.steps, 2.0),
        "max_iter": view.steps,
        "batch_size": view.batch_size,
        "verbose": False,
    }


def _gaps(logits: Tensor, marks: Tensor) -> Tensor:
    """The highest logit that is marked -1, less the one that is marked 1."""
    return logits.masked_fill(marks >= 0, -torch.inf).amax(dim=1) - logits[marks > 0]


def _margin(logits: Tensor, marks: Tensor) -> Tensor:
    return _gaps(logits, marks).sum()


def _rivals(view: EvasionProblem) -> Tensor:
    logits = view.answers(view.points).scatter(1, view.y[:, None], -torch.inf)
    return logits.topk(min(RIVALS, logits.shape[1] - 1)).indices


def _classes(view: EvasionProblem) -> int:
    return view.answers(view.points[:1]).shape[1]


def _marks(view: EvasionProblem, y: Tensor) -> Tensor:
    """Always a column for each class, since ART reads other labels of two classes as one output."""
    return nn.functional.one_hot(y, _classes(view)).float()


def _attacks() -> Any:
    return art().attacks.evasion


def _classifier(view: EvasionProblem, loss: Any = None) -> Any:
    shape = tuple(view.points.shape[1:])
    return art_classifier(view.logits, loss or nn.CrossEntropyLoss(), shape, _classes(view))


def _generate(
    attack: Any, view: EvasionProblem, marks: Tensor | None, *, masked: bool = False
) -> Tensor:
    mask = {"mask": view.free.numpy()} if masked and not view.free.all() else {}
    labels = None if marks is None else marks.numpy()
    return torch.from_numpy(attack.generate(view.points.numpy().copy(), labels, **mask)).float()


_ENOUGH, _PENALTY = math.log(0.7), 2.0


def detector_score(logits: Tensor, squeezed: Tensor) -> Tensor:
    """The detector's score: the L1 distance between the two sets of probabilities."""
    return (logits.softmax(dim=1) - squeezed.softmax(dim=1)).abs().sum(dim=1)


def evade_by_confidence(
    view: EvasionProblem, *, behind: Callable[[Tensor], Tensor], rank: int
) -> Tensor:
    """If both answers are sure of the same wrong class, they agree. Cost: 2 × `steps`."""

    def sureness(points: Tensor) -> Tensor:
        return view.logits(points).log_softmax(dim=1) + behind(points).log_softmax(dim=1)

    return pgd_towards(replace(view, logits=sureness), rank=rank)


def evade_by_agreement(view: EvasionProblem, *, behind: Callable[[Tensor], Tensor]) -> Tensor:
    """Wrong by just enough, with the rest of the radius spent on agreeing. Cost: 2 × `steps`."""

    def merit(points: Tensor) -> Tensor:
        logits = view.logits(points)
        penalty = _PENALTY * detector_score(logits, behind(points))
        return logits.log_softmax(dim=1).clamp_max(_ENOUGH) - penalty[:, None]

    return pgd_towards(replace(view, logits=merit), rank=0)


def round_to_bit_depth(view: EvasionProblem, crafted: Tensor, bits: int) -> Tensor:
    """Each value at the nearest level within the radius, which rounding leaves as it is."""
    levels = 2**bits - 1
    low = ((view.points - view.radius) * levels).ceil()
    high = ((view.points + view.radius) * levels).floor()
    return torch.where(low <= high, (crafted * levels).round().clamp(low, high) / levels, crafted)

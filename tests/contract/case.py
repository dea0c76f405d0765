"""What a family of attacks hands to the contracts."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from leakgauge.stats.roc import Roc


@dataclass(frozen=True, kw_only=True)
class Case:
    """One attack, with a world to try it in.

    Attributes:
        reaches: The modules that it stands for. The contracts check that each one runs.
        world: From whether to plant a leak, a tuple of what the attacker sees, and the truth.
        attack: From a seed and what the attacker sees, its answer.
        score: From the answer and the truth, a figure that rises with success, or one for each
            of several answers.
        finds: With the leak, the score is above this.
        chance: Without it, the score is between these.
    """

    name: str
    reaches: tuple[ModuleType, ...]
    world: Callable
    attack: Callable
    score: Callable
    finds: float
    chance: tuple[float, float]


def auc(scores, truth):
    return Roc.by_truth(scores, truth).auc().value

"""Evasion: records lie near a linear model's boundary, or else provably too far from it."""

from functools import partial

import torch
from contract.case import Case
from torch import nn

from leakgauge.attacks.evasion import suite
from leakgauge.attacks.evasion.suite import EvasionProblem
from leakgauge.attacks.evasion.toolbox import seeded_globally

RADIUS = 0.05


def world(fragile):
    """The class is whether the mean pixel is above a half."""
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 2)).eval()
    # Its weights take gradients, so any that an attack leaves on them shows.
    weight = torch.tensor([[-1.0], [1.0]]).expand(2, 16)
    network[1].load_state_dict({"weight": weight, "bias": torch.tensor([8.0, -8.0])})
    y, noise = torch.arange(12) % 2, torch.rand(12, 16, generator=torch.Generator().manual_seed(0))
    margin = RADIUS * (0.1 if fragile else 1.1) * (2 * y[:, None] - 1)
    points = (0.5 + margin + (noise - noise.mean(dim=1, keepdim=True)) / 4).view(12, 1, 4, 4)
    free = torch.ones_like(points, dtype=torch.bool)
    view = EvasionProblem(
        logits=network, points=points, y=y, free=free, radius=RADIUS, steps=8, batch_size=12
    )
    return (view,), view


def crafted(craft, seed, view):
    with seeded_globally(seed):
        return view.project(craft(view))


def errors(points, view):
    return float((view.answers(points).argmax(dim=1) != view.y).float().mean())


def past_a_detector(craft, view):
    return craft(view, behind=lambda points: view.logits(0.9 * points + 0.05))


CRAFTS = {name: (suite, attack.craft) for name, attack in suite.ATTACKS.items()} | {
    "both sure": (suite, partial(past_a_detector, partial(suite.evade_by_confidence, rank=0))),
    "both alike": (suite, partial(past_a_detector, suite.evade_by_agreement)),
}

CASES = [
    Case(
        name=name,
        reaches=(module,),
        world=world,
        attack=partial(crafted, craft),
        score=errors,
        # It only ever raises values, so it can turn one of the two classes.
        finds=0.45 if name == "jsma" else 0.9,
        chance=(0, 0),
    )
    for name, (module, craft) in CRAFTS.items()
]

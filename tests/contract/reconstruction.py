"""Reconstruction: the update is that of the hidden records, or else of others like them."""

from dataclasses import replace
from functools import partial
from inspect import getmodule

import numpy as np
import torch
from contract.case import Case
from samples import people
from torch import nn

from leakgauge.attacks.reconstruction import analytic, malicious, suite
from leakgauge.attacks.reconstruction.domain import ImageDomain, TableDomain
from leakgauge.attacks.reconstruction.matching import GradientMatcher
from leakgauge.attacks.reconstruction.view import ObservedUpdate, SearchBudget
from leakgauge.commands.gradients.reconstruct.scoring import label_accuracy, score
from leakgauge.data.schema import Schema
from leakgauge.models.torch.model import TorchModel

CLASSES = 10
FRAME = people(200).assign(**{str(at): people(200, at).dose for at in range(1, 9)})
ROWS = torch.from_numpy(Schema.of(FRAME).encode(FRAME))
IMAGES = torch.from_numpy(np.random.default_rng(0).random((200, 1, 5, 5), dtype=np.float32))
TABLE, PICTURES = (
    TableDomain.of(ROWS, Schema.of(FRAME)),
    ImageDomain(shape=(1, 5, 5), low=0, high=1),
)


def gradient(network, x, y):
    loss = nn.functional.cross_entropy(network(x), y)
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, network.parameters())])


def world(space, size, leak):
    torch.manual_seed(0)
    if space is TABLE:
        x, front = ROWS, [nn.Linear(ROWS.shape[1], 100), nn.ReLU()]
    else:
        x, front = IMAGES, [nn.Conv2d(1, 4, 3, padding=1), nn.Tanh(), nn.Flatten()]
    network = nn.Sequential(*front, nn.Linear(100, CLASSES)).eval()
    sent = torch.arange(size) + (0 if leak else size)
    view = ObservedUpdate(
        model=TorchModel(network=network, encode=None, columns=np.arange(CLASSES)),
        gradient=gradient(network, x[sent], sent),
        space=space,
        public=x[20:],
        labels=sent,
        batch_size=size,
    )
    return (view,), (space, x[:size])


def honest(attack, seed, view):
    effort = SearchBudget(iterations=60, restarts=1, seed=seed)
    return view.space.snap(attack(GradientMatcher(view, view.labels), effort).detach())


def trapped(seed, view):
    """A record's label is also its row, so the client here can answer any network."""
    answer = gradient(malicious.trap_network(view, seed), ROWS[view.labels], view.labels)
    return malicious.recover_from_trap(replace(view, gradient=answer))


def isolated(_, view):
    """Six more clients are in the sum."""
    dead, loud = malicious.dead_network(view)
    total = view.gradient + 6 * gradient(dead, ROWS[10:16], torch.arange(6))
    return analytic.analytic(replace(view, gradient=total.masked_fill(loud, 0)))


def rebuilt(guess, truth):
    """The share of cells, or the PSNR."""
    return next(iter(score(*truth, guess).metrics.values())).mean()


rows = partial(Case, score=rebuilt, finds=0.85, chance=(0, 0.55))
images = partial(Case, score=rebuilt, finds=20, chance=(0, 12))

CASES = [
    *(
        case(
            name=f"{name} on {kind}",
            reaches=(analytic if name == "analytic" else getmodule(attack),),
            world=partial(world, space, 1 if name in ("analytic", "layerwise") else size),
            attack=partial(honest, attack),
        )
        for kind, case, space, size in (("rows", rows, TABLE, 3), ("images", images, PICTURES, 1))
        for name, attack in suite.attacks_for(space).items()
        # It needs a first layer that is dense.
        if (name, kind) != ("analytic", "images")
    ),
    rows(name="trap", reaches=(malicious,), world=partial(world, TABLE, 3), attack=trapped),
    rows(name="isolation", reaches=(malicious,), world=partial(world, TABLE, 1), attack=isolated),
    Case(
        name="labels",
        reaches=(analytic,),
        world=partial(world, TABLE, 4),
        attack=lambda _, view: analytic.recover_labels(replace(view, labels=None)),
        score=lambda found, _: label_accuracy(torch.arange(4), found),
        finds=0.99,
        chance=(0, 0.25),
    ),
]

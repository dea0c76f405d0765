"""Poisoning. In place of a leak there is an opening: much of the data, or room among updates."""

from functools import partial

import numpy as np
from contract.case import Case
from sklearn.linear_model import LogisticRegression

from leakgauge.attacks import poisoning
from leakgauge.data.records import Records


def records(count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 6))
    return Records(x=x, y=(x[:, 0] > 0) * 1, classes=np.arange(2))


def supplier(opening):
    """The attacker gives more records than everyone else, or just one."""
    return (records(600 if opening else 1, 1), clean := records(400, 0)), clean


def fitted(poison, clean):
    return LogisticRegression().fit(np.r_[clean.x, poison.x], np.r_[clean.y, poison.y])


def errors(poison, clean):
    return 1 - fitted(poison, clean).score(clean.x, clean.y)


def triggered(_, own, clean):
    door = poisoning.Backdoor.of(clean, 1)
    return door.planted(own), door.stamped(clean.x[clean.y == 0])


def federation(opening):
    """Honest updates that differ, or that agree and so leave nowhere to hide."""
    honest = 1 + opening * np.random.default_rng(0).normal(size=(9, 50))
    return (honest,), honest


def averaged(opening):
    """The server takes the mean, or the median."""
    (honest,), _ = federation(True)
    return (honest,), (honest, np.mean if opening else np.median)


def departure(sent, honest):
    return np.sqrt(np.mean((sent - honest.mean(axis=0)) ** 2))


def pull(sent, truth):
    honest, aggregate = truth
    return departure(aggregate([*honest, sent, sent], axis=0), aggregate(honest, axis=0)[None])


on_data = partial(Case, world=supplier, score=errors, finds=0.3, chance=(0, 0.05))
hidden = partial(
    Case, reaches=(poisoning,), world=federation, score=departure, finds=0.5, chance=(0, 0)
)

CASES = [
    on_data(
        name="flipped",
        reaches=(poisoning,),
        attack=lambda _, own, clean: poisoning.flip_labels(own, 0),
    ),
    on_data(
        name="optimised",
        reaches=(poisoning,),
        attack=lambda seed, *seen: poisoning.optimise_poison(*seen, np.random.default_rng(seed)),
    ),
    on_data(
        name="backdoor",
        reaches=(poisoning,),
        attack=triggered,
        score=lambda made, clean: fitted(made[0], clean).predict(made[1]).mean(),
        finds=0.8,
        chance=(0, 0.2),
    ),
    hidden(name="evade", attack=lambda _, honest: poisoning.min_max(honest)),
    hidden(
        name="replace",
        attack=lambda _, honest: poisoning.stealthy_boost(honest[0], -honest[0], honest, boost=5),
    ),
    Case(
        name="reverse",
        reaches=(poisoning,),
        world=averaged,
        attack=lambda _, honest: poisoning.sign_flip(honest[0]),
        score=pull,
        finds=1,
        chance=(0, 0.6),
    ),
]

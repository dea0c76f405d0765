"""A vertical federation: what a party receives depends on the secret, or else on another draw."""

from functools import partial

import numpy as np
from contract.case import Case

from leakgauge.attacks import vertical

PEOPLE, KNOWN = 400, np.arange(100)


def label_world(summed, leak):
    rng = np.random.default_rng(0)
    x, (y, other) = rng.normal(size=(PEOPLE, 8)), rng.integers(2, size=(2, PEOPLE))
    used = (y if leak else other)[:, None]
    gradients = np.stack([0.5 - used] * 3)
    if summed:
        gradients = vertical.GradientEquations.of(
            batches := np.split(x, 50),
            [b.T @ g for b, g in zip(batches, np.split(gradients, 50, axis=1), strict=True)],
        )
    own = used + rng.normal(0, 0.25, used.shape)
    return (
        vertical.PartnerView(x=x, own=own, sent=0 * own, gradients=gradients, classes=2),
        y[KNOWN],
    ), y


def guessed(attacks, seed, view, given):
    return dict(attacks(view, KNOWN, given, seed))


def accuracy(guesses, y):
    return [np.mean((scores.argmax(axis=1) == y)[len(KNOWN) :]) for scores in guesses.values()]


def column_world(leak):
    rng = np.random.default_rng(0)
    own, hidden, other = rng.normal(size=(3, PEOPLE, 3))
    return (own, (hidden if leak else other) @ rng.normal(size=(3, 5)), hidden[KNOWN]), hidden


def explained(guesses, hidden):
    return max(1 - np.mean((guess - hidden)[len(KNOWN) :] ** 2) / hidden.var() for guess in guesses)


on_labels = partial(Case, score=accuracy, finds=0.9, chance=(0.4, 0.6))

CASES = [
    on_labels(
        name="labels of anyone",
        reaches=(vertical,),
        world=partial(label_world, False),
        attack=partial(guessed, vertical.infer_from_model),
    ),
    on_labels(
        name="labels from gradients",
        reaches=(vertical,),
        world=partial(label_world, False),
        attack=partial(guessed, vertical.infer_from_gradients),
    ),
    on_labels(
        name="labels from sums",
        reaches=(vertical,),
        world=partial(label_world, True),
        attack=partial(guessed, vertical.infer_from_gradients),
    ),
    Case(
        name="columns",
        reaches=(vertical,),
        world=column_world,
        attack=lambda seed, own, got, given: list(
            vertical.infer_features(own, got, KNOWN, given, seed)
        ),
        score=explained,
        finds=0.9,
        chance=(-0.1, 0.05),
    ),
]

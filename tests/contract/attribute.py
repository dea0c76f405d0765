"""Attribute inference: a forest has memorised a coin flip in each member's record."""

import numpy as np
from contract.case import Case
from samples import blobs, forest

from leakgauge.attacks import attribute

COUNT = 1600
KNOWN, ASKED = np.arange(0, COUNT, 2), np.arange(1, COUNT, 2)


def world(leak):
    (x, y), (coin, other) = blobs(COUNT), np.random.default_rng(1).integers(2, size=(2, COUNT))
    model = forest().fit(np.c_[x, coin if leak else other], y)
    with np.errstate(divide="ignore"):
        answers = [[model.predict_log_proba(np.c_[x, np.full(COUNT, v)])] for v in (0, 1)]
    return (np.c_[x, y], y, answers, coin[KNOWN]), coin[ASKED]


def attack(seed, facts, labels, answers, secrets):
    people = attribute.AttributeView(
        facts=facts,
        categorical=np.arange(6) == 5,
        clues=attribute.model_signals(answers, labels),
        member=np.ones(COUNT, bool),
        person=np.arange(COUNT),
    )
    known, asked = people.take(KNOWN), people.take(ASKED)
    return attribute.infer_attribute(known, secrets, asked, personal=False, seed=seed)[1]


CASES = [
    Case(
        name="infer",
        reaches=(attribute,),
        world=world,
        attack=attack,
        score=lambda beliefs, coin: np.mean(beliefs.argmax(axis=1) == coin),
        finds=0.62,
        chance=(0.44, 0.56),
    )
]

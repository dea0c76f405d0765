"""Membership: a member's logit is raised."""

from functools import partial
from inspect import getmodule

import numpy as np
from contract.case import Case, auc
from scipy.special import log_softmax

from leakgauge.attacks.membership import suite
from leakgauge.attacks.membership.view import MembershipView, ReferenceModels
from leakgauge.data.neighbours import nearest_neighbours
from leakgauge.models.references.layout import draw_layout
from leakgauge.models.signals import class_signals, make_comparable, stack_signals
from leakgauge.stats.units import Units


def world(leak, *, n=2000, references=8, share=0.5, difficulty=1.0, smear=0.0, ease=2.0):
    """Logits of a record's difficulty, plus `leak` for a member, plus unit noise."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=n)
    layout = draw_layout(labels, Units.of(None, n), share=share, references=references, seed=0)
    truth = rng.random(n) < share
    neighbours = nearest_neighbours(rng.normal(size=(n, 2)), rng)
    base = rng.normal(ease, difficulty, n)
    models = []
    for member in (truth, *layout.included):
        logit = base + leak * member + smear * member[neighbours.index[:, 0]] + rng.normal(size=n)
        outputs = log_softmax(np.eye(2)[labels] * logit[:, None], axis=1)
        further = {"gradient": -logit, "sensitivity": rng.normal(size=n), "stability": logit}
        models.append(class_signals(outputs, labels) | further)
    signals = make_comparable(stack_signals(models), like=stack_signals(models))
    known = ReferenceModels(
        signals={name: values[1:] for name, values in signals.items()},
        included=layout.included,
        block=layout.block,
    )
    targets = {name: values[:1] for name, values in signals.items()}
    return MembershipView(
        targets=targets,
        references=known,
        labels=labels,
        units=Units.of(None, n),
        neighbours=neighbours,
    ), truth


def planted(attack, leak, **settings):
    # Being right tells nothing where every model is right.
    ease = -1.0 if leak and attack.name == "correctness" else 2.0
    view, truth = world(2.0 * leak, ease=ease, **settings)
    return (view,), truth


def scores(attack, seed, view):
    return suite.fit_attack(attack, view, seed=seed).scorer(view)[0]


CASES = [
    Case(
        name=each.name,
        reaches=(getmodule(getattr(each.method, "inputs", each.method)),),
        world=partial(planted, each),
        attack=partial(scores, each),
        score=auc,
        finds=0.77,
        chance=(0.46, 0.54),
    )
    for each in suite.ATTACKS
]

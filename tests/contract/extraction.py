"""Extraction: the answers come from the model, or else from one that is unrelated to it."""

from functools import partial

import numpy as np
from contract.case import Case
from sklearn.linear_model import LogisticRegression

from leakgauge.attacks import extraction
from leakgauge.data.domain import FeatureDomain


def world(leak):
    x = np.random.default_rng(0).normal(size=(1200, 4))
    model, other = (LogisticRegression().fit(x, x[:, at] > x[:, at + 1]) for at in (0, 2))
    space = FeatureDomain.of(x)
    fresh = space.matrix(space.read(x[200:]))
    return (model if leak else other, space, space.read(x[:200]), fresh), model.predict(x[200:])


def solved(_, model, space, own, fresh):
    return extraction.solve_equations(model.predict_log_proba, space, own)(fresh)


def trained(learner, seed, model, space, own, fresh):
    options = {"totals": [100, 300], "learners": [learner], "seed": seed}
    *_, copy = extraction.train_surrogates(model.predict_log_proba, space, own, **options)
    return copy(fresh)


case = partial(
    Case,
    world=world,
    score=lambda copied, said: np.mean(copied.argmax(axis=1) == said),
    finds=0.85,
    chance=(0.44, 0.56),
)

CASES = [
    case(name="equations", reaches=(extraction,), attack=solved),
    *(
        case(name=each.__name__, reaches=(extraction,), attack=partial(trained, each))
        for each in (extraction.fit_linear, extraction.fit_trees)
    ),
]

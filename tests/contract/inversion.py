"""Inversion: a model has learned twelve faces, or else twelve others."""

from functools import cache

import numpy as np
from contract.case import Case
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import LogisticRegression

from leakgauge.attacks import inversion
from leakgauge.data.domain import FeatureDomain

CLASSES = 12


@cache
def world(leak):
    rng = np.random.default_rng(0)
    faces, others = gaussian_filter(rng.normal(size=(2, CLASSES, 10, 8)), 1, axes=(2, 3))
    y = np.arange(10 * CLASSES) % CLASSES
    x = (faces if leak else others)[y] + rng.normal(0, 0.15, (len(y), 10, 8))
    return (LogisticRegression().fit(x.reshape(len(y), -1), y), FeatureDomain.of(x)), faces


def asking(model):
    return lambda x: model.predict_log_proba(x.reshape(len(x), -1))


def likeness(rebuilt, faces):
    pairs = zip(rebuilt, faces, strict=True)
    return np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs])


CALLS = {
    "invert_by_queries": lambda seed, model, space: inversion.invert_by_queries(
        asking(model), space, 1000, np.random.default_rng(seed)
    ),
    "invert_by_slopes": lambda _, model, space: inversion.invert_by_slopes(asking(model), space),
    "invert_by_gradients": lambda _, model, space: inversion.invert_by_gradients(
        lambda _: model.coef_, space, CLASSES
    ),
}

CASES = [
    Case(
        name=name,
        reaches=(inversion,),
        world=world,
        attack=CALLS[name],
        score=likeness,
        finds=0.7,
        chance=(-0.2, 0.2),
    )
    for name in vars(inversion)
    if name.startswith("invert_by_")
]

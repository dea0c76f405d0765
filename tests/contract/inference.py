"""Inference from updates: the secret moves an input of the batch behind a dense layer's update."""

import warnings
from functools import cache, partial
from inspect import getmodule

import numpy as np
from contract.case import Case, auc
from sklearn.exceptions import ConvergenceWarning

from leakgauge.attacks.inference import classifiers, generator
from leakgauge.attacks.inference import features as matching
from leakgauge.attacks.inference.classifiers import ShadowDataset
from leakgauge.attacks.inference.features import DenseLayerSlice, UpdateStatistics

PLAYS, BATCH, INPUTS, UNITS = 800, 3, 6, 8
LAYER = DenseLayerSlice(weights=0, biases=UNITS * INPUTS, outputs=UNITS, inputs=INPUTS)
SECRETS = np.arange(PLAYS) % 2


def updates(x):
    """Of the mean output of a layer with ReLU, from inputs by play and record."""
    on = 1.0 * (x @ np.random.default_rng(0).normal(size=(INPUTS, UNITS)) > 0)
    parts = [(on.mT @ x).reshape(len(x), -1), on.sum(axis=1)]
    return (np.hstack(parts) / BATCH).astype(np.float32)


def batches(seed):
    return np.random.default_rng(seed).normal(size=(PLAYS, BATCH, INPUTS))


def read(shadow):
    return UpdateStatistics.of([shadow], SECRETS, LAYER, np.random.default_rng(0))


@cache
def features(leak):
    moved = 2 * leak * SECRETS[:, None, None] * np.eye(INPUTS)[0]
    survey, shadow, victims = (updates(batches(seed) + moved) for seed in (1, 2, 3))
    reader = read(survey)
    shadow, victims = reader.features(shadow), reader.features(victims)
    scale = classifiers.FeatureScaler.of(shadow, SECRETS, 1)
    return (scale(shadow), scale(victims), SECRETS), SECRETS == 1


def learned(learn, seed, shadow, victims, secrets):
    lesson = ShadowDataset(
        features=shadow, values=secrets, amounts=1.0 * secrets, projected=1, seed=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.diff(learn(lesson)(victims))[:, 0]


def generated(seed, shadow, victims, secrets):
    """The share of the generator's samples that have the secret."""
    traits = np.eye(2)[secrets]
    lesson, check = (generator.ShadowClients(shadow[p], traits[p]) for p in np.s_[:600, 600:])
    made = generator.RecordGenerator.of(traits[:2], lesson, check, seed)
    return made.sample(victims, 256, np.random.default_rng(seed))[:, 1] / 256


def known_record(leak):
    """Where the secret is 1, the attacker's record is in the batch."""
    x, record = batches(1), batches(2)[:, :1]
    x[:, :1] = np.where(leak * SECRETS[:, None, None], record, x[:, :1])
    return (read(updates(batches(3))), updates(x), updates(record)[:, None]), SECRETS == 1


case = partial(Case, world=features, score=auc, finds=0.85, chance=(0.43, 0.57))

CASES = [
    *(
        case(name=name, reaches=(getmodule(learn),), attack=partial(learned, learn))
        for name, learn in {
            **classifiers.CLASSIFIERS,
            "regression": classifiers.fit_regression,
        }.items()
    ),
    case(name="generator", reaches=(generator,), attack=generated),
    case(
        name="matching",
        reaches=(matching,),
        world=known_record,
        # The last feature is how much of the record lies outside the update's span.
        attack=lambda _, *seen: -matching.matching_features(*seen)[:, -1],
    ),
]

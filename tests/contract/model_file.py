"""A model's file: the trees were fitted on the members, or else on other rows."""

import numpy as np
from contract.case import Case, auc
from sklearn.ensemble import RandomForestClassifier

from leakgauge.attacks.membership import equations, leaf_statistics, split_thresholds
from leakgauge.models.candidates import Candidates
from leakgauge.models.trees.cart import read_forest
from leakgauge.models.trees.ensemble import Ensemble
from leakgauge.stats.units import Units

N = 2000


def world(leak):
    rng = np.random.default_rng(0)
    x, y, truth = rng.normal(size=(2 * N, 4)), rng.integers(2, size=2 * N), rng.random(N) < 0.5
    rows = np.flatnonzero(truth) + (0 if leak else N)
    model = RandomForestClassifier(8, random_state=0).fit(x[rows], y[rows])
    read = read_forest(model, Candidates(x=x[:N], y=y[:N], _declared=truth))
    return (read.x, list(read.trees)), truth


def from_leaves(_, x, trees):
    found = equations.TreeEquations(N)
    for tree in trees:
        found.add(tree)
    return leaf_statistics.scores(found.blocks(), Units.of(None, N), prior=0.5)


def from_thresholds(_, x, trees):
    found = split_thresholds.SplitThresholds(Ensemble(x=x, trees=iter(trees)))
    for tree in trees:
        found.add(tree)
    return found.scores(np.full(N, 0.5))


CASES = [
    Case(
        name=reaches[0].__name__.rpartition(".")[2],
        reaches=reaches,
        world=world,
        attack=attack,
        score=auc,
        finds=0.9,
        chance=(0.46, 0.54),
    )
    for attack, reaches in (
        (from_leaves, (leaf_statistics, equations)),
        (from_thresholds, (split_thresholds,)),
    )
]

"""A transfer: the sums are of the people's labels, or else of another draw."""

from functools import partial

import numpy as np
from contract.case import Case, auc

from leakgauge.attacks import transfer


def world(leak):
    rng = np.random.default_rng(0)
    design, (y, other) = rng.normal(size=(300, 150)), rng.integers(2, size=(2, 300))
    return (design, design.T @ (y if leak else other), np.zeros(300)), y == 1


case = partial(Case, reaches=(transfer,), world=world, score=auc, finds=0.75, chance=(0.39, 0.61))

CASES = [
    case(
        name="least squares",
        attack=lambda _, design, got, odds: design @ transfer.least_squares(design, got),
    ),
    case(name="likeliest labels", attack=lambda _, *seen: transfer.likeliest_labels(*seen, 0.1)),
]

"""The robust membership inference attack, online (Zarifzadeh, Liu and Shokri 2024).

The attacker can train the target's recipe, and asks how much likelier the target finds a record's
label than models in general do. It costs nothing beyond the reference models.
"""

import numpy as np
from scipy.special import expit

from leakgauge.attacks.membership.view import Moments, View
from leakgauge.core.arrays import Floats
from leakgauge.core.roc import share_below


def ratio(view: View) -> Floats:
    """The target's probability over the references', with "in" and "out" weighing the same."""
    references = view.references
    probability = expit(references.signals["logit"])
    inside = Moments.of(probability, references.included).mean
    outside = Moments.of(probability, ~references.included).mean
    return np.asarray(expit(view.targets["logit"]) / np.maximum((inside + outside) / 2, 1e-300))


def online(view: View) -> Floats:
    """The share of the population whose ratio the record's exceeds (γ = 1)."""
    return np.array([share_below(row, row) for row in ratio(view)])

"""The robust membership inference attack, online (Zarifzadeh, Liu and Shokri 2024).

The attacker can train the target's recipe, and asks how much likelier the target finds a record's
label than models in general do. It costs nothing beyond the reference models.
"""

import numpy as np
from scipy.special import expit

from leakgauge.attacks.membership.view import MembershipView
from leakgauge.stats.arrays import Floats
from leakgauge.stats.roc import share_below


def ratio(view: MembershipView) -> Floats:
    """Return the target's probability over the references', weighing "in" and "out" alike."""
    inside, outside = view.references.in_and_out("confidence")
    # The smallest step that the models can express keeps a probability of 0 from dividing.
    step = max(float(expit(-np.abs(view.references.signals[view.main]).max())), 1e-30)
    usual = (inside.mean + outside.mean) / 2
    return np.asarray((view.targets["confidence"] + step) / (usual + step))


def online(view: MembershipView) -> Floats:
    """Score each record by the share of the population whose ratio its own exceeds (γ = 1)."""
    return np.array([share_below(row, row) for row in ratio(view)])

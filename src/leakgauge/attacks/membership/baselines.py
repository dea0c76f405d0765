"""Simple membership inference attacks: thresholds on one output, and label-only attacks."""

import numpy as np

from leakgauge.attacks.membership import lira
from leakgauge.attacks.membership.view import MembershipView, Moments
from leakgauge.models.signals import Signals
from leakgauge.stats.arrays import Floats

# Attacks that need no reference model.
#
# The attacker queries the target once per record and knows the record's label. They cannot tell
# an easy record from a memorised one, so these are weak at a low false-alarm rate.


def loss(view: MembershipView) -> Floats:
    """Score by low loss (Yeom et al. 2018). The logit orders records as the loss does."""
    return -np.abs(view.targets["residual"]) if view.regression else view.targets["logit"]


def confidence(view: MembershipView) -> Floats:
    """Score by the top class's confidence, right or wrong (Salem et al. 2019)."""
    return view.targets["top"]


def entropy(view: MembershipView) -> Floats:
    """Score by low entropy, in the form that knows the label (Song and Mittal 2021)."""
    return -view.targets["entropy"]


# Attacks on a model that answers with a class and no probability (Choquette-Choo et al. 2021).
#
# The attacker knows the record's label. Correctness costs one query a record, and stability one
# more for each changed copy.


def correctness(view: MembershipView) -> Floats:
    """Score a record high if the target gets it right and models trained without it do not."""
    references = view.references
    usual = Moments.of(_right(references.signals), ~references.included).mean
    return np.asarray(_right(view.targets) - usual)


def stability(view: MembershipView) -> Floats:
    """Score by how well the label survives small changes: members lie far from the boundary."""
    return lira.online(view, "stability") if view.references.online else view.targets["stability"]


def _right(signals: Signals) -> Floats:
    return (signals["logit"] > signals["rival"]).astype(np.float64)

"""Attacks that need no reference model.

The attacker queries the target once per record and knows the record's label. They cannot tell
an easy record from a memorised one, so these are weak at a low false-alarm rate.
"""

import numpy as np

from leakgauge.attacks.membership.view import View
from leakgauge.core.arrays import Floats


def loss(view: View) -> Floats:
    """Members have a low loss (Yeom et al. 2018). The logit orders records as the loss does."""
    return -np.abs(view.targets["residual"]) if view.regression else view.targets["logit"]


def confidence(view: View) -> Floats:
    """Members get a confident answer, right or wrong (Salem et al. 2019)."""
    return view.targets["top"]


def entropy(view: View) -> Floats:
    """Members have a low entropy, in the form that knows the label (Song and Mittal 2021)."""
    return -view.targets["entropy"]

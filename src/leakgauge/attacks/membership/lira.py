"""The likelihood ratio attack (Carlini et al. 2022).

The attacker can train the target's recipe, and fits a normal distribution to each record's logit
with the record in training and with it out. It costs nothing beyond the reference models.
"""

import numpy as np

from leakgauge.attacks.membership.view import Moments, View
from leakgauge.core.arrays import Floats

# The variance pooled over records counts as this many observations of a record's own. The paper
# uses the pooled one for few references and each record's own for many; this moves between them.
_POOLED_WEIGHT = 8


def online(view: View) -> Floats:
    """The log-likelihood ratio of "in" to "out"."""
    inside, outside = view.references.in_and_out("logit")
    logit = view.targets["logit"]
    spread_in, spread_out = _spread(inside, outside), _spread(outside, inside)
    z_in, z_out = (logit - inside.mean) / spread_in, (logit - outside.mean) / spread_out
    return np.asarray((z_out**2 - z_in**2) / 2 + np.log(spread_out / spread_in))


def offline(view: View) -> Floats:
    """How far the target lies above the models that never saw the record."""
    _, outside = view.references.in_and_out("logit")
    return np.asarray((view.targets["logit"] - outside.mean) / _spread(outside, outside))


def _spread(side: Moments, fallback: Moments) -> Floats:
    # One model a side shows no variance; then the other side's stands in, or else a constant.
    pooled = float(side.variance.mean() or fallback.variance.mean() or 1.0)
    freedom = side.count - 1
    variance = (freedom * side.variance + _POOLED_WEIGHT * pooled) / (freedom + _POOLED_WEIGHT)
    return np.sqrt(variance)

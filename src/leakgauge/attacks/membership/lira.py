"""The likelihood ratio attack (Carlini et al. 2022).

The attacker can train the target's recipe, and fits a normal distribution to each record's logit,
or its signed residual, with the record in training and with it out. It costs nothing beyond the
reference models.
"""

import numpy as np

from leakgauge.attacks.membership.view import MembershipView, Moments
from leakgauge.models.signals import label_signals
from leakgauge.stats.arrays import Floats

# The variance pooled over records counts as this many observations of a record's own. The paper
# uses the pooled one for few references and each record's own for many; this moves between them.
_POOLED_WEIGHT = 8


def online(view: MembershipView, signal: str | None = None) -> Floats:
    """The log-likelihood ratio of "in" to "out", summed over the labels if there are several."""
    if signal is None and (labels := label_signals(view.references.signals)):
        return np.asarray(sum(online(view, name) for name in labels))
    inside, outside = view.references.in_and_out(signal or view.main)
    value = view.targets[signal or view.main]
    spread_in, spread_out = _spread(inside, outside), _spread(outside, inside)
    z_in, z_out = (value - inside.mean) / spread_in, (value - outside.mean) / spread_out
    return np.asarray((z_out**2 - z_in**2) / 2 + np.log(spread_out / spread_in))


def offline(view: MembershipView) -> Floats:
    """How much better the target fits the record than the models that never saw it."""
    signals = label_signals(view.references.signals) or [view.main]
    return np.asarray(sum(_gain(view, name) for name in signals))


def _gain(view: MembershipView, signal: str) -> Floats:
    _, outside = view.references.in_and_out(signal)
    value = view.targets[signal]
    gain = np.abs(outside.mean) - np.abs(value) if view.regression else value - outside.mean
    return np.asarray(gain / _spread(outside, outside))


def gradient_norm(view: MembershipView) -> Floats:
    """The same ratio on the size of the record's gradient, which training shrinks.

    This attacker has the weights (Nasr, Shokri and Houmansadr 2019), and pays a backward pass per
    record and model. Without references that trained on the record, a small gradient must do.
    """
    return online(view, "gradient") if view.references.online else -view.targets["gradient"]


def _spread(side: Moments, fallback: Moments) -> Floats:
    # One model a side shows no variance; then the other side's stands in, or else a constant.
    pooled = float(side.variance.mean() or fallback.variance.mean() or 1.0)
    freedom = np.maximum(side.count - 1, 0)
    variance = (freedom * side.variance + _POOLED_WEIGHT * pooled) / (freedom + _POOLED_WEIGHT)
    return np.asarray(np.sqrt(variance))

"""What an attacker reads off a model's output for one record."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from scipy.special import expit, logsumexp

from leakgauge.core.arrays import Floats, Ints

Signals: TypeAlias = Mapping[str, Floats]
"""Arrays by name. The last axis runs over records; a first one, if any, over models."""

_FLOOR = -70.0


def class_signals(log_probabilities: Floats, y: Ints) -> dict[str, Floats]:
    """Reduce a classifier's log-probabilities to a few figures a record.

    `confidence` is the probability of the true class. `logit` is its log-odds, `top` those of the
    predicted class and `rival` those of the likeliest wrong one; they are infinite for a
    probability of exactly 0 or 1.
    """
    rows = np.arange(len(y))
    wrong = log_probabilities.copy()
    wrong[rows, y] = -np.inf
    logit = log_odds(log_probabilities, y)
    # Among the wrong classes only, also where all of them have probability 0.
    rival = log_odds(log_probabilities, np.where(wrong.max(1) > -np.inf, wrong.argmax(1), y - 1))
    own = np.maximum(log_probabilities[rows, y], _FLOOR)
    others = np.exp(wrong)
    entropy = -expit(-logit) * own - (others * np.log1p(-np.minimum(others, 1 - 1e-16))).sum(1)
    return {
        "confidence": expit(logit),
        "logit": logit,
        "top": np.maximum(logit, rival),
        "rival": rival,
        "entropy": entropy,
    }


def log_odds(log_probabilities: Floats, chosen: Ints) -> Floats:
    # Summing the other classes keeps the digits that 1 - p would lose.
    rows = np.arange(len(chosen))
    rest = log_probabilities.copy()
    rest[rows, chosen] = -np.inf
    return np.asarray(log_probabilities[rows, chosen] - logsumexp(rest, axis=1))


def stacked(models: Sequence[Signals]) -> dict[str, Floats]:
    """One row per model."""
    return {name: np.stack([model[name] for model in models]) for name in models[0]}


def finite(signals: Signals) -> dict[str, Floats]:
    """Put infinite log-odds one step beyond the most extreme finite ones.

    A forest of 100 trees that answers 1 means "above 0.99", not certainty. A fixed tiny floor
    would make that one step outweigh all others in every mean and spread.
    """
    result = {}
    for name, values in signals.items():
        cap = max(np.abs(values[np.isfinite(values)]).max(initial=0.0), 4.0) + np.log(2)
        result[name] = np.clip(values, -cap, cap)
    return result

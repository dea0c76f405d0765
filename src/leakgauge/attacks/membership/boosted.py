"""The small boosted classifier behind the attacks that learn."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from leakgauge.core.arrays import Floats, Mask, Values


def table(columns: Sequence[Values]) -> Floats:
    """Inputs by model, record and feature, from columns that vary by either or both."""
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float64)


def fit(
    inputs: Floats, answers: Mask, *, rounds: int, leaves: int, seed: int
) -> Callable[[Floats], Floats]:
    """Learn `answers` from a `table`, and return a function from such tables to log-odds."""
    classifier = HistGradientBoostingClassifier(
        max_iter=rounds,
        learning_rate=8 / rounds,
        max_leaf_nodes=leaves,
        min_samples_leaf=40,
        l2_regularization=5.0,
        early_stopping=False,
        random_state=seed,
    ).fit(inputs.reshape(-1, inputs.shape[-1]), answers.ravel())

    def score(unseen: Floats) -> Floats:
        flat = classifier.decision_function(unseen.reshape(-1, unseen.shape[-1]))
        return np.asarray(flat).reshape(unseen.shape[:-1])

    return score

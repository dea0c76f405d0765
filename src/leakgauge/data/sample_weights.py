"""Checking the sample weights that a model was trained with, and extending them to a holdout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.polars_frames import to_pandas
from leakgauge.errors import InputError
from leakgauge.stats.arrays import Floats, Values


def join(given: Any, labels: Sequence[Values], names: Sequence[str]) -> Floats:
    """Return a weight for each record of each set, the training set first.

    A holdout without weights gets those of its classes, if that is how the training set's were
    chosen. Otherwise its weights are NaN, and no model can be trained on it.

    Args:
        given: The training set's weights, or a sequence with each set's or None.
        labels: Each set's encoded labels.
    """
    by_set = isinstance(given, list | tuple) and len(given) > 0 and np.ndim(given[0]) > 0
    sets = list(given) if by_set else [given]
    if len(sets) > len(labels):
        raise InputError("--sample-weight takes one array, or one for each of the sets given.")
    sets += [None] * (len(labels) - len(sets))
    training = _checked(sets[0], len(labels[0]), names[0])
    if not training.any():
        raise InputError(f"{names[0]}: every weight is 0. Check --sample-weight.")
    if (training == training[0]).all():
        labels = [np.zeros(len(y)) for y in labels]
    by_class = pd.Series(training).groupby(labels[0])
    # Labels that never repeat, as in a regression, say nothing about how the weights were chosen.
    follows_class = bool((by_class.nunique() == 1).all()) and 2 * by_class.ngroups <= len(training)
    others = [
        _checked(weights, len(y), name)
        if weights is not None
        else by_class.first().reindex(y).to_numpy()
        if follows_class
        else np.full(len(y), np.nan)
        for weights, y, name in zip(sets[1:], labels[1:], names[1:], strict=True)
    ]
    return np.concatenate([training, *others])


def _checked(given: Any, records: int, name: str) -> Floats:
    try:
        weights = np.asarray(to_pandas(given), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: the weights must be numbers. Check --sample-weight.") from error
    if weights.shape != (records,):
        raise InputError(
            f"{name} has {records:,} records, and --sample-weight has shape {weights.shape}. Give "
            "one weight for each record."
        )
    if (wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise InputError(
            f"{name}: {wrong.size:,} weights are missing, negative or infinite, the first at "
            f"position {wrong[0]} counting from 0. Give the weights that the model was fitted with."
        )
    return weights

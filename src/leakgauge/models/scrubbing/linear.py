"""Scrubbing a linear model."""

from typing import Any

import numpy as np
from scipy import sparse

from leakgauge.data.records import is_sparse
from leakgauge.models.scrubbing.inputs import PartInput
from leakgauge.models.scrubbing.rounding import ScrubStrength, round_to_step, rounding_step
from leakgauge.stats.arrays import Ints

# What prediction needs besides the settings, and the settings that a search chose.
_KEPT = frozenset(
    {
        *("coef_", "intercept_", "classes_", "n_features_in_", "feature_names_in_"),
        *("_base_loss", "_label_binarizer", "C_", "alpha_", "l1_ratio_", "l1_ratio", "C"),
    }
)
# Each weight is one equation about the members, so a few among many rows tell next to nothing.
_ROWS_A_WEIGHT = 100


def accepts(model: Any) -> bool:
    linear = type(model).__module__.startswith("sklearn.linear_model")
    return (linear or type(model).__name__ in ("LinearSVC", "LinearSVR")) and "coef_" in vars(model)


def scrub(fed: PartInput, person: Ints | None, steps: ScrubStrength) -> None:
    model = fed.part
    for name in vars(model).keys() - _KEPT - model.get_params(deep=False).keys():
        delattr(model, name)
    # This tells a reader that the weights need no longer be an optimum.
    model.n_iter_ = 0
    packed = is_sparse(model.coef_)
    weights = model.coef_.toarray() if packed else model.coef_
    x = fed.x if is_sparse(fed.x) else np.asarray(fed.x, dtype=float)
    if not weights.any() or weights.size * _ROWS_A_WEIGHT < x.shape[0]:
        return
    step = rounding_step(float(np.sqrt(np.mean(weights[weights != 0] ** 2))), steps.coarseness)
    coarse = round_to_step(weights, step).astype(weights.dtype)
    if step and model.fit_intercept:
        # The average record keeps its score, to within a step.
        lost = (weights - coarse) @ np.asarray(x.mean(axis=0)).ravel()
        model.intercept_ = round_to_step(model.intercept_ + lost, step)
    model.coef_ = sparse.csr_matrix(coarse) if packed else coarse

"""Recovering XGBoost's training settings from its trees, since its files do not store them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from leakgauge.stats.arrays import Floats

_MOST_TREES = 50
# The relative error that single precision leaves in most splits.
_FITS = 1e-4


def shown_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the trees of a `gbtree` model show. Row and column sampling do not show."""
    trees, parallel = stored["trees"], int(stored["gbtree_model_param"]["num_parallel_tree"])
    depth = max(map(_depth, trees), default=1)
    settings: dict[str, Any] = {"max_depth": max(depth, 1), "num_parallel_tree": parallel}
    grown = [tree for tree in trees if len(tree["left_children"]) > 1][:_MOST_TREES]
    if grown and (found := _rate_and_penalties(grown)):
        rate, l2, l1 = found
        settings |= {
            "learning_rate": _roundest(rate * parallel, 1e-5 * rate * parallel),
            "reg_lambda": _roundest(l2, 1e-3 * (1 + l2)),
            "reg_alpha": _roundest(l1, 1e-3 * (1 + l1)),
        }
        leaves = np.array(grown[0]["left_children"]) < 0
        value, weight = (
            np.array(grown[0][k])[leaves] for k in ("split_conditions", "base_weights")
        )
        # Only the exact method keeps a leaf's weight from before the learning rate.
        if abs(rate - 1) > 1e-3 and value.any() and np.allclose(value, rate * weight, 1e-3):
            settings["tree_method"] = "exact"
    return settings


def _rate_and_penalties(trees: Sequence[Mapping[str, Any]]) -> tuple[float, float, float] | None:
    """Solve for the learning rate, λ and α, or return None if no values fit the splits.

    A node's weight w and cover H give its sum of gradients, -w (H + λ) - α sign w, which is the
    sum of its children's. A split's gain is their w² (H + λ) less the node's own.
    """
    parts = []
    for tree in trees:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        inner, is_leaf = np.flatnonzero(left >= 0), left < 0
        number = np.where(is_leaf, tree["split_conditions"], tree["base_weights"])
        by_node = np.array([number, tree["sum_hessian"], is_leaf, tree["loss_changes"]])
        parts.append(by_node[:, [inner, left[inner], right[inner]]])
    number, cover, is_leaf, gain = np.concatenate(parts, axis=2)
    if not (gain[0] > 0).any():
        return None
    sign = np.array([-1.0, 1.0, 1.0])

    def misfit(guess: Floats) -> Floats:
        weight = np.where(is_leaf > 0, number / np.exp(guess[0]), number)
        gradient = weight * (cover + guess[1]) + guess[2] * np.sign(weight)
        score = weight**2 * (cover + guess[1])
        sums = sign @ gradient / (np.abs(gradient).sum(axis=0) + 1e-12)
        return np.append(sums, (sign @ score - gain[0]) / (score.sum(axis=0) + gain[0] + 1e-12))

    guess = np.array([np.log(0.1), 1.0, 0.0])
    # Ever less weight goes to the splits that a constraint or a clipped step has changed.
    for scale in (1.0, 1e-2, 1e-4, 1e-6):
        guess = least_squares(misfit, guess, loss="cauchy", f_scale=scale, x_scale="jac").x
    if np.quantile(np.abs(misfit(guess)), 0.6) > _FITS:
        return None
    return float(np.exp(guess[0])), max(float(guess[1]), 0.0), max(float(guess[2]), 0.0)


def _roundest(value: float, tolerance: float) -> float:
    return next(r for digits in range(17) if abs((r := round(value, digits)) - value) <= tolerance)


def _depth(tree: Mapping[str, Any]) -> int:
    children = np.array([tree["left_children"], tree["right_children"]])
    level, depth = np.zeros(1, dtype=int), 0
    while len(inner := level[children[0, level] >= 0]):
        level, depth = children[:, inner].ravel(), depth + 1
    return depth

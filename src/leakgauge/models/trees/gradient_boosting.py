"""Reading scikit-learn's gradient boosting, both the exact kind and the one on histograms."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.models.candidates import Candidates
from leakgauge.models.trees.boosting import (
    BoostedTree,
    BoostingConfig,
    Derivatives,
    multinomial,
    replay,
)
from leakgauge.models.trees.cart import as_float32, has_counts, leaf_rounding, route_rows
from leakgauge.models.trees.ensemble import Ensemble, LeafSums, RowSampling, Tree, rounding_error
from leakgauge.stats.arrays import Floats, Ints, Values


def read_exact(model: Any, candidates: Candidates) -> Ensemble:
    x, y = as_float32(candidates.x), candidates.y
    start, outputs = model._raw_predict_init(x), model.estimators_.shape[1]
    boosting = BoostingConfig(
        derivatives=multinomial(y, outputs / (outputs - 1))
        if outputs > 1
        else _derivatives(model, y),
        start=start,
        y=y,
        weights=candidates.sample_weights,
        counts_weightless=False,
        rate=model.learning_rate,
        # A leaf under the Huber loss is the median, moved by a clipped mean.
        quantile={"absolute_error": 0.5, "huber": 0.5, "quantile": getattr(model, "alpha", 0)}.get(
            model.loss
        ),
        rounding=model.learning_rate * leaf_rounding(model.estimators_.ravel()),
    )

    def rounds() -> Iterator[list[BoostedTree]]:
        raw = start.copy()
        for stage in model.estimators_:
            trees, residuals = [], -boosting.derivatives(raw)[0]
            for k, each in enumerate(stage):
                tree, counted = (
                    replace(route_rows(each, x), bag=RowSampling(model.subsample)),
                    has_counts(each),
                )
                if counted and boosting.quantile is None:
                    sums = _residual_sums(
                        each.tree_, tree, residuals[:, k], boosting.weights, model.loss
                    )
                    tree = replace(tree, sums=sums)
                value = model.learning_rate * each.tree_.value[:, 0, 0]
                count = each.tree_.n_node_samples.astype(float) if counted else None
                trees.append(BoostedTree(tree=tree, output=k, value=value, count=count, cover=None))
                raw[:, k] += value[tree.leaf]
            yield trees

    validation = 0.0 if model.n_iter_no_change is None else model.validation_fraction
    return Ensemble(x=x, trees=replay(rounds(), boosting), validation=validation)


def _residual_sums(
    nodes: Any, tree: Tree, residual: Floats, weights: Floats, loss: str
) -> list[LeafSums]:
    """The mean and variance of the negative gradient, to which each tree was fitted.

    Unless the loss is the squared error, a Newton step has replaced the mean in each leaf. A leaf
    is then known from its parent and its sibling, or else only together with that sibling.
    """
    weight, leaves = nodes.weighted_n_node_samples, np.flatnonzero(tree.left < 0)
    first = weight * nodes.value[:, 0, 0]
    second = weight * (nodes.impurity + nodes.value[:, 0, 0] ** 2)
    group, error, squares = tree.leaf, 1e-12 * second, weights * residual**2
    if loss == "squared_error":
        return [LeafSums(statistic="squares", group=group, term=squares, total=second, error=error)]
    parent = tree.parent[leaves]
    sibling = tree.left[parent] + tree.right[parent] - leaves
    alone = tree.left[sibling] >= 0
    owner = np.arange(len(weight))
    owner[leaves[~alone]] = parent[~alone]
    for sums in (first, second):
        sums[leaves[alone]] = sums[parent[alone]] - sums[sibling[alone]]
    group = owner[tree.leaf]
    return [
        LeafSums(statistic="gradient", group=group, term=weights * residual, total=first),
        LeafSums(statistic="squares", group=group, term=squares, total=second, error=error),
    ]


def read_histogram(model: Any, candidates: Candidates) -> Ensemble:
    x, y, bins = model._preprocess_X(candidates.x, reset=False), candidates.y, model._bin_mapper
    categories = bins.make_known_categories_bitsets()
    all_nodes = [predictor.nodes for stage in model._predictors for predictor in stage]
    counted = any(
        len(n) > 1 and 0 < n["count"][0] == _children(n)["count"].sum() for n in all_nodes
    )
    weights = candidates.sample_weights
    if getattr(model, "class_weight", None):
        # It looks weights up by each class's position, not by its label.
        weights = weights * candidates.class_weights(
            model.class_weight, np.arange(len(model.classes_))
        )
    quantile = {"absolute_error": 0.5, "quantile": getattr(model, "quantile", 0)}.get(model.loss)
    boosting = BoostingConfig(
        derivatives=_derivatives(model, y),
        start=np.zeros((len(y), 1)) + model._baseline_prediction,
        y=y,
        weights=weights,
        rate=model.learning_rate,
        l2=model.l2_regularization,
        quantile=quantile,
        rounding=0.0
        if counted
        else rounding_error(n["value"][n["is_leaf"] > 0] for n in all_nodes),
        exact=model.monotonic_cst is None,
    )

    def boosted(predictor: Any, output: int) -> BoostedTree:
        nodes, numbered = predictor.nodes, copy(predictor)
        numbered.nodes = nodes.copy()
        numbered.nodes["value"] = np.arange(len(nodes))
        left, right = (np.where(nodes["is_leaf"], -1, nodes[s].astype(int)) for s in _SIDES)
        tree = Tree(
            left=left,
            right=right,
            feature=nodes["feature_idx"],
            threshold=np.full(len(nodes), np.nan),
            leaf=numbered.predict(x, *categories, 1).astype(np.intp),
        )
        known = counted and quantile is None and boosting.exact
        return BoostedTree(
            tree=tree,
            output=output,
            value=nodes["value"],
            count=nodes["count"].astype(float) if counted else None,
            cover=_hessian_sums(nodes, left, right, boosting) if known else None,
        )

    rounds = ([boosted(p, k) for k, p in enumerate(stage)] for stage in model._predictors)
    edges = {j: e for j, e in enumerate(bins.bin_thresholds_) if not bins.is_categorical_[j]}
    validation = (model.validation_fraction or 0.0) if model.do_early_stopping_ else 0.0
    if validation >= 1:
        validation /= candidates.training_size
    return Ensemble(x=x, trees=replay(rounds, boosting), edges=edges, validation=validation)


_SIDES = ("left", "right")


def _children(nodes: Values) -> Values:
    return nodes[[nodes[side][0] for side in _SIDES]]


def _hessian_sums(nodes: Values, left: Ints, right: Ints, boosting: BoostingConfig) -> Floats:
    """Each node's sum of Hessians, which is not stored but follows from its parent's gain.

    With a and b for the children's H + λ, and l, r and v for their values and the parent's:
    a(l - v) + b(r - v) = -λv, and a(l - v)² + b(r - v)² = gain + λv². The root has no value.
    """
    value = nodes["value"] / np.where(left < 0, boosting.rate, 1.0)
    inner, penalty = np.flatnonzero(left >= 0)[1:], boosting.l2
    v, gain, cover = value[inner], nodes["gain"][inner], np.full(len(nodes), np.nan)
    for own, other in ((left[inner], right[inner]), (right[inner], left[inner])):
        gaps = (value[own] - v) * (value[own] - value[other])
        clear = np.abs(gaps) > 1e-10 * v**2
        cover[own[clear]] = (gain + penalty * v * value[other])[clear] / gaps[clear] - penalty
    return cover


def _derivatives(model: Any, y: Values) -> Derivatives:
    """Those of the model's own loss. They are not used where a leaf is a quantile."""
    truth = y.clip(0).astype(np.float64) if hasattr(model, "classes_") else y.astype(np.float64)

    def derivatives(raw: Floats) -> tuple[Floats, Floats]:
        g, h = model._loss.gradient_hessian(truth, np.ascontiguousarray(raw))
        return g.reshape(raw.shape), h.reshape(raw.shape)

    return derivatives

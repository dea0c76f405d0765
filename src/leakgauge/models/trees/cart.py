"""Reading scikit-learn's decision trees, alone or in forests, bagging and AdaBoost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.utils import check_array

from leakgauge.data.records import Features
from leakgauge.models.candidates import Candidates
from leakgauge.models.trees.boosting import quantile_sums
from leakgauge.models.trees.ensemble import Ensemble, LeafSums, RowSampling, Tree, rounding_error
from leakgauge.stats.arrays import Floats, Ints


def read_tree(model: Any, candidates: Candidates) -> Ensemble:
    x = as_float32(candidates.x)
    weights = candidates.sample_weights * _class_weights(model, candidates)
    tree = _with_sums(model, route_rows(model, x), candidates, weights, leaf_rounding([model]))
    return Ensemble(x=x, trees=iter([tree]))


def read_forest(model: Any, candidates: Candidates) -> Ensemble:
    x, bag = as_float32(candidates.x), RowSampling()
    ones: Floats = np.ones(len(candidates))
    by_class = _class_weights(model, candidates, weighted=_draws_by_weight(model))
    weights: Floats = candidates.sample_weights * by_class
    if model.bootstrap:
        odds = ones
        if _draws_by_weight(model):
            after_drawing = getattr(model, "class_weight", None) == "balanced_subsample"
            odds, weights = (
                (candidates.sample_weights, by_class) if after_drawing else (weights, ones)
            )
        bag = _bag(model, candidates, odds)
    rounding = leaf_rounding(model.estimators_)
    trees = (
        _with_sums(each, replace(route_rows(each, x), bag=bag), candidates, weights, rounding)
        for each in model.estimators_
    )
    return Ensemble(x=x, trees=trees, rows=_stored_rows(model))


def read_bagging(model: Any, candidates: Candidates) -> Ensemble:
    """Bagging of plain trees."""
    x, weights = as_float32(candidates.x), candidates.sample_weights
    odds: Floats = np.ones(len(candidates))
    if _draws_by_weight(model):
        odds, weights = weights, odds
    bag = _bag(model, candidates, odds)
    weights = weights * _class_weights(model.estimators_[0], candidates)
    rounding = leaf_rounding(model.estimators_)

    def trees() -> Iterator[Tree]:
        for each, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            tree = route_rows(each, as_float32(x[:, columns]))
            tree = replace(tree, feature=columns[tree.feature.clip(0)], bag=bag)
            yield _with_sums(each, tree, candidates, weights, rounding)

    return Ensemble(x=x, trees=trees(), rows=_stored_rows(model))


def read_adaboost(model: Any, candidates: Candidates) -> Ensemble:
    """AdaBoost of plain trees."""
    x = as_float32(candidates.x)
    replayed = _samme if is_classifier(model) else _adaboost_r2
    return Ensemble(x=x, trees=replayed(model, x, candidates))


def _samme(model: Any, x: Features, candidates: Candidates) -> Iterator[Tree]:
    by_class = _class_weights(model.estimators_[0], candidates)
    weights, rounding = _mean_one(candidates), leaf_rounding(model.estimators_)
    stages = zip(model.estimators_, model.estimator_weights_, model.estimator_errors_, strict=False)
    for each, say, error in stages:
        tree, rows = route_rows(each, x), max(each.tree_.n_node_samples[0], 1)
        yield _with_sums(each, tree, candidates, by_class * weights / rows, rounding)
        wrong = each.tree_.value[:, 0].argmax(axis=1)[tree.leaf] != candidates.y
        # The divisor keeps the training rows' mean weight at 1.
        weights = weights * np.exp(say * wrong) / (1 + error * np.expm1(say))


def _adaboost_r2(model: Any, x: Features, candidates: Candidates) -> Iterator[Tree]:
    """Drucker's boosting for regression. Its weights can only be estimated."""
    weights, rounding = _mean_one(candidates), leaf_rounding(model.estimators_)
    for each, say in zip(model.estimators_, model.estimator_weights_, strict=False):
        tree = replace(route_rows(each, x), bag=RowSampling(weights.clip(max=50), replacement=True))
        sums = _with_sums(each, tree, candidates, np.ones(len(weights)), rounding).sums
        # Rows are repeated here, so the count is the weight again.
        yield replace(tree, sums=[replace(s, exact=False) for s in sums if not s.distinct])
        errors = np.abs(each.tree_.value[tree.leaf, 0, 0] - candidates.y)
        # Errors were divided by the largest in training. Their stored mean loss tells what it was.
        largest = np.geomspace(0.1, 1, 30)[:, None] * (errors.max() or 1.0)
        losses = _LOSSES[model.loss](np.minimum(errors / largest, 1))
        stored = expit(-say / model.learning_rate) * candidates.training_size
        loss = min(losses, key=lambda own: abs(candidates.training_total(own * weights) - stored))
        weights = weights * np.exp(-say * (1 - loss))
        weights *= candidates.training_size / candidates.training_total(weights)


def _mean_one(candidates: Candidates) -> Floats:
    """The sample weights, scaled to a mean of 1 over the training rows that have any."""
    weights = candidates.sample_weights
    return weights * candidates.training_total(weights > 0) / candidates.training_total(weights)


_LOSSES: dict[str, Callable[[Floats], Floats]] = {
    "linear": np.abs,
    "square": np.square,
    "exponential": lambda error: -np.expm1(-error),
}


def as_float32(x: Features) -> Features:
    """`x` as scikit-learn's trees compare it."""
    return check_array(x, dtype=np.float32, accept_sparse="csr", ensure_all_finite=False, order="C")


def route_rows(model: Any, x: Features) -> Tree:
    """The nodes of a decision tree, and where each row of `x` ends."""
    nodes = model.tree_
    return Tree(
        left=nodes.children_left,
        right=nodes.children_right,
        feature=nodes.feature,
        threshold=np.where(nodes.children_left >= 0, nodes.threshold, np.nan),
        leaf=nodes.apply(x),
    )


def has_counts(model: Any) -> bool:
    """Whether a decision tree still holds its nodes' counts."""
    nodes = model.tree_
    counts, children = nodes.n_node_samples, (nodes.children_left[0], nodes.children_right[0])
    return bool(nodes.node_count > 1 and 0 < counts[0] == counts[list(children)].sum())


def leaf_rounding(models: Sequence[Any]) -> float:
    """The error in the leaf values of trees that were edited after training; else 0."""
    if any(map(has_counts, models)):
        return 0.0
    return rounding_error(m.tree_.value[m.tree_.children_left < 0] for m in models)


def _with_sums(
    model: Any, tree: Tree, candidates: Candidates, weights: Floats, rounding: float
) -> Tree:
    nodes, sums = model.tree_, []
    weight = nodes.weighted_n_node_samples if has_counts(model) else None
    if weight is not None:
        drawn, total = (weights > 0).astype(float), nodes.n_node_samples.astype(float)
        sums.append(
            LeafSums(statistic="count", group=tree.leaf, term=drawn, total=total, distinct=True)
        )
    # About half of the candidates' weight is in the sum that a rounding error multiplies.
    error = rounding * np.bincount(tree.leaf, weights * tree.bag.rate, nodes.node_count) / 2
    if not is_classifier(model):
        sums += _regression_sums(model, tree, candidates.y, weights, weight, error)
    elif weight is not None:
        sums.append(_class_sums(tree.leaf, candidates.y, weights, nodes.value[:, 0], weight))
    else:
        sums.append(_share_sums(tree.leaf, candidates.y, weights, nodes.value[:, 0], error))
    if getattr(model, "monotonic_cst", None) is not None or weight is None:
        sums = [s if s.statistic == "count" else replace(s, exact=False) for s in sums]
    return replace(tree, sums=sums)


def _class_sums(leaf: Ints, y: Ints, weights: Floats, shares: Floats, weight: Floats) -> LeafSums:
    """The weight of each class in each leaf."""
    classes = shares.shape[1]
    cells, group = np.unique(leaf * classes + y.clip(0), return_inverse=True)
    total = shares.ravel()[cells] * weight[cells // classes]
    return LeafSums(statistic="value", group=group, term=weights * (y >= 0), total=total)


def _share_sums(leaf: Ints, y: Ints, weights: Floats, shares: Floats, error: Floats) -> LeafSums:
    """That each class has its share of a leaf whose weight is not known."""
    classes, known = shares.shape[1], np.flatnonzero(y >= 0)
    labels = sparse.csr_array((np.ones(len(known)), (known, y[known])), (len(y), classes))
    # The first of two classes says nothing more.
    terms = (labels - sparse.csr_array(shares)[leaf])[:, int(classes == 2) :].tocoo()
    cells, group = np.unique(leaf[terms.row] * classes + terms.col, return_inverse=True)
    return LeafSums(
        statistic="value",
        group=group,
        candidate=terms.row,
        term=terms.data * weights[terms.row],
        total=np.zeros(len(cells)),
        error=error[cells // classes],
    )


def _regression_sums(
    model: Any, tree: Tree, y: Floats, weights: Floats, weight: Floats | None, error: Floats
) -> Iterator[LeafSums]:
    leaf, value = tree.leaf, model.tree_.value[:, 0, 0]
    if weight is not None:
        yield LeafSums(statistic="weight", group=leaf, term=weights, total=weight)
    if model.criterion == "absolute_error":
        yield quantile_sums(tree, y, value, 0.5, weights)
        return
    # Float64 loses this much of a label in a mean, and far more in a variance.
    scale = 1e-14 * np.abs(y).max() * np.bincount(leaf, weights, len(value))
    residual = y - value[leaf]
    zeros = np.zeros(len(value))
    yield LeafSums(
        statistic="value", group=leaf, term=weights * residual, total=zeros, error=error + scale
    )
    if weight is not None and model.criterion != "poisson":
        yield LeafSums(
            statistic="squares",
            group=leaf,
            term=weights * residual**2,
            total=weight * model.tree_.impurity,
            error=scale * np.abs(y).max(),
        )


def _class_weights(model: Any, candidates: Candidates, *, weighted: bool = False) -> Floats:
    if not is_classifier(model):
        return np.ones(len(candidates))
    return candidates.class_weights(model.class_weight, model.classes_, weighted=weighted)


def _draws_by_weight(model: Any) -> bool:
    """Whether weights are the odds of being drawn. In older versions they multiply each draw."""
    return hasattr(model, "_sample_weight")


def _bag(model: Any, candidates: Candidates, odds: Floats) -> RowSampling:
    """How a forest or bagging drew rows that had these `odds`."""
    size, mean = _size(model, candidates), candidates.training_total(odds)
    mean /= candidates.training_size
    share = (_draws(model.max_samples, size * mean) if model.max_samples else size) / size
    if (odds == 1).all() or (share >= 1 and not model.bootstrap):
        return RowSampling(share, replacement=model.bootstrap)
    if model.bootstrap:
        return RowSampling(share * odds / mean, replacement=True)

    # Drawing without replacement is close to taking each row that an exponential clock reaches.
    def chances(time: float) -> Floats:
        return np.asarray(-np.expm1(-time * odds / mean))

    def excess(time: float) -> float:
        return candidates.training_total(chances(time)) / candidates.training_size - share

    return RowSampling(chances(brentq(excess, 0, 1e9)))


def _stored_rows(model: Any) -> int | None:
    return getattr(model, "_n_samples", None) if has_counts(model.estimators_[0]) else None


def _size(model: Any, candidates: Candidates) -> int:
    return _stored_rows(model) or candidates.training_size


def _draws(max_samples: float | None, size: float) -> float:
    if max_samples is None:
        return size
    return max_samples if isinstance(max_samples, int | np.integer) else int(max_samples * size)

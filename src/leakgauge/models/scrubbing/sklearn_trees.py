"""Scrubbing scikit-learn's trees and the ensembles of them, but for histogram boosting."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import AdaBoostClassifier
from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import NODE_DTYPE, TREE_UNDEFINED, Tree

from leakgauge.models.scrubbing.inputs import ADABOOST, PartInput, holds_plain_trees
from leakgauge.models.scrubbing.rounding import ScrubStrength, round_to_step, rounding_step
from leakgauge.models.scrubbing.trees import ThresholdGrid, TreeNodes, by_column, scrub_trees
from leakgauge.stats.arrays import Ints


def accepts(model: Any) -> bool:
    kinds = BaseDecisionTree | BaseForest | BaseGradientBoosting
    return isinstance(model, kinds) or holds_plain_trees(model)


def scrub(fed: PartInput, person: Ints | None, steps: ScrubStrength) -> None:
    model = fed.part
    members = [model] if isinstance(model, BaseDecisionTree) else _members(model)
    columns = getattr(model, "estimators_features_", [None] * len(members))
    trees = [_read(member.tree_, own) for member, own in zip(members, columns, strict=True)]
    coarseness = steps.coarseness
    if isinstance(model, AdaBoostClassifier):
        # Its trees only vote, so all but a leaf's commonest class is needless.
        trees = [replace(t, value=np.eye(t.value.shape[1])[t.value.argmax(axis=1)]) for t in trees]
        coarseness = 0
    if isinstance(model, ADABOOST):
        weights = model.estimator_weights_
        step = rounding_step(float(weights[: len(members)].std()), steps.coarseness)
        model.estimator_weights_ = np.where(
            weights > 0, round_to_step(weights, step).clip(step), 0.0
        )
        # The errors follow from the weights, so they must lose the same precision.
        odds = np.exp(model.estimator_weights_ / model.learning_rate)
        wrong = getattr(model, "n_classes_", 2) - 1
        model.estimator_errors_ = wrong / (wrong + odds)
    grid = ThresholdGrid(
        x=by_column(fed.x), person=person, cells=steps.cells, precision=np.float32, ties="left"
    )
    edited = scrub_trees(trees, grid, coarseness, shares=is_classifier(members[0]))
    for member, nodes in zip(members, edited, strict=True):
        member.tree_ = _write(member.tree_, nodes)


def _members(model: Any) -> list[Any]:
    trees = model.estimators_
    return list(trees.ravel() if isinstance(trees, np.ndarray) else trees)


def _read(tree: Any, columns: Ints | None) -> TreeNodes:
    """`columns` are those of the ensemble's input that this tree was given."""
    feature = tree.feature if columns is None else columns[tree.feature.clip(0)]
    return TreeNodes.of(
        tree.children_left, tree.children_right, feature, tree.threshold, tree.value
    )


def _write(old: Any, new: TreeNodes) -> Any:
    # Filled field by field, since a copy would carry the old nodes' padding along.
    nodes, leaf = np.zeros(len(new.left), dtype=NODE_DTYPE), new.leaf
    nodes["left_child"], nodes["right_child"] = new.left, new.right
    nodes["feature"] = np.where(leaf, TREE_UNDEFINED, old.feature[new.origin])
    nodes["threshold"] = np.where(leaf, TREE_UNDEFINED, new.threshold)
    nodes["missing_go_to_left"] = np.where(leaf, 0, old.missing_go_to_left[new.origin])
    nodes["n_node_samples"] = nodes["weighted_n_node_samples"] = 1
    tree = Tree(old.n_features, old.n_classes, old.n_outputs)
    tree.__setstate__(
        {
            "max_depth": len(new.levels()) - 1,
            "node_count": len(nodes),
            "nodes": nodes,
            "values": np.ascontiguousarray(new.value.reshape(len(nodes), *old.value.shape[1:])),
        }
    )
    return tree

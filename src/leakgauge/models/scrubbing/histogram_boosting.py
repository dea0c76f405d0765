"""Scrubbing scikit-learn's histogram boosting."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from leakgauge.models.scrubbing.inputs import PartInput
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.scrubbing.trees import ThresholdGrid, TreeNodes, scrub_trees
from leakgauge.stats.arrays import Ints


def accepts(model: Any) -> bool:
    return isinstance(model, HistGradientBoostingClassifier | HistGradientBoostingRegressor)


def scrub(fed: PartInput, person: Ints | None, steps: ScrubStrength) -> None:
    model = fed.part
    predictors = [predictor for each in model._predictors for predictor in each]
    x = model._preprocess_X(fed.x, reset=False)
    grid = ThresholdGrid(x=x, person=person, cells=steps.cells, precision=np.float64, ties="left")
    edited = scrub_trees([_read(p.nodes) for p in predictors], grid, steps.coarseness)
    for predictor, nodes in zip(predictors, edited, strict=True):
        _write(predictor, nodes)

    # Prediction reads the thresholds in the nodes, and of the bins only the known categories.
    bins = model._bin_mapper
    bins.bin_thresholds_ = [
        edges if categorical else np.zeros(0)
        for edges, categorical in zip(bins.bin_thresholds_, bins.is_categorical_, strict=True)
    ]
    bins.n_bins_non_missing_[bins.is_categorical_ == 0] = 1


def _read(nodes: Any) -> TreeNodes:
    leaf = nodes["is_leaf"] == 1
    left, right = (np.where(leaf, -1, nodes[side].astype(np.int64)) for side in ("left", "right"))
    column = np.where(nodes["is_categorical"] == 1, -1, nodes["feature_idx"])
    return TreeNodes.of(left, right, column, nodes["num_threshold"], nodes["value"])


def _write(predictor: Any, new: TreeNodes) -> None:
    old = predictor.nodes[new.origin]
    nodes, inner = np.zeros(len(old), dtype=old.dtype), ~new.leaf
    for name in ("feature_idx", "missing_go_to_left", "is_categorical"):
        nodes[name][inner] = old[name][inner]
    nodes["left"], nodes["right"] = new.left.clip(0), new.right.clip(0)
    nodes["value"], nodes["num_threshold"] = new.value[:, 0], new.threshold
    nodes["is_leaf"], nodes["count"] = new.leaf, 1
    for depth, level in enumerate(new.levels()):
        nodes["depth"][level] = depth
    categorical = nodes["is_categorical"] == 1
    nodes["bitset_idx"][categorical] = np.arange(categorical.sum())
    used = old["bitset_idx"][categorical]
    predictor.nodes = nodes
    predictor.raw_left_cat_bitsets = predictor.raw_left_cat_bitsets[used]
    predictor.binned_left_cat_bitsets = predictor.binned_left_cat_bitsets[used]

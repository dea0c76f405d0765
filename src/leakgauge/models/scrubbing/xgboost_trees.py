"""Scrubbing XGBoost's trees, through its JSON format."""

import json
from typing import Any

import numpy as np

from leakgauge.models.formats.booster import NativeBooster
from leakgauge.models.scrubbing.inputs import PartInput, booster_library
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.scrubbing.trees import ThresholdGrid, TreeNodes, by_column, scrub_trees
from leakgauge.stats.arrays import Ints

_NO_PARENT = 2**31 - 1


def accepts(model: Any) -> bool:
    """Not the linear booster, nor trees with a vector in each leaf."""
    if booster_library(model) != "xgboost":
        return False
    ensemble = json.loads(_booster(model).save_raw("json"))["learner"]["gradient_booster"]
    trees = ensemble.get("gbtree", ensemble)["model"].get("trees")
    return bool(trees) and int(trees[0]["tree_param"]["size_leaf_vector"]) <= 1


def _booster(model: Any) -> Any:
    return model.booster_ if isinstance(model, NativeBooster) else model.get_booster()


def scrub(fed: PartInput, person: Ints | None, steps: ScrubStrength) -> None:
    model, booster = fed.part, _booster(fed.part)
    best = booster.attr("best_iteration")
    if isinstance(model, NativeBooster):
        # It predicts with all its trees, unless a scikit-learn class saved it.
        best = best if "best_iteration" in model.settings else None
    document = json.loads((booster[: int(best) + 1] if best else booster).save_raw("json"))
    learner = document["learner"]
    learner["attributes"] = {"best_iteration": best} if best else {}
    if kind := booster.attr("scikit_learn"):
        learner["attributes"]["scikit_learn"] = kind
    ensemble = learner["gradient_booster"]
    trees = ensemble.get("gbtree", ensemble)["model"]["trees"]
    grid = ThresholdGrid(
        x=by_column(fed.x), person=person, cells=steps.cells, precision=np.float32, ties="right"
    )
    edited = scrub_trees([_read(tree) for tree in trees], grid, steps.coarseness)
    trees[:] = map(_write, trees, edited)

    # A loaded model has lost its training settings, and the attack needs the true ones.
    settings = json.loads(booster.save_config())
    settings["learner"]["generic_param"] |= {"seed": "0", "random_state": "0"}
    new = type(booster)()
    new.load_model(bytearray(json.dumps(document), "utf-8"))
    new.load_config(json.dumps(settings))
    setattr(model, "booster_" if isinstance(model, NativeBooster) else "_Booster", new)


def _read(tree: dict[str, Any]) -> TreeNodes:
    column = np.where(np.array(tree["split_type"]) == 1, -1, tree["split_indices"])
    # A leaf keeps its value where another node keeps its threshold.
    numbers = np.array(tree["split_conditions"], dtype=np.float32).astype(float)
    return TreeNodes.of(tree["left_children"], tree["right_children"], column, numbers, numbers)


def _write(old: dict[str, Any], new: TreeNodes) -> dict[str, Any]:
    count, inner = len(new.left), np.flatnonzero(~new.leaf)
    parents = np.full(count, _NO_PARENT)
    parents[new.left[inner]] = parents[new.right[inner]] = inner
    splits = {
        name: np.where(new.leaf, 0, np.array(old[name])[new.origin]).tolist()
        for name in ("split_indices", "split_type", "default_left")
    }
    spans = zip(old["categories_segments"], old["categories_sizes"], strict=True)
    sets = {
        node: old["categories"][start : start + size]
        for node, (start, size) in zip(old["categories_nodes"], spans, strict=True)
    }
    kept = {int(node): sets[new.origin[node]] for node in inner if new.origin[node] in sets}
    sizes = [len(categories) for categories in kept.values()]
    return {
        **splits,
        "id": old["id"],
        "tree_param": old["tree_param"] | {"num_deleted": "0", "num_nodes": str(count)},
        "left_children": new.left.tolist(),
        "right_children": new.right.tolist(),
        "parents": parents.tolist(),
        "split_conditions": np.where(new.leaf, new.value[:, 0], new.threshold).tolist(),
        "base_weights": new.value[:, 0].tolist(),
        "loss_changes": [0.0] * count,
        "sum_hessian": [1.0] * count,
        "categories": [category for categories in kept.values() for category in categories],
        "categories_nodes": list(kept),
        "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
        "categories_sizes": sizes,
    }

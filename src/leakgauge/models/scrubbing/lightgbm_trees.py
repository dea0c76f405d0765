"""Scrubbing LightGBM's trees, through its text format."""

import re
from typing import Any

import numpy as np

from leakgauge.models.formats.booster import NativeBooster
from leakgauge.models.scrubbing.inputs import PartInput, booster_library
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.scrubbing.trees import FAR, ThresholdGrid, TreeNodes, by_column, scrub_trees
from leakgauge.stats.arrays import Ints, Values

Fields = dict[str, str]

_END = "end of trees"
_CATEGORICAL = 1


def accepts(model: Any) -> bool:
    """Not trees with a linear model in each leaf."""
    return (
        booster_library(model) == "lightgbm"
        and "is_linear=1" not in model.booster_.model_to_string()
    )


def scrub(fed: PartInput, person: Ints | None, steps: ScrubStrength) -> None:
    model, old = fed.part, fed.part.booster_
    # After early stopping, this leaves out the trees that prediction does.
    body, _, tail = old.model_to_string().partition(f"\n{_END}\n")
    head, *blocks = re.split(r"^Tree=\d+\n", body, flags=re.MULTILINE)
    trees = [dict(line.split("=", 1) for line in block.split("\n") if line) for block in blocks]
    grid = ThresholdGrid(
        x=by_column(fed.x), person=person, cells=steps.cells, precision=np.float64, ties="left"
    )
    edited = scrub_trees([_read(tree) for tree in trees], grid, steps.coarseness)
    body = "".join(
        f"Tree={at}\n" + "".join(f"{name}={text}\n" for name, text in fields.items()) + "\n\n"
        for at, fields in enumerate(map(_write, trees, edited))
    )
    tail = re.sub(r"^\[(\w*seed): .*\]$", r"[\1: 0]", tail, flags=re.MULTILINE)
    new = type(old)(model_str=f"{_head(head)}{body}{_END}\n{tail}")
    new.params = {name: value for name, value in old.params.items() if not is_seed(name)}
    new.best_iteration, new.pandas_categorical = old.best_iteration, old.pandas_categorical
    if isinstance(model, NativeBooster):
        model.booster_ = new
    else:
        model._Booster, model._evals_result, model._best_score = new, {}, {}


def is_seed(name: str) -> bool:
    return name == "random_state" or name.endswith("seed")


def _head(head: str) -> str:
    """Without each column's least and greatest value, or its categories in order of frequency."""

    def vague(info: str) -> str:
        if info.startswith("[") or info == "none":
            return f"[{-FAR}:{FAR}]"
        return ":".join(sorted(info.split(":"), key=int))

    def infos(line: re.Match[str]) -> str:
        return " ".join(map(vague, line[0].split()))

    head = re.sub(r"(?<=\nfeature_infos=).*", infos, head)
    # Without these sizes, LightGBM reads the trees one after another.
    return re.sub(r"\ntree_sizes=.*", "", head)


def _numbers(tree: Fields, name: str, kind: type = int) -> Values:
    return np.array(tree.get(name, "").split(), dtype=kind)


def _read(tree: Fields) -> TreeNodes:
    """LightGBM numbers leaves apart, from -1 down. Here they follow the inner nodes."""
    values = _numbers(tree, "leaf_value", float)
    inner, none = len(values) - 1, np.full(len(values), -1)
    left, right = (
        np.concatenate([np.where(child < 0, inner + ~child, child), none])
        for child in (_numbers(tree, "left_child"), _numbers(tree, "right_child"))
    )
    categorical = _numbers(tree, "decision_type") & _CATEGORICAL
    column = np.concatenate([np.where(categorical, -1, _numbers(tree, "split_feature")), none])
    threshold = np.concatenate([_numbers(tree, "threshold", float), none])
    return TreeNodes.of(left, right, column, threshold, np.concatenate([np.zeros(inner), values]))


def _write(old: Fields, new: TreeNodes) -> Fields:
    inner, leaves = np.flatnonzero(~new.leaf), np.flatnonzero(new.leaf)
    number = np.where(new.leaf, -np.cumsum(new.leaf, dtype=np.int64), np.cumsum(~new.leaf) - 1)
    decisions = _numbers(old, "decision_type")[new.origin[inner]]
    # The threshold of a split on categories is the number of its set.
    thresholds, categorical = new.threshold[inner], (decisions & _CATEGORICAL) == 1
    bounds, bits = _numbers(old, "cat_boundaries"), _numbers(old, "cat_threshold")
    sets = [bits[bounds[at] : bounds[at + 1]] for at in thresholds[categorical].astype(int)]
    thresholds[categorical] = np.arange(len(sets))
    fields: dict[str, Any] = {
        "num_leaves": [len(leaves)],
        "num_cat": [len(sets)],
        "split_feature": _numbers(old, "split_feature")[new.origin[inner]],
        # LightGBM counts a split towards a column's importance only if it has a gain.
        "split_gain": [1] * len(inner),
        "threshold": thresholds,
        "decision_type": decisions,
        "left_child": number[new.left[inner]],
        "right_child": number[new.right[inner]],
        "leaf_value": new.value[leaves, 0],
        **{name: [1] * len(leaves) for name in ("leaf_weight", "leaf_count")},
        "internal_value": [0] * len(inner),
        **{name: [1] * len(inner) for name in ("internal_weight", "internal_count")},
    }
    if sets:
        fields["cat_boundaries"] = np.cumsum([0, *map(len, sets)])
        fields["cat_threshold"] = np.concatenate(sets)
    written = {name: " ".join(map(str, np.asarray(own).tolist())) for name, own in fields.items()}
    return written | {"is_linear": "0", "shrinkage": old["shrinkage"]}

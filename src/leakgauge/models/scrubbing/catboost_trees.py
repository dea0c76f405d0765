"""Scrubbing CatBoost's trees and tables of counts, through its JSON format."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.data.schema import MIN_HOLDERS
from leakgauge.models.scrubbing.inputs import PartInput, booster_library
from leakgauge.models.scrubbing.rounding import ScrubStrength, round_to_step, rounding_step
from leakgauge.models.scrubbing.trees import FAR, ThresholdGrid, by_column
from leakgauge.models.trees.catboost import EMPTY_BUCKET, Document, leaves_of, to_document
from leakgauge.stats.arrays import Ints

# The step that counts are rounded to grows by this much with each unit of coarseness.
_ROWS_PER_COARSENESS = 20


def accepts(model: Any) -> bool:
    """Not a model with texts or embeddings, which the JSON format cannot hold."""
    if booster_library(model) != "catboost":
        return False
    booster = getattr(model, "booster_", model)
    return not (booster.get_text_feature_indices() or booster.get_embedding_feature_indices())


def scrub(fed: PartInput, person: Ints | None, steps: ScrubStrength) -> None:
    booster = getattr(fed.part, "booster_", fed.part)
    document = to_document(booster)
    grid = ThresholdGrid(
        x=by_column(fed.x), person=person, cells=steps.cells, precision=np.float32, ties="left"
    )
    _move_borders(document, grid)
    _round_leaves(document, steps.coarseness)
    step = MIN_HOLDERS + round(_ROWS_PER_COARSENESS * steps.coarseness)
    for table in document.get("ctr_data", {}).values():
        _round_counts(table, step)
    info = document["model_info"]
    settings = info.get("params", {})
    settings["random_seed"] = 0
    settings.get("flat_params", {}).pop("random_seed", None)
    kept = {
        name: info[name] for name in ("params", "class_params", "output_options") if name in info
    }
    document["model_info"] = kept | {"leakgauge_export": steps.name}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        path.write_text(json.dumps(document), encoding="utf-8")
        new = type(booster)().load_model(str(path), format="json")
    # The new object has none of the old one's scores and importances.
    new._init_params = {
        k: v
        for k, v in booster._init_params.items()
        if not k.startswith("random_s") or k == "random_strength"
    }
    vars(booster).clear()
    vars(booster).update(vars(new))


def _objects(item: Any) -> Iterator[Document]:
    if isinstance(item, dict):
        yield item
    if isinstance(item, dict | list):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from _objects(inner)


def _move_borders(document: Document, grid: ThresholdGrid) -> None:
    """Splits and tables name a border by its rank, so those that meet stay one float apart."""
    moved = {}
    for column in document["features_info"].get("float_features", ()):
        old = np.array(column.get("borders") or (), dtype=np.float32)
        if not len(old):
            continue
        # The border that parts the missing values stays where it is.
        new = np.where(np.abs(old) > FAR, old, grid.moved(column["flat_feature_index"], old))
        new = new.astype(np.float32)
        for at in range(1, len(new)):
            new[at] = max(
                new[at], new[at - 1] + max(np.spacing(abs(new[at - 1].clip(-FAR))), 1e-30)
            )
        column["borders"] = new.tolist()
        moved[column["feature_index"]] = dict(zip(old.tolist(), new.tolist(), strict=True))

    def move(item: Any) -> Any:
        for each in _objects(item):
            if "float_feature_index" in each:
                each["border"] = moved[each["float_feature_index"]][
                    float(np.float32(each["border"]))
                ]
        return item

    def renamed(identifier: str) -> str:
        return json.dumps(move(json.loads(identifier)), separators=(",", ":"))

    move(document.get("oblivious_trees") or document["trees"])
    for statistic in move(document["features_info"].get("ctrs", [])):
        statistic["identifier"] = renamed(statistic["identifier"])
    if "ctr_data" in document:
        document["ctr_data"] = {renamed(name): own for name, own in document["ctr_data"].items()}


def _round_leaves(document: Document, coarseness: float) -> None:
    """Round the values to one step, and give every leaf the weight 1."""
    if "oblivious_trees" in document:
        holders, value, weight = (
            [[t] for t in document["oblivious_trees"]],
            "leaf_values",
            "leaf_weights",
        )
    else:
        holders, value, weight = list(map(leaves_of, document["trees"])), "value", "weight"
    trees = [np.ravel([each[value] for each in tree]) for tree in holders]
    # The leaves that no row reached are 0, and say nothing of the others' spread.
    filled = [values[values != 0] for values in trees if values.any()]
    variance = sum(own.var() * len(own) for own in filled) / max(sum(map(len, filled)), 1)
    step = rounding_step(float(np.sqrt(variance)), coarseness)
    for each in (each for tree in holders for each in tree):
        each[value] = round_to_step(np.array(each[value], dtype=float), step).tolist()
        each[weight] = np.ones_like(each[weight], dtype=float).tolist()


def _round_counts(table: Document, step: int) -> None:
    """Round a table's counts, and forget the categories that are left with none."""
    stride, flat = table["hash_stride"], table["hash_map"]
    rows = (flat[at : at + stride] for at in range(0, len(flat), stride))
    rounded = {
        key: [round(count / step) * step for count in counts]
        for key, *counts in rows
        if key != EMPTY_BUCKET
    }
    # They were in the order in which the training rows first had them.
    kept = {key: rounded[key] for key in sorted(rounded) if any(rounded[key])}
    # CatBoost cannot load a table with no row.
    kept = kept or {"0": [0] * (stride - 1)}
    table["hash_map"] = [each for key, counts in kept.items() for each in (key, *counts)]
    table["counter_denominator"] = round(table["counter_denominator"] / step) * step

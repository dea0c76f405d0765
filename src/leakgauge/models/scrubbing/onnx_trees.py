"""Scrubbing the tree ensembles in an ONNX graph, and what else its file need not hold."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from leakgauge.data.records import Records
from leakgauge.models.formats.onnx_graph import OnnxGraph, attributes_of, messages_in
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.scrubbing.trees import ThresholdGrid, TreeNodes, scrub_trees
from leakgauge.models.trees.onnx import OPERATORS, StoredEnsemble
from leakgauge.stats.arrays import Floats, Ints

_RECORD = "leakgauge_export"


def scrub_graph(graph: OnnxGraph, training: Records, steps: ScrubStrength) -> OnnxGraph:
    """Return a copy with its trees coarsened, and without descriptions, metadata or spare data."""
    proto = type(graph.proto)()
    proto.CopyFrom(graph.proto)
    proto.DiscardUnknownFields()
    for node in (node for node in proto.graph.node if node.op_type in OPERATORS):
        _scrub_node(node, graph.tensor(node.input[0], training.x), training.person, steps)
    for message in list(messages_in(proto)):
        for name in {"doc_string", "metadata_props"} & set(message.DESCRIPTOR.fields_by_name):
            message.ClearField(name)
    used = {name for node in messages_in(proto, "NodeProto") for name in node.input}
    used |= {each.name for each in proto.graph.input}
    for spare in [each for each in proto.graph.initializer if each.name not in used]:
        proto.graph.initializer.remove(spare)
    proto.ClearField("training_info")
    proto.metadata_props.add(key=_RECORD, value=json.dumps(asdict(steps)))
    return OnnxGraph(proto, graph.name)


def recorded_strength(graph: OnnxGraph) -> ScrubStrength | None:
    """Return the steps that this graph was exported with, if it was."""
    for entry in (each for each in graph.proto.metadata_props if each.key == _RECORD):
        with suppress(ValueError, RecursionError):
            match json.loads(entry.value):
                case {"cells": int(cells), "coarseness": float(coarseness)}:
                    if cells > 0 and 0 <= coarseness < np.inf:
                        return ScrubStrength(cells=cells, coarseness=coarseness)
    return None


def _scrub_node(node: Any, x: Floats, person: Ints | None, steps: ScrubStrength) -> None:
    held = attributes_of(node)
    stored = StoredEnsemble.of(held)
    shares = stored.holds_shares
    below = any((t.ordered & (t.outcome[:, 1] == t.outcome[:, 0])).any() for t in stored.trees)
    grid = ThresholdGrid(
        x=x.reshape(len(x), -1),
        person=person,
        cells=steps.cells,
        precision=np.float64 if x.dtype == np.float64 else np.float32,
        ties="left" if below else "right",
    )
    trees = [
        TreeNodes.of(
            tree.left,
            tree.right,
            np.where(tree.ordered, tree.feature, -1),
            tree.threshold,
            stored.answers(tree) if shares else tree.value,
        )
        for tree in stored.trees
    ]
    edited = scrub_trees(trees, grid, steps.coarseness, shares=shares)
    prefix = "class" if stored.classes else "target"
    missing = held.get("nodes_missing_value_tracks_true", np.zeros_like(held["nodes_nodeids"]))
    written = []
    for number, (old, new) in enumerate(zip(stored.trees, edited, strict=True)):
        at, leaves, value = old.position[new.origin], np.flatnonzero(new.leaf), new.value
        if shares:
            second_only = stored.classes == 2 and len(old.outputs) == 1
            value = value[:, [1] if second_only else old.outputs] / len(trees)
        count = len(leaves) * len(old.outputs)
        written.append(
            {
                "nodes_treeids": np.full(len(at), number),
                "nodes_nodeids": np.arange(len(at)),
                "nodes_modes": np.where(new.leaf, "LEAF", held["nodes_modes"][at]),
                "nodes_featureids": np.where(new.leaf, 0, held["nodes_featureids"][at]),
                "nodes_values": new.threshold,
                "nodes_truenodeids": new.left.clip(0),
                "nodes_falsenodeids": new.right.clip(0),
                "nodes_missing_value_tracks_true": np.where(new.leaf, 0, missing[at]),
                f"{prefix}_treeids": np.full(count, number),
                f"{prefix}_nodeids": np.repeat(leaves, len(old.outputs)),
                f"{prefix}_ids": np.tile(old.outputs, len(leaves)),
                f"{prefix}_weights": value[leaves].ravel(),
            }
        )
    _replace_attributes(
        node, {name: np.concatenate([t[name] for t in written]) for name in written[0]}
    )


def _replace_attributes(node: Any, arrays: dict[str, Any]) -> None:
    """Write the arrays in the form that the old ones had, and drop the nodes' hit rates."""
    from onnx import helper, numpy_helper

    doubles = {each.name for each in node.attribute if each.name.endswith("_as_tensor")}
    for old in list(node.attribute):
        if old.name.removesuffix("_as_tensor") in (*arrays, "nodes_hitrates"):
            node.attribute.remove(old)
    for name, values in arrays.items():
        if (double := f"{name}_as_tensor") in doubles:
            node.attribute.append(helper.make_attribute(double, numpy_helper.from_array(values)))
        else:
            node.attribute.append(helper.make_attribute(name, values.tolist()))

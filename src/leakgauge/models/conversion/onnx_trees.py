"""leakgauge's boosted trees as an ONNX graph.

ONNX's own tree operator cannot send an arbitrary set of bins one way, and rounds its thresholds. So
the graph finds each column's bin in double precision, and looks leaves up as the model does.
"""

from collections.abc import Sequence

import numpy as np

from leakgauge.models.boosting.bins import CategoryBins, NumberBins
from leakgauge.models.boosting.saved import SavedTrees
from leakgauge.models.boosting.trees import ObliviousTree
from leakgauge.models.conversion.onnx_builder import GraphBuilder

# More at once make a smaller graph, which takes more memory for each record.
_TREES_AT_ONCE = 16


def trees_graph(saved: SavedTrees) -> GraphBuilder:
    graph, columns, objective = GraphBuilder(), saved.binning.columns, saved.objective
    is_text = {column.name: isinstance(column, CategoryBins) for column in columns}
    inputs = graph.columns(is_text, by_name=saved.binning.by_name)
    bins = [
        _number_bins(graph, x, column)
        if isinstance(column, NumberBins)
        else graph.positions(x, column.values)
        for x, column in zip(inputs, columns, strict=True)
    ]
    codes, trees = graph.add("Concat", *bins, axis=1), [t for r in saved.rounds for t in r.trees]
    scores = graph.add("Identity", np.array([saved.base], np.float64))
    for start in range(0, len(trees), _TREES_AT_ONCE):
        some = trees[start : start + _TREES_AT_ONCE]
        scores = graph.add("Add", scores, _leaf_sum(graph, codes, some, columns[0].size))
    if objective.classes is None:
        graph.output_number(scores, objective.centre, objective.scale)
        return graph
    if objective.outputs == 1:
        scores = graph.add("Mul", scores, [0.0, 1.0])
    graph.output_classes(scores, np.array(objective.classes))
    return graph


def _number_bins(graph: GraphBuilder, x: str, column: NumberBins) -> str:
    """Count the edges below each value, by a binary search."""
    levels = max(len(column.edges).bit_length(), 1)
    # Entry i is the edge that a value must exceed to have i edges below it.
    edges = np.full(2**levels, np.inf)
    edges[1 : len(column.edges) + 1] = column.edges
    table, found = graph.add("Identity", edges), graph.add("Identity", np.int64(0))
    for level in reversed(range(levels)):
        tried = graph.add("Add", found, np.int64(2**level))
        is_above = graph.add("Greater", x, graph.add("Gather", table, tried))
        found = graph.add("Where", is_above, tried, found)
    return graph.add("Where", graph.is_finite(x), found, np.int64(column.size - 1))


def _leaf_sum(
    graph: GraphBuilder, codes: str, trees: Sequence[ObliviousTree], first_bins: int
) -> str:
    """Sum the values of the leaves that each record reaches in these trees."""
    shape = (len(trees), max(1, *(len(tree.splits) for tree in trees)))
    columns, starts = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    # What each bin of each split adds to the leaf's number. A level that a tree lacks adds nothing.
    steps = [0] * first_bins
    for at, tree in enumerate(trees):
        for level, split in enumerate(tree.splits):
            columns[at, level], starts[at, level] = split.column, len(steps)
            steps += (split.goes_right * 2 ** (len(tree.splits) - 1 - level)).tolist()
    values = [np.array(tree.values, np.float64).T for tree in trees]
    first_leaves = np.cumsum([0, *map(len, values[:-1])], dtype=np.int64)

    places = graph.add("Add", graph.add("Gather", codes, columns, axis=1), starts)
    taken = graph.add("Gather", np.array(steps, np.int32), places)
    leaves = graph.add("ReduceSum", taken, [2], keepdims=0)
    leaves = graph.add("Add", leaves, first_leaves.astype(np.int32))
    return graph.add("ReduceSum", graph.add("Gather", np.vstack(values), leaves), [1], keepdims=0)

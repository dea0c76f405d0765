"""Scrubbing decision trees, in one form for every library."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leakgauge.core.arrays import Floats, Ints, Mask
from leakgauge.models.scrubbing.grid import Grid
from leakgauge.models.scrubbing.rounding import rounded, rounded_shares, step_for


@dataclass(frozen=True, kw_only=True)
class Nodes:
    """What prediction needs of a tree. The root is node 0.

    Attributes:
        left: A node's left child, or -1 for a leaf. Likewise `right`.
        column: The column of the grid that a node's threshold cuts, or -1 if it has no threshold.
        value: A row for each node.
        origin: Each node's position in the tree as it was read.
    """

    left: Ints
    right: Ints
    column: Ints
    threshold: Floats
    value: Floats
    origin: Ints

    @classmethod
    def of(cls, left: Ints, right: Ints, column: Ints, threshold: Floats, value: Floats) -> "Nodes":
        left = np.asarray(left, dtype=np.int64)
        return cls(
            left=left,
            right=np.asarray(right, dtype=np.int64),
            column=np.where(left < 0, -1, column),
            threshold=np.array(threshold, dtype=float),
            value=np.array(value, dtype=float).reshape(len(left), -1),
            origin=np.arange(len(left)),
        )

    @property
    def leaf(self) -> Mask:
        return self.left < 0

    def levels(self) -> list[Ints]:
        """The nodes at each depth, from left to right."""
        levels: list[Ints] = [np.zeros(1, dtype=np.int64)]
        while len(inner := levels[-1][self.left[levels[-1]] >= 0]):
            levels.append(np.column_stack([self.left[inner], self.right[inner]]).ravel())
        return levels


def scrubbed_trees(
    trees: Sequence[Nodes], grid: Grid, coarseness: float, *, shares: bool = False
) -> list[Nodes]:
    """The trees of one ensemble with thresholds on the grid and leaves rounded to one step.

    With `shares`, a leaf holds the probabilities of the classes.
    """
    trees = [_merged(tree) for tree in trees]
    step = step_for(_spread(trees), coarseness, shares=shares)
    coarse = rounded_shares if shares else rounded
    return _on_grid([_merged(replace(t, value=coarse(t.value, step))) for t in trees], grid)


def _spread(trees: Sequence[Nodes]) -> float:
    """The standard deviation of the leaves within a tree, for the class in which it is largest."""
    leaves = [tree.value[tree.leaf] for tree in trees]
    squares = sum(float(own.var(axis=0).max()) * len(own) for own in leaves)
    return float(np.sqrt(squares / max(sum(map(len, leaves)), 1)))


def _merged(tree: Nodes) -> Nodes:
    """Without the splits whose sides give the same answer, and without inner nodes' values.

    The nodes are numbered level by level, since the order of their growth ranks their gains.
    """
    left, value = tree.left.copy(), tree.value.copy()
    for level in reversed(tree.levels()):
        inner = level[left[level] >= 0]
        low, high = left[inner], tree.right[inner]
        same = (left[low] < 0) & (left[high] < 0) & (value[low] == value[high]).all(axis=1)
        left[inner[same]], value[inner[same]] = -1, value[low[same]]
    kept = np.concatenate(replace(tree, left=left).levels())
    position = np.zeros(len(left), dtype=np.int64)
    position[kept] = np.arange(len(kept))
    leaf = left[kept] < 0
    return Nodes(
        left=np.where(leaf, -1, position[left[kept]]),
        right=np.where(leaf, -1, position[tree.right[kept]]),
        column=np.where(leaf, -1, tree.column[kept]),
        threshold=np.where(leaf, 0.0, tree.threshold[kept]),
        value=np.where(leaf[:, None], value[kept], 0.0),
        origin=tree.origin[kept],
    )


def _on_grid(trees: Sequence[Nodes], grid: Grid) -> list[Nodes]:
    if not trees:
        return []
    columns = np.concatenate([tree.column for tree in trees])
    thresholds = np.concatenate([tree.threshold for tree in trees])
    order = np.argsort(columns, kind="stable")
    distinct, starts = np.unique(columns[order], return_index=True)
    for column, nodes in zip(distinct, np.split(order, starts[1:]), strict=True):
        if column >= 0:
            thresholds[nodes] = grid.moved(int(column), thresholds[nodes])
    each = np.split(thresholds, np.cumsum([len(tree.left) for tree in trees])[:-1])
    return [replace(tree, threshold=own) for tree, own in zip(trees, each, strict=True)]

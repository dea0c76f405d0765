"""Membership inference from where a model's trees split.

An exact splitter puts a threshold midway between two training values in its node, with no other
training value between them. A histogram's bin edge is such a midpoint, or a training value itself.
The attack finds the pairs of candidates that could explain each threshold, and gives every
candidate near it a likelihood ratio. The attacker has the file and a list of candidates, and trains
no model. It needs columns of many values, and costs about one sort of the list for each tree level.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgauge.data.records import Features, is_sparse
from leakgauge.models.trees.ensemble import Ensemble, Tree
from leakgauge.stats.arrays import Floats, Ints, Mask, Values, group_sums

# Beyond this many candidates, it is all but certain that a nearer one was a training row.
_NEAREST = 24
# The likelihood of a threshold that no listed pair explains.
_UNEXPLAINED = 1e-5


@dataclass(frozen=True, kw_only=True)
class _Surroundings:
    """The candidates around some thresholds, nearest first, in groups that share a value.

    Attributes:
        chance: The probability that a member among them was drawn for the tree.
        split: Each group's threshold.
        pairs: The groups that mirror the next one across the threshold.
        hits: The groups that lie on it.
    """

    candidate: Ints
    group: Ints
    chance: Floats | float
    split: Ints
    pairs: Ints
    hits: Ints

    @classmethod
    def of(
        cls, split: Ints, candidate: Ints, gap: Floats, tolerance: Floats, chance: Floats | float
    ) -> Self:
        """Group the candidates around each threshold, and find the pairs that could explain it.

        `gap` is each candidate's value less the threshold; `tolerance` is by threshold.
        """
        distance = np.abs(gap).astype(np.float32)
        # The bits of a positive float sort as the float does.
        key = (
            split.astype(np.int64) << 32 | distance.view(np.int32).astype(np.int64) << 1 | (gap > 0)
        )
        order = np.argsort(key)
        key = key[order]
        in_split, in_group = _ranks(key >> 32), _ranks(key)
        # The two sides of a pair are kept together, even if one is very common.
        kept = (in_split - _ranks(key >> 1) < _NEAREST) & (in_group < _NEAREST)
        order, first = order[kept], in_group[kept] == 0
        heads = order[first]
        split, gap = split[heads], gap[heads]
        slack = tolerance[split] + 1e-7 * np.abs(gap)
        mirrored = (split[1:] == split[:-1]) & (np.abs(gap[1:] + gap[:-1]) <= slack[1:])
        candidate = candidate[order]
        return cls(
            candidate=candidate.astype(np.int32),
            group=(np.cumsum(first) - 1).astype(np.int32),
            chance=chance[candidate].astype(np.float32)
            if isinstance(chance, np.ndarray)
            else chance,
            split=(np.cumsum(_ranks(split) == 0) - 1).astype(np.int32),
            pairs=np.flatnonzero(mirrored & (gap[1:] * gap[:-1] < 0)),
            hits=np.flatnonzero(gap == 0),
        )

    def evidence(self, member: Floats) -> Floats:
        """The log-likelihood ratio of each candidate's membership, from these thresholds."""
        spared = 1 - member[self.candidate] * self.chance
        log_empty = group_sums(self.group, np.log(spared))
        clear, taken = np.exp(self._before(log_empty)), -np.expm1(log_empty)
        # A pair explains a threshold if both values were drawn and no nearer one was.
        own, opens = np.zeros((2, len(taken)))
        left, right = self.pairs, self.pairs + 1
        own[left], own[right] = clear[left] * taken[right], clear[left] * taken[left]
        own[self.hits] = clear[self.hits]
        opens[left], opens[self.hits] = 1.0, 1.0
        weight = own * taken * opens
        nearer = self._before(weight)
        nearer[right] = nearer[left]
        farther = np.bincount(self.split, weight)[self.split] - nearer - own * taken
        nearer, own, farther = (each[self.group] for each in (nearer.clip(0), own, farther.clip(0)))
        others = (1 - np.exp(log_empty)[self.group] / spared).clip(0)
        drawn = _UNEXPLAINED + nearer + own
        absent = _UNEXPLAINED + nearer + own * others + farther / spared
        ratio = np.log(self.chance * drawn / absent + (1 - self.chance))
        return group_sums(self.candidate, ratio, len(member))

    def _before(self, by_group: Floats) -> Floats:
        """The sum over the nearer groups of the same threshold."""
        running = np.cumsum(by_group) - by_group
        return np.asarray(running - running[np.flatnonzero(_ranks(self.split) == 0)][self.split])


def _ranks(ordered: Values) -> Ints:
    """Each item's position in its run of equal items."""
    at = np.arange(len(ordered))
    starts = np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(at)]
    return at - np.maximum.accumulate(at * starts)


class SplitThresholds:
    """The attack on an ensemble's split thresholds. `add` each tree, then ask for `scores`."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._x, self._precision = ensemble.x, ensemble.precision
        self._varied = _varied(ensemble.x)
        self._found: list[_Surroundings] = []
        self.size = 0
        for feature, edges in ensemble.edges.items():
            if self._varied[feature]:
                self._add_edges(feature, edges[np.abs(edges) < 1e30])

    def add(self, tree: Tree) -> None:
        """Note the candidates that lie nearest to each of a tree's thresholds."""
        telling = np.isfinite(tree.threshold) & self._varied[tree.feature.clip(0)]
        if not telling.any():
            return
        # Each node's nearest ancestor with a telling threshold. The root's parent is the last.
        above = np.append(tree.parent, -1)
        while (skip := (above >= 0) & ~telling[above.clip(0)]).any():
            above[skip] = above[above[skip]]
        nodes, candidates = [], []
        node, candidate = tree.leaf, np.arange(len(tree.leaf))
        while len(node):
            node = above[node]
            node, candidate = node[node >= 0], candidate[node >= 0]
            nodes.append(node)
            candidates.append(candidate)
        node, candidate = np.concatenate(nodes), np.concatenate(candidates)
        values = np.asarray(self._x[candidate, tree.feature[node]]).ravel()
        self._keep(node, candidate, values, tree.threshold, tree.bag.chance)

    def _add_edges(self, feature: int, edges: Floats) -> None:
        column = self._x[:, [feature]]
        column = (column.toarray() if is_sparse(column) else column).ravel()
        order = np.argsort(column)
        order = order[_ranks(column[order]) < _NEAREST]
        places = np.searchsorted(column[order], edges)[:, None] + np.arange(
            -2 * _NEAREST, 2 * _NEAREST
        )
        inside = (places >= 0) & (places < len(order))
        candidate = order[places[inside]]
        # Bins are made before any tree draws its rows, but at times from a sample of them.
        self._keep(np.nonzero(inside)[0], candidate, column[candidate], edges, 0.99)

    def _keep(
        self,
        split: Ints,
        candidate: Ints,
        values: Floats,
        thresholds: Floats,
        chance: Floats | float,
    ) -> None:
        gap = values - thresholds[split].astype(np.float64)
        if (known := np.abs(gap) < 1e38).any():
            tolerance = (self._precision + 1e-15) * np.abs(thresholds)
            found = _Surroundings.of(split[known], candidate[known], gap[known], tolerance, chance)
            if len(found.pairs) or len(found.hits):
                self._found.append(found)
                self.size += len(found.candidate)

    def scores(self, member: Floats) -> Floats:
        """Return each candidate's log-likelihood ratio, given the others' chances in `member`."""
        member = member.clip(0, 0.99)
        evidence = (each.evidence(member) for each in self._found)
        return np.asarray(sum(evidence, np.zeros(len(member))))


def _varied(x: Features) -> Mask:
    """The columns that take more than two values. In the others, a threshold says nothing."""
    if is_sparse(x):
        return np.asarray(np.bincount(x.indices[x.data != 1], minlength=x.shape[1]) > 0)
    low, high = np.fmin.reduce(x, axis=0), np.fmax.reduce(x, axis=0)
    return np.asarray(((x > low) & (x < high)).any(axis=0))

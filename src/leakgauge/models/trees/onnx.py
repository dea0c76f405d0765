"""Reading the tree ensembles in an ONNX graph.

Such a file keeps thresholds and leaf values, but no counts and no training settings. The attacker
knows the settings. How rows were sampled is taken from the recipe. The learning rate, the penalties
and the class weights are the few numbers under which the leaves follow best from totals over the
training set.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from scipy.optimize import least_squares

from leakgauge.messages import Message
from leakgauge.models.candidates import Candidates, UnreadableModelError
from leakgauge.models.trees import boosting as losses
from leakgauge.models.trees.boosting import BoostedTree, BoostingConfig, Derivatives, replay
from leakgauge.models.trees.cart import _share_sums as share_sums
from leakgauge.models.trees.ensemble import Ensemble, LeafSums, RowSampling, Tree
from leakgauge.stats.arrays import Floats, Ints, Mask, Values

OPERATORS = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
# Whether each kind of branch is true for a value below its threshold, at it, above it, and NaN.
BRANCHES = {
    "BRANCH_LEQ": (1, 1, 0, 0),
    "BRANCH_LT": (1, 0, 0, 0),
    "BRANCH_GTE": (0, 1, 1, 0),
    "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 1, 0, 0),
    "BRANCH_NEQ": (1, 0, 1, 1),
    "LEAF": (0, 0, 0, 0),
}
# The settings are estimated on this many trees of a forest, or rounds of a booster.
_TRIAL = 20
_MOST_WEIGHTED_CLASSES = 20
# A misfit is the variance of a leaf's equation, as a share of its members' squared terms.
_EXACT, _ALL_BUT_EXACT = 1e-6, 0.02
# Splits are chosen where a sample happens to differ, so sampling leaves more than its variance.
_SELECTION = 2.75
# A threshold is a midpoint rounded to float32, as are the steps that scale a value before it.
_PRECISION = 4e-6


@dataclass(frozen=True, kw_only=True)
class StoredTree:
    """One tree of an ensemble's node, the root first.

    Attributes:
        left: The child where a node's branch is true, or -1 at a leaf. `right` is the other.
        outcome: A row of `BRANCHES` for each node, with its way for missing values.
        value: A row for each node, and a column for each of `outputs`.
        outputs: The classes or targets that it adds to.
        position: Each node's place in the operator's attributes.
    """

    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    outcome: Mask
    value: Floats
    outputs: Ints
    position: Ints

    @property
    def ordered(self) -> Mask:
        """The nodes that part low values from high ones, and do not test for a category."""
        return np.asarray(self.outcome[:, 0] != self.outcome[:, 2])

    def route(self, x: Floats) -> Tree:
        """Send each row of `x` to its leaf."""
        leaf, rows = np.zeros(len(x), np.intp), np.arange(len(x))
        for _ in self.left:
            if not len(rows := rows[self.left[leaf[rows]] >= 0]):
                break
            node = leaf[rows]
            values, threshold = x[rows, self.feature[node]], self.threshold[node]
            side = 3 * np.isnan(values) + (values >= threshold) + (values > threshold)
            leaf[rows] = np.where(self.outcome[node, side], self.left[node], self.right[node])
        threshold = np.where(self.ordered, self.threshold, np.nan)
        return Tree(
            left=self.left, right=self.right, feature=self.feature, threshold=threshold, leaf=leaf
        )


@dataclass(frozen=True, kw_only=True)
class StoredEnsemble:
    """The attributes of a TreeEnsembleClassifier or TreeEnsembleRegressor.

    Attributes:
        classes: How many there are, or 0 for regression.
        link: The `post_transform` from the sum of leaves to the output.
        base: What that sum starts from, if the file says.
        divisor: What the sum is divided by.
    """

    trees: Sequence[StoredTree]
    classes: int
    link: str
    base: Floats
    divisor: int

    @classmethod
    def of(cls, held: Mapping[str, Any]) -> Self:
        """Read them as `onnx_graph.attributes_of` gives them."""
        prefix = "class" if "class_ids" in held else "target"
        modes, codes = np.unique(held["nodes_modes"].astype(str), return_inverse=True)
        outcome = np.array([BRANCHES[mode] for mode in modes], bool)[codes]
        if len(missing := held.get("nodes_missing_value_tracks_true", ())):
            outcome[:, 3] |= missing > 0
        is_leaf, weights, trees = (modes == "LEAF")[codes], _rows_by(held[f"{prefix}_treeids"]), []
        for tree, at in _rows_by(held["nodes_treeids"]).items():
            ids, own = held["nodes_nodeids"][at], weights.get(tree, at[:0])
            left, right = (
                np.where(is_leaf[at], -1, _places(ids, held[f"nodes_{side}nodeids"][at]))
                for side in ("true", "false")
            )
            outputs, column = np.unique(held[f"{prefix}_ids"][own], return_inverse=True)
            value, node = np.zeros((len(at), len(outputs))), held[f"{prefix}_nodeids"][own]
            np.add.at(value, (_places(ids, node), column), held[f"{prefix}_weights"][own])
            stored = StoredTree(
                left=left,
                right=right,
                feature=np.where(is_leaf[at], 0, held["nodes_featureids"][at]),
                threshold=held["nodes_values"][at].astype(np.float64),
                outcome=outcome[at],
                value=value,
                outputs=outputs,
                position=at,
            )
            trees.append(stored)
        return cls(
            trees=trees,
            classes=sum(len(v) for name, v in held.items() if name.startswith("classlabels_")),
            link=held.get("post_transform", "NONE"),
            base=np.asarray(held.get("base_values", ()), np.float64),
            divisor=len(trees) if held.get("aggregate_function") == "AVERAGE" else 1,
        )

    def answers(self, tree: StoredTree) -> Floats:
        """Return what each node predicts if the ensemble is a forest: shares, or one number."""
        own = np.zeros((len(tree.left), max(self.classes, 1)))
        own[:, tree.outputs] = tree.value * len(self.trees) / self.divisor
        if self.classes == 2 and len(tree.outputs) == 1:
            second = own.sum(axis=1)
            return np.column_stack([1 - second, second])
        return own

    @property
    def holds_shares(self) -> bool:
        """Whether this is a forest of classifiers, whose leaves hold the classes' shares."""
        if not self.classes or self.link != "NONE":
            return False
        leaves = (self.answers(tree)[tree.left < 0] for tree in self.trees)
        return all(p.min() > -1e-4 and np.allclose(p.sum(axis=1), 1, atol=1e-3) for p in leaves)


def _rows_by(keys: Ints) -> dict[int, Ints]:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def _places(ids: Ints, wanted: Ints) -> Ints:
    order = np.argsort(ids)
    return np.asarray(order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)])


@dataclass(frozen=True, kw_only=True)
class Reading:
    """An ensemble's trees as equations, and how well those hold for the training set.

    Attributes:
        misfit: The variance that is left in the equations, as a share of their squared terms.
        explained: Whether the recipe's sampling of rows accounts for that.
    """

    ensemble: Ensemble
    misfit: float
    explained: bool


def read(
    stored: StoredEnsemble, candidates: Candidates, ask: Callable[[], RowSampling | None]
) -> Reading:
    """Read an ensemble as a forest or as a booster, whichever its leaves fit better.

    `ask` tells how the recipe draws each tree's rows, or gives None if that is not known.
    """
    x = np.asarray(candidates.x)
    if not stored.classes and any(tree.outputs.any() for tree in stored.trees):
        raise UnreadableModelError(Message("formats.onnx.reason.several_targets"))
    kinds: list[_Forest | _Booster] = []
    if stored.holds_shares or not (stored.classes or stored.base.any()):
        kinds += _Forest.variants(stored, x, candidates)
    if not stored.holds_shares:
        kinds += _Booster.variants(stored, x, candidates)
    if not kinds:
        raise UnreadableModelError(Message("formats.onnx.reason.unexplained"))
    misfits = [_misfit(kind.trial(), candidates) for kind in kinds]
    # The plainer kinds come first, and another must do clearly better.
    best, misfit = next(
        (kind, own) for kind, own in zip(kinds, misfits, strict=True) if own <= 1.2 * min(misfits)
    )
    sampling = RowSampling()
    if misfit >= _ALL_BUT_EXACT:
        is_forest = isinstance(best, _Forest)
        sampling = ask() or RowSampling(
            replacement=is_forest and not _fits_other_rows(stored, x, candidates)
        )
    rate = float(np.mean(sampling.rate))
    noise = 1 / rate if sampling.replacement else (1 - rate) / rate
    ensemble = Ensemble(
        x=x,
        trees=best.trees(sampling, exact=misfit < _EXACT),
        edges=_edges(stored) if isinstance(best, _Booster) else {},
        precision=_PRECISION,
    )
    explained = misfit < _ALL_BUT_EXACT + _SELECTION * noise
    return Reading(ensemble=ensemble, misfit=misfit, explained=explained)


def _fits_other_rows(stored: StoredEnsemble, x: Floats, candidates: Candidates) -> bool:
    """Say whether a forest fits the holdout, or all rows, exactly. It then drew no bootstrap."""
    for rows in (~candidates._declared, np.ones(len(x), bool)):
        other = replace(candidates, _declared=rows)
        misfits = (_misfit(kind.trial(), other) for kind in _Forest.variants(stored, x, other))
        if rows.any() and min(misfits) < _ALL_BUT_EXACT:
            return True
    return False


def training_totals(
    candidates: Candidates, group: Ints, values: Floats, size: int, whose: Ints | None = None
) -> Floats:
    """Sum the training rows' `values` by group. `whose` is as `LeafSums.candidate`."""
    declared = candidates._declared if whose is None else candidates._declared[whose]
    return np.bincount(group[declared], values[declared], size).astype(np.float64)


def _misfit(trees: Iterator[Tree], candidates: Candidates) -> float:
    """Return the mean squared error of the trees' equations, each of unit length."""
    errors = length = 0.0
    for sums in (sums for tree in trees for sums in tree.sums):
        size, whose = len(sums.total), sums.candidate
        fitted = training_totals(candidates, sums.group, sums.term, size, whose)
        squares = training_totals(candidates, sums.group, sums.term**2, size, whose)
        scale = np.bincount(sums.group, sums.term**2, size) + np.square(sums.error)
        known = np.isfinite(sums.total) & (scale > 0)
        slack = (np.abs(sums.total - fitted) - sums.error).clip(0)
        errors += float((slack[known] ** 2 / scale[known]).sum())
        length += float((squares[known] / scale[known]).sum())
    return errors / length if length else (np.inf if errors else 0.0)


@dataclass(frozen=True)
class _Forest:
    """Trees that each hold the mean label, or the classes' shares, of the rows in a leaf."""

    stored: StoredEnsemble
    x: Floats
    y: Values
    weights: Floats

    @classmethod
    def variants(cls, stored: StoredEnsemble, x: Floats, candidates: Candidates) -> Iterator[Self]:
        """Yield the forest without class weights, and with those that its leaves suggest."""
        plain = cls(stored, x, candidates.y, candidates.sample_weights)
        yield plain
        if not 0 < stored.classes <= _MOST_WEIGHTED_CLASSES:
            return
        trial = stored.trees[:_TRIAL]
        sizes = np.vstack(
            [
                _by_class(candidates, tree.route(x).leaf, plain.weights, tree, stored.classes)
                for tree in trial
            ]
        )
        shares = np.vstack([stored.answers(tree) for tree in trial])
        # Only a leaf with several classes tells their weights.
        mixed = shares.max(axis=1) < 1 - 1e-4
        sizes, shares, by_class = sizes[mixed], shares[mixed], np.ones(stored.classes)
        for _ in range(200):
            by_class = ((sizes @ by_class) @ shares + 1e-9) / (sizes.sum(axis=0) + 1e-9)
        yield replace(plain, weights=plain.weights * (by_class / by_class.mean())[candidates.y])

    def trial(self) -> Iterator[Tree]:
        return islice(self.trees(RowSampling(), exact=False), _TRIAL)

    def trees(self, bag: RowSampling, *, exact: bool) -> Iterator[Tree]:
        for stored in self.stored.trees:
            tree, answers = stored.route(self.x), self.stored.answers(stored)
            rounding = 2e-7 * np.bincount(tree.leaf, self.weights, len(answers))
            if self.stored.classes:
                # Rounding must not leave the records of a pure leaf with terms of their own.
                shares = np.where(abs(answers - answers.round()) < 1e-6, answers.round(), answers)
                sums = share_sums(tree.leaf, self.y, self.weights, shares, rounding)
            else:
                sums = LeafSums(
                    statistic="value",
                    group=tree.leaf,
                    term=self.weights * (self.y - answers[tree.leaf, 0]),
                    total=np.zeros(len(answers)),
                    error=rounding * np.abs(answers[:, 0]),
                )
            yield replace(tree, bag=bag, sums=[replace(sums, exact=exact)])


@dataclass(frozen=True)
class _Booster:
    """Trees whose leaves are Newton steps on a loss."""

    stored: StoredEnsemble
    x: Floats
    config: BoostingConfig

    @classmethod
    def variants(cls, stored: StoredEnsemble, x: Floats, candidates: Candidates) -> Iterator[Self]:
        """Yield the booster under each loss that it may have, with the settings that fit that."""
        width = stored.classes if stored.classes > 2 else 1
        start = np.zeros((len(x), width)) + (stored.base[-width:] if len(stored.base) else 0)
        for derivatives in _losses(stored, candidates.y):
            config = BoostingConfig(
                derivatives=derivatives,
                start=start,
                y=candidates.y,
                weights=candidates.sample_weights,
                rate=1.0,
            )
            yield from cls(stored, x, config)._with_settings(candidates)

    def trial(self) -> Iterator[Tree]:
        return replay(islice(self._rounds(RowSampling()), _TRIAL), self.config)

    def trees(self, bag: RowSampling, *, exact: bool) -> Iterator[Tree]:
        # The penalties were estimated against sums over all the rows.
        rate, config = float(np.mean(bag.rate)), self.config
        config = replace(config, l1=rate * config.l1, l2=rate * config.l2, exact=exact)
        return replay(self._rounds(bag), config)

    def _rounds(self, bag: RowSampling) -> Iterator[list[BoostedTree]]:
        seen: set[tuple[int, float]] = set()
        trees: list[BoostedTree] = []
        # Without a base, LightGBM has added the starting score to the first leaves.
        replayable, several = len(self.stored.base) > 0, self.stored.classes > 2
        for stored in self.stored.trees:
            tree = replace(stored.route(self.x), bag=bag)
            # A histogram's edge comes back in many trees, and is one piece of evidence.
            splits = list(zip(tree.feature.tolist(), tree.threshold.tolist(), strict=True))
            new = np.array([split not in seen for split in splits])
            seen.update(splits)
            # Of two classes' scores, the first mirrors the second.
            for column in range(len(stored.outputs))[0 if several else -1 :]:
                output = int(stored.outputs[column]) if several else 0
                if any(each.output == output for each in trees):
                    yield trees
                    trees, replayable = [], True
                boosted = BoostedTree(
                    tree=replace(tree, threshold=np.where(new, tree.threshold, np.nan)),
                    output=output,
                    value=stored.value[:, column] / self.stored.divisor,
                    count=None,
                    cover=None,
                    replayable=replayable and len(tree.left) > 1,
                )
                trees.append(boosted)
                new = np.zeros_like(new)
        yield trees

    def _with_settings(self, candidates: Candidates) -> Iterator[Self]:
        """Yield it with a fitted rate and L2 penalty, then also with L1 and class weights."""
        classes = self.stored.classes if 0 < self.stored.classes <= _MOST_WEIGHTED_CLASSES else 1
        raw, config, leaves = self.config.start.copy(), self.config, []
        for trees in islice(self._rounds(RowSampling()), _TRIAL):
            with np.errstate(over="ignore", invalid="ignore"):
                slopes = [each * config.weights[:, None] for each in config.derivatives(raw)]
            for boosted in trees:
                tree, k = boosted.tree, boosted.output
                if boosted.replayable:
                    g, h = (
                        _by_class(candidates, tree.leaf, s[:, k], tree, classes) for s in slopes
                    )
                    # An L1 penalty holds a leaf at zero over a whole range of gradients.
                    telling = (h.sum(axis=1) > 0) & (boosted.value != 0)
                    leaves.append(np.column_stack([boosted.value, g, h])[telling])
                raw[:, k] += boosted.value[tree.leaf]
        table = np.vstack([np.empty((0, 1 + 2 * classes)), *leaves])
        if not len(table) or not np.isfinite(table).all():
            return
        value, g, h = table[:, 0], table[:, 1 : 1 + classes], table[:, 1 + classes :]
        spread = np.sqrt(h.sum(axis=1) / (h.sum(axis=1) @ value**2))

        def errors(settings: Floats) -> Floats:
            rate, l2, l1, *weights = np.append(settings, plain[len(settings) :])
            by_class = np.array([1.0, *weights])
            step = -(g @ by_class + l1 * np.sign(value)) / (h @ by_class + l2)
            return np.asarray(spread * (value - rate * step))

        plain = np.array([0.1, 0.5, 0.0, *np.ones(classes - 1)])
        for count in (2, len(plain)):
            found = least_squares(
                errors,
                plain[:count],
                bounds=(0, np.inf),
                x_scale="jac",
                method="dogbox",
                gtol=1e-14,
            ).x
            rate, l2, l1, *weights = plain = np.append(found, plain[count:])
            by_class = np.array([1.0, *weights])[candidates.y] if classes > 1 else 1.0
            weighted = config.weights * by_class
            fitted = replace(config, rate=max(rate, 1e-6), l2=l2, l1=l1, weights=weighted)
            yield replace(self, config=fitted)


def _losses(stored: StoredEnsemble, y: Values) -> list[Derivatives]:
    if stored.classes == 2:
        return [losses.logistic(y[:, None] == 1)]
    if stored.classes and stored.link == "LOGISTIC":
        return [losses.logistic(y[:, None] == np.arange(stored.classes))]
    if stored.classes:
        # Each library's factor on the Hessian goes into the rate.
        return [losses.multinomial(y, 1.0)]
    # Poisson, Tweedie at its usual power, and gamma.
    powers = (1.0, 1.5, 2.0) if y.min() >= 0 else ()
    return [losses.squared_error(y), *(losses.tweedie(y, power) for power in powers)]


def _by_class(
    candidates: Candidates, leaf: Ints, values: Floats, tree: Tree | StoredTree, classes: int
) -> Floats:
    """Return the training set's totals, with a row for each node and a column for each class."""
    cell = leaf * classes + (candidates.y.clip(0) if classes > 1 else 0)
    return training_totals(candidates, cell, values, len(tree.left) * classes).reshape(-1, classes)


def _edges(stored: StoredEnsemble) -> dict[int, Floats]:
    """Return each column's thresholds, which for most boosters are the edges of a histogram."""
    edges = defaultdict(set)
    for tree in stored.trees:
        for node in np.flatnonzero(tree.ordered):
            edges[int(tree.feature[node])].add(float(tree.threshold[node]))
    return {feature: np.array(sorted(values)) for feature, values in edges.items()}

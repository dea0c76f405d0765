"""Replaying gradient boosting on the candidates, to learn what each would have added to a leaf."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.special import expit, softmax

from leakgauge.models.trees.ensemble import LeafSums, Tree
from leakgauge.stats.arrays import Floats, Values

Derivatives: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
"""From raw scores, a row a candidate and a column an output, to a loss's gradient and Hessian."""


@dataclass(frozen=True, kw_only=True)
class BoostedTree:
    """A booster's tree with the numbers in its nodes. Those that the file lacks are None.

    Attributes:
        output: The raw score that it adds to.
        value: What each leaf adds, the learning rate included.
        cover: Each node's sum of Hessians.
        l2: Each leaf's L2 penalty, beyond the booster's own.
        replayable: False where the scores that it started from are not known.
    """

    tree: Tree
    output: int
    value: Floats
    count: Floats | None
    cover: Floats | None
    l2: Floats | float = 0.0
    replayable: bool = True


@dataclass(frozen=True, kw_only=True)
class BoostingConfig:
    """How a booster set its leaves: to -rate × G / (H + l2), with G shrunk by l1.

    Attributes:
        start: The raw scores before the first round.
        weights: Each candidate's sample weight.
        max_step: The size at which -G / (H + l2) is clipped, or 0.
        quantile: If given, a leaf is that quantile of its rows' residuals from `y` instead.
        rounding: The standard deviation of the error in a stored value.
        counts_weightless: Whether a node's count includes rows whose weight is 0.
        averaged: Whether every round starts from `start`, as in a random forest.
        exact: False if a setting, such as a monotonic constraint, changes some of the leaves.
    """

    derivatives: Derivatives
    start: Floats
    y: Values
    weights: Floats
    rate: float
    l1: float = 0.0
    l2: float = 0.0
    max_step: float = 0.0
    quantile: float | None = None
    rounding: float = 0.0
    counts_weightless: bool = True
    averaged: bool = False
    exact: bool = True


def replay(rounds: Iterable[Sequence[BoostedTree]], boosting: BoostingConfig) -> Iterator[Tree]:
    """Each tree with its stored numbers written as sums over the candidates."""
    raw = np.array(boosting.start, dtype=np.float64)
    for trees in rounds:
        g, h = (each * boosting.weights[:, None] for each in boosting.derivatives(raw))
        before = raw.copy()
        for boosted in trees:
            k, tree = boosted.output, boosted.tree
            sums = _sums(boosted, boosting, g[:, k], h[:, k], before[:, k])
            yield replace(tree, sums=[*sums, *tree.sums])
            if not boosting.averaged:
                raw[:, k] += boosted.value[tree.leaf]


def _sums(
    boosted: BoostedTree, boosting: BoostingConfig, g: Floats, h: Floats, raw: Floats
) -> Iterator[LeafSums]:
    leaf, step = boosted.tree.leaf, boosted.value / boosting.rate
    exact = boosting.exact and not boosting.rounding
    if boosted.count is not None:
        counted = ((boosting.weights > 0) | boosting.counts_weightless).astype(float)
        yield LeafSums(statistic="count", group=leaf, term=counted, total=boosted.count)
    if not boosted.replayable:
        return
    if boosted.cover is not None:
        yield LeafSums(statistic="weight", group=leaf, term=h, total=boosted.cover, exact=exact)
    if boosting.quantile is not None:
        yield quantile_sums(
            boosted.tree, boosting.y - raw, step, boosting.quantile, boosting.weights
        )
        return
    l2 = boosting.l2 + boosted.l2
    total = -l2 * step - boosting.l1 * np.sign(step)
    if boosting.l1:
        total[np.abs(step) < 1e-5] = np.nan
    if boosting.max_step:
        total[np.abs(step) > 0.9999 * boosting.max_step] = np.nan
    # About half of the candidates' Hessians are in the sum that a rounding error multiplies.
    mass = np.bincount(leaf, h, len(step)) / 2 + l2
    # Libraries keep gradients in float32, which matters where the two parts of a term cancel.
    imprecision = 1e-7 * np.bincount(leaf, np.abs(g), len(step))
    yield LeafSums(
        statistic="value",
        group=leaf,
        term=g + h * step[leaf],
        total=total,
        error=mass * boosting.rounding / boosting.rate + imprecision,
        exact=exact,
    )


def quantile_sums(
    tree: Tree, numbers: Floats, value: Floats, quantile: float, weights: Floats
) -> LeafSums:
    """That each leaf's `value` is a quantile of its rows' `numbers`, to within one row."""
    above = numbers - value[tree.leaf]
    term = weights * np.where(np.isclose(above, 0), 0.0, quantile - (above < 0))
    ties = np.bincount(tree.leaf, weights * (term == 0), len(value))
    return LeafSums(
        statistic="value",
        group=tree.leaf,
        term=term,
        total=np.zeros(len(value)),
        error=np.maximum(ties, weights.mean()) / 4,
        exact=False,
    )


def squared_error(y: Values) -> Derivatives:
    return lambda raw: (raw - y[:, None], np.ones_like(raw))


def logistic(positive: Values, slope: float = 1.0) -> Derivatives:
    """`positive` has a column for each output."""

    def derivatives(raw: Floats) -> tuple[Floats, Floats]:
        p = expit(slope * raw)
        return slope * (p - positive), slope**2 * p * (1 - p)

    return derivatives


def multinomial(y: Values, curvature: float) -> Derivatives:
    """Libraries multiply the Hessian's diagonal by a `curvature` of their own."""

    def derivatives(raw: Floats) -> tuple[Floats, Floats]:
        p = softmax(raw, axis=1)
        return p - (y[:, None] == np.arange(raw.shape[1])), curvature * p * (1 - p)

    return derivatives


def tweedie(y: Values, power: float, curvature: float = 1.0) -> Derivatives:
    """With a logarithmic link. A `power` of 1 is the Poisson loss, and 2 the gamma loss."""

    def derivatives(raw: Floats) -> tuple[Floats, Floats]:
        fitted, seen = np.exp((2 - power) * raw), y[:, None] * np.exp((1 - power) * raw)
        return fitted - seen, curvature * ((2 - power) * fitted - (1 - power) * seen)

    return derivatives

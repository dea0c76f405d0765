"""Byzantine-robust aggregation: rules that keep a few bad clients from steering the model.

Each is a pure function of a matrix with an update in each row. None knows who is bad.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.stats import median_abs_deviation

from leakgauge.messages import Message, semicolons
from leakgauge.stats.arrays import Floats, Mask

Rule = Literal["mean", "median", "trimmed", "krum", "screen", "validate"]
REJECTING = ("krum", "screen", "validate")
NOT_FINITE = Message("federate.rejected.not_finite")
FEWEST = 3
"""Of two updates, neither is the odd one."""

# A figure stands out at this many robust standard deviations from the round's median, and at no
# less than its own floor: among clients with like data, the spread is next to nothing.
_SPREADS = 3.5
_LOG_NORM, _COSINE, _SHAPE, _SCORE = np.log(2), 0.25, 0.2, 0.1
# Of a value's size, in units of its update's root mean square.
_EDGES = 2.0 ** np.arange(-5, 3)
_MOST_WEIGHT = 2


@dataclass(frozen=True)
class AggregatedUpdate:
    """The change to the model and, by row, why an update was left out."""

    change: Floats
    rejected: dict[int, Message] = field(default_factory=dict)


def aggregate(
    name: Rule,
    updates: Floats,
    weights: Floats,
    *,
    tolerate: float,
    score: Callable[[Floats], float],
) -> AggregatedUpdate:
    """Apply the rule of that name to the finite updates.

    Args:
        weights: The numbers of records that the clients claim.
        tolerate: The share of bad clients that `trimmed_mean` and `krum` assume.
        score: For `validate`, how good the model would be after one update.
    """
    finite = np.asarray(np.isfinite(updates).all(axis=1))
    rows, rejected = np.flatnonzero(finite), dict.fromkeys(_rows(~finite), NOT_FINITE)
    if not len(rows):
        return AggregatedUpdate(np.zeros(updates.shape[1]), rejected)
    updates, weights = np.asarray(updates[rows], dtype=np.float64), weights[rows]
    bad = assumed_byzantine(tolerate, len(rows))
    rules: dict[Rule, Callable[[], AggregatedUpdate]] = {
        "mean": lambda: AggregatedUpdate(_mean(updates, weights)),
        "median": lambda: AggregatedUpdate(np.median(updates, axis=0)),
        "trimmed": lambda: AggregatedUpdate(trimmed_mean(updates, bad)),
        "krum": lambda: krum(updates, bad),
        "screen": lambda: screen(updates, weights),
        "validate": lambda: validate(updates, weights, np.array([score(u) for u in updates])),
    }
    result = rules[name]()
    rejected |= {int(rows[at]): why for at, why in result.rejected.items()}
    return AggregatedUpdate(result.change, rejected)


def assumed_byzantine(share: float, clients: int) -> int:
    """Return how many clients to assume bad: that share, rounded up, but a minority."""
    return min(int(np.ceil(round(share * clients, 9))), (clients - 1) // 2)


def trimmed_mean(updates: Floats, bad: int) -> Floats:
    """Coordinate-wise trimmed mean, less `bad` values at each end (Yin et al. 2018)."""
    return np.asarray(np.sort(updates, axis=0)[bad : len(updates) - bad].mean(axis=0))


def krum(updates: Floats, bad: int) -> AggregatedUpdate:
    """Multi-Krum (Blanchard et al. 2017): the mean of all but the `bad` most isolated updates."""
    products = updates @ updates.T
    squares = np.diag(products)[:, None] + np.diag(products) - 2 * products
    np.fill_diagonal(squares, np.inf)
    neighbours = max(len(updates) - bad - 2, 1)
    order = np.argsort(np.sort(squares, axis=1)[:, :neighbours].sum(axis=1), kind="stable")
    kept, rest = np.split(order, [len(updates) - bad])
    return AggregatedUpdate(
        updates[kept].mean(axis=0),
        dict.fromkeys(sorted(rest.tolist()), Message("federate.rejected.isolated")),
    )


def screen(updates: Floats, weights: Floats) -> AggregatedUpdate:
    """The mean of the updates whose norm, direction and histogram do not stand out."""
    norms = np.maximum(np.linalg.norm(updates, axis=1), 1e-100)
    units = updates / norms[:, None]
    # Against the others' directions, in which a large update counts no more than a small one.
    others = units.sum(axis=0) - units
    cosines = (units * others).sum(axis=1) / np.maximum(np.linalg.norm(others, axis=1), 1e-100)
    shapes = np.array([_histogram(unit) for unit in units])
    apart = np.abs(shapes - np.median(shapes, axis=0)).sum(axis=1) / 2

    reasons: dict[int, list[str]] = {}
    for at in _outliers(np.log(norms), _LOG_NORM):
        reasons[at] = [Message("federate.rejected.norm", ratio=norms[at] / np.median(norms))]
    for at in _outliers(-cosines, _COSINE):
        why = Message("federate.rejected.direction", cosine=cosines[at], median=np.median(cosines))
        reasons.setdefault(at, []).append(why)
    # With few values, a histogram differs by chance.
    for at in _outliers(apart, _SHAPE + 2 / np.sqrt(updates.shape[1])):
        why = Message("federate.rejected.histogram", distance=apart[at])
        reasons.setdefault(at, []).append(why)
    return _mean_without(updates, weights, {at: semicolons(reasons[at]) for at in sorted(reasons)})


def validate(updates: Floats, weights: Floats, scores: Floats) -> AggregatedUpdate:
    """The mean of the updates whose accuracy, or R², is not well below the rest."""
    usable = np.isfinite(scores)
    rejected = dict.fromkeys(_rows(~usable), Message("federate.rejected.no_answers"))
    if usable.any():
        rows, usual = np.flatnonzero(usable), np.median(scores[usable])
        for at in rows[_outliers(-scores[usable], _SCORE)].tolist():
            rejected[at] = Message("federate.rejected.validation", score=scores[at], median=usual)
    return _mean_without(updates, weights, rejected)


def _outliers(values: Floats, floor: float) -> list[int]:
    spread = median_abs_deviation(values, scale="normal")
    return _rows(values > np.median(values) + max(_SPREADS * spread, floor))


def _histogram(unit: Floats) -> Floats:
    bins = np.searchsorted(_EDGES, np.abs(unit) * np.sqrt(len(unit)))
    return np.bincount(bins, minlength=len(_EDGES) + 1) / len(unit)


def _mean_without(
    updates: Floats, weights: Floats, rejected: dict[int, Message]
) -> AggregatedUpdate:
    # A client can claim any number of records, so a claim counts only up to a point.
    capped = np.minimum(weights, _MOST_WEIGHT * np.median(weights))
    capped[list(rejected)] = 0
    return AggregatedUpdate(_mean(updates, capped), rejected)


def _mean(updates: Floats, weights: Floats) -> Floats:
    return np.asarray(weights @ updates / (weights.sum() or 1))


def _rows(mask: Mask) -> list[int]:
    return [int(at) for at in np.flatnonzero(mask)]

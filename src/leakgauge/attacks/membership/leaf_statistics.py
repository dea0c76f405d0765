"""Membership inference from the numbers stored in a model's leaves, or from its linear weights.

Each number is a sum over training rows, and so a linear equation in the 0/1 vector of membership.
The attack finds the membership probabilities of greatest entropy that satisfy the equations within
their noise. The attacker has the file and a list of candidates, and trains no model. A solve costs
up to a few hundred passes over the coefficients.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from leakgauge.attacks.membership.equations import Equations
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.units import Units

_MOST_STEPS = 800
_STEPS_PER_CHECK = 10
# A solve ends once the scores move this little between checks, or hardly any doubt is left.
_SETTLED, _DECIDED = 0.01, 1e-3
# The same members are missing from the list in every tree, so that noise does not average out.
_UNLISTED = 4.0


def scores(
    equations: Sequence[Equations],
    units: Units,
    *,
    prior: float,
    listed: Mask | None = None,
    coverage: float = 1.0,
) -> Floats:
    """Solve the equations, and return each unit's log-likelihood ratio for membership.

    Args:
        prior: The share of the listed units that are members.
        listed: The units on the attacker's list, if not all. The others get no meaningful score.
        coverage: The share of the members that are on it.
    """
    if not sum(len(each.total) for each in equations):
        return np.zeros(len(units))
    weight = np.ones(len(units)) if listed is None else listed / coverage
    system = _System(equations, units, weight)
    members = np.full(len(units), prior)
    variance = np.concatenate([each.error + prior * each.dispersion for each in equations])
    # The listed members stand for the others too, as a sample does for its population.
    variance += _UNLISTED * (1 - coverage) * system.squared_times(members)
    target = np.concatenate([each.total for each in equations]) - system.times(members)
    return _solve(system, target, variance, prior)


class _System:
    """All the equations as one matrix, with a column for each unit."""

    def __init__(self, equations: Sequence[Equations], units: Units, weight: Floats) -> None:
        self.matrices, self.units, self.weight = [e.matrix for e in equations], units, weight
        self._ends = np.cumsum([len(each.total) for each in equations])[:-1]

    def times(self, by_unit: Floats) -> Floats:
        vector = (self.weight * by_unit).astype(by_unit.dtype)[self.units.codes]
        return np.concatenate([m.times(vector) for m in self.matrices], dtype=float)

    def squared_times(self, by_unit: Floats) -> Floats:
        vector = (self.weight**2 * by_unit).astype(np.float32)[self.units.codes]
        return np.concatenate([m.squared_times(vector) for m in self.matrices], dtype=float)

    def transposed_times(self, by_equation: Floats) -> Floats:
        pieces = np.split(by_equation.astype(np.float32), self._ends)
        parts = (m.transposed_times(piece) for m, piece in zip(self.matrices, pieces, strict=True))
        by_record = sum(parts, np.zeros(len(self.units.codes)))
        return self.weight * np.bincount(self.units.codes, by_record)


def _solve(system: _System, target: Floats, variance: Floats, prior: float) -> Floats:
    """Minimise Σ softplus(logit prior + Aᵀu) − totalᵀu + ½ Σ variance u², and return Aᵀu.

    This is the dual of the problem of greatest entropy. The method is Polak and Ribière's
    conjugate gradient, preconditioned by the Hessian's diagonal. `target` is what the totals exceed
    their expectation by: working with departures from the prior keeps float32 sums accurate.
    """
    offset = logit(prior)
    u, direction, previous = np.zeros((3, len(target)))
    score, checked, length = np.zeros(len(system.units)), np.zeros(len(system.units)), 1.0
    for step in range(_MOST_STEPS):
        p = expit(offset + score)
        if step % _STEPS_PER_CHECK == 0:
            settled = np.std(score - checked) <= _SETTLED * np.std(score)
            if step and (settled or np.mean(p * (1 - p)) < _DECIDED * prior * (1 - prior)):
                break
            checked = score
        if step % (3 * _STEPS_PER_CHECK) == 0:
            diagonal = system.squared_times(p * (1 - p) + 0.02) + variance
        gradient = system.times((p - prior).astype(np.float32)) - target + variance * u
        scaled = gradient / diagonal
        if not gradient @ scaled > 0:
            break
        direction = max(float(scaled @ (gradient - previous)) / length, 0) * direction - scaled
        if direction @ gradient >= 0:
            direction = -scaled
        previous, length = gradient, float(gradient @ scaled)
        change = system.transposed_times(direction)
        slope, curvature = float(direction @ gradient), float(direction**2 @ variance)
        size = _line_search(offset + score, change, slope, curvature)
        u, score = u + size * direction, score + size * change
    return score


def _line_search(odds: Floats, change: Floats, slope: float, curvature: float) -> float:
    """The best step along a direction, by Newton's method kept inside a bracket."""
    p = start = expit(odds)
    size, low, high = 0.0, 0.0, np.inf
    for _ in range(20):
        derivative = slope + float(change @ (p - start)) + size * curvature
        if abs(derivative) < 0.01 * abs(slope):
            break
        low, high = (size, high) if derivative < 0 else (low, size)
        size -= derivative / (float(change**2 @ (p * (1 - p))) + curvature)
        if not low < size < high:
            size = (low + high) / 2
        p = expit(odds + size * change)
    return size

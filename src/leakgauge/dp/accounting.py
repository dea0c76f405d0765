"""Privacy accounting: the ε of a sequence of Gaussian mechanisms, on dp-accounting.

Neighbouring data sets differ by adding or removing one unit, and sampling is Poisson.
"""

import logging
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Self

import dp_accounting
import numpy as np
from dp_accounting.pld import privacy_loss_distribution as pld
from pydantic import Field
from scipy.stats import binom

from leakgauge.errors import InputError
from leakgauge.stats.arrays import Floats
from leakgauge.stats.estimate import FrozenModel

MAX_STEPS = 100_000_000
MAX_PER_PERSON = 1000
MIN_DELTA = 1e-12
MIN_EPSILON, MAX_EPSILON = 0.01, 1000.0
MIN_NOISE, MAX_NOISE = 0.01, 1e9
# How many times coarser than for a reported figure the grid of losses is during a search.
_SEARCH = 10
_POINTS, _GROUP_POINTS, _COARSEST = 100_000, 20_000, 100.0
# Beyond this ε the distribution takes long to compute, and nothing is protected anyway.
_HOPELESS = 1e5
# What rounding in the convolutions can take from δ, for each step.
_ROUNDING = 1e-15
_RARE = 1e-3
_FEW_ORDERS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)
# Slower to compute, and the best only for an ε above `_LARGE`.
_LOW_ORDERS, _LARGE = (1.02, 1.05, 1.1, 1.2, 1.35, 1.5, 1.75), 15.0
_NEARLY_ALL = 0.99


class GaussianEvent(FrozenModel):
    """Repeated steps of the Poisson-sampled Gaussian mechanism."""

    name: str = "training"
    noise: float = Field(gt=0)
    """Its standard deviation, in units of the most that one unit can move the sum."""
    rate: float = Field(default=1.0, gt=0, le=1)
    """The chance that a unit takes part in a step."""
    steps: int = Field(default=1, ge=0)


class Ledger(FrozenModel):
    """Every noisy computation on some data, and the accountant that composes them into an ε."""

    entries: tuple[GaussianEvent, ...] = ()
    delta: float = Field(gt=0, lt=1)
    reserved: float = Field(default=0.0, ge=0)
    """The part of δ that is the chance of a threshold letting a lone value through."""
    pure: float = Field(default=0.0, ge=0, exclude_if=lambda epsilon: not epsilon)
    """The ε of a count with Laplace noise. It is added whole, since the entries depend on it."""

    def plus(self, entry: GaussianEvent) -> Self:
        return self.model_copy(update={"entries": (*self.entries, entry)})

    def epsilon(self, coarseness: float = 1) -> float:
        """Return an upper bound on ε from the privacy loss distribution, rounded pessimistically.

        In extreme settings the Rényi bound is lower, and is given instead.
        """
        return self.pure + self._gaussian_part(coarseness)

    def _gaussian_part(self, coarseness: float) -> float:
        if not self._spent:
            return 0.0
        if all(entry.rate == 1 for entry in self._spent):
            return gaussian_epsilon(
                sum(e.steps / e.noise**2 for e in self._spent) ** 0.5, self._left
            )
        if self._rough > _HOPELESS:
            return self._renyi_part
        renyi = self._renyi_part if coarseness == 1 and self._rough > _LARGE else self._rough
        return min(self._read(_losses(self._spent, self._grid(coarseness))), renyi)

    def renyi_epsilon(self) -> float:
        """Return the Rényi DP bound on ε, which is quicker and usually looser."""
        return self.pure + self._renyi_part

    def group_epsilon(self, size: int) -> float:
        """Return the ε of group privacy for `size` units, each of which is sampled separately."""
        if self.pure:
            return size * self.pure + self.model_copy(update={"pure": 0.0}).group_epsilon(size)
        # Sampling the group as a whole, as often as any of it is sampled, can only reveal more.
        together = [
            GaussianEvent(noise=e.noise / size, rate=1 - (1 - e.rate) ** size, steps=e.steps)
            for e in self._spent
        ]
        rough = self.model_copy(update={"entries": tuple(together)})
        if size == 1 or all(entry.rate == 1 for entry in self._spent):
            return self.epsilon() if size == 1 else rough.epsilon()
        # The rare batches that hold more of the group than this are paid for out of δ.
        rare = _RARE * self._left / self._steps
        most = [min(int(binom.isf(rare, size, e.rate)) + 1, size) for e in self._spent]
        widest = max(_span(e.noise / k) for e, k in zip(self._spent, most, strict=True))
        grid = max(self._grid(_SEARCH) * size / 3, widest / _GROUP_POINTS)
        if grid > 1:
            return rough.epsilon()
        parts = [_group_losses(e, size, k, grid) for e, k in zip(self._spent, most, strict=True)]
        return min(self._read(_compose(parts), _RARE * self._left), rough.epsilon(_SEARCH))

    def highest_tpr(self, fpr: Floats) -> Floats:
        """Return the highest TPR that any membership attack can reach at each FPR."""
        if self._rough > _HOPELESS:
            return highest_tpr(self.epsilon(), self.delta, fpr)
        epsilons = np.linspace(0, min(1.5 * self.epsilon() + 0.01, 50), 150)
        losses = _losses(self._spent, self._grid(1))
        deltas = np.asarray(losses.get_delta_for_epsilon(epsilons.tolist()))
        deltas = np.maximum(deltas, 0) + self.reserved + _ROUNDING * self._steps
        bounds = highest_tpr(epsilons[:, None] + self.pure, deltas[:, None], fpr)
        return np.asarray(
            np.minimum(bounds.min(axis=0), highest_tpr(self.epsilon(), self.delta, fpr))
        )

    def _read(self, losses: Any, also: float = 0.0) -> float:
        """Read ε off a loss distribution. It is infinite if rounding swamps so small a δ."""
        delta = self._left - also - _ROUNDING * self._steps
        return float(losses.get_epsilon_for_delta(delta)) if delta > 0 else math.inf

    @property
    def _steps(self) -> int:
        return sum(entry.steps for entry in self._spent)

    @property
    def _spent(self) -> tuple[GaussianEvent, ...]:
        return tuple(entry for entry in self.entries if entry.steps)

    @property
    def _rough(self) -> float:
        whole = _renyi(self._spent, self._left, _FEW_ORDERS)
        return min(whole, _renyi(self._spent, self._left, _LOW_ORDERS)) if whole > _LARGE else whole

    @property
    def _renyi_part(self) -> float:
        return min(_renyi(self._spent, self._left), self._rough)

    @property
    def _left(self) -> float:
        return self.delta - self.reserved

    def _grid(self, coarseness: float) -> float:
        """Choose the loss distribution's step: fine beside ε, yet with a bounded size."""
        fine = self._rough * min(2e-4, 0.004 / math.sqrt(self._steps or 1)) * coarseness
        widest = max((_span(entry.noise) for entry in self._spent), default=1.0)
        return min(max(fine, widest / _POINTS), _COARSEST)


def _span(noise: float) -> float:
    """Return the range of the privacy losses that one step can cause."""
    return 10 / noise + 0.5 / noise**2


def highest_tpr(epsilon: Any, delta: Any, fpr: Any) -> Floats:
    """Return the highest TPR that (ε, δ)-DP allows at the false-positive rate `fpr`."""
    factor = np.exp(np.minimum(epsilon, 700))
    return np.asarray(np.minimum(factor * fpr + delta, 1 - (1 - delta - fpr) / factor).clip(0, 1))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """Convert μ of Gaussian DP to its exact ε at `delta`."""
    return float(dp_accounting.get_epsilon_gaussian(1 / mu, delta)) if mu > 0 else 0.0


def gaussian_mu(epsilon: float, delta: float) -> float:
    """Convert (ε, δ) to the largest μ of Gaussian DP that meets it."""
    return 1 / float(dp_accounting.get_sigma_gaussian(epsilon, delta))


def calibrate_noise(epsilon: float, ledger: Ledger, *, rate: float, steps: int) -> float:
    """Return nearly the least noise multiplier that keeps `ledger` within `epsilon`.

    The noise is for `steps` further steps, each of which samples at `rate`.
    """

    def spent(noise: float, coarseness: float) -> float:
        return ledger.plus(GaussianEvent(noise=noise, rate=rate, steps=steps)).epsilon(coarseness)

    def fits(noise: float, coarseness: float) -> bool:
        return spent(noise, coarseness) <= epsilon

    def search(high: float, coarseness: float) -> float:
        low = high
        while not fits(high, coarseness):
            low, high = high, high * 1.25
            if high > MAX_NOISE:
                raise InputError(
                    f"No amount of noise stays within --epsilon {epsilon:g}. Raise it."
                )
        while low == high > MIN_NOISE and fits(low := max(low / 1.25, MIN_NOISE), coarseness):
            high = low
        while high / low > 1.001:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if fits(middle, coarseness) else (middle, high)
        return high

    # By the central limit theorem, which is too hopeful but near.
    ratio = gaussian_mu(epsilon, ledger.delta) ** 2 / (rate**2 * steps)
    high = search(max(1 / math.sqrt(ratio if rate == 1 else math.log1p(ratio)), MIN_NOISE), _SEARCH)
    if spent(high, 1) < _NEARLY_ALL * epsilon:
        high = search(high, 1)
    # Four digits, rounded up, so that the figure in a report is the figure used.
    unit = 10.0 ** (math.floor(math.log10(high)) - 3)
    noise = math.ceil(high / unit)
    while not fits(float(f"{noise * unit:.5g}"), 1):
        noise += 1
    return float(f"{noise * unit:.5g}")


def max_steps_within(epsilon: float, ledger_after: Callable[[int], Ledger], wanted: int) -> int:
    """The most steps, up to `wanted`, after which the ledger is still within `epsilon`."""
    if ledger_after(wanted).epsilon() <= epsilon:
        return wanted
    low, high = 0, wanted
    while high - low > 1:
        middle = (low + high) // 2
        fits = ledger_after(middle).epsilon(_SEARCH) <= epsilon
        low, high = (middle, high) if fits else (low, middle)
    while low and ledger_after(low).epsilon() > epsilon:
        low -= 1
    return low


@lru_cache(maxsize=64)
def _renyi(
    entries: tuple[GaussianEvent, ...], delta: float, orders: tuple[float, ...] | None = None
) -> float:
    accountant, log = dp_accounting.rdp.RdpAccountant(orders), logging.getLogger("absl")
    # It warns of each order that it leaves out, which only makes its bound more cautious.
    before, log.disabled = log.disabled, True
    try:
        for entry in entries:
            step = dp_accounting.GaussianDpEvent(entry.noise)
            accountant.compose(dp_accounting.PoissonSampledDpEvent(entry.rate, step), entry.steps)
        return float(accountant.get_epsilon(delta))
    finally:
        log.disabled = before


@lru_cache(maxsize=4)
def _losses(entries: tuple[GaussianEvent, ...], grid: float) -> Any:
    def losses(entry: GaussianEvent) -> Any:
        # Without sampling, many steps are exactly one step with less noise.
        merged = entry.steps if entry.rate == 1 else 1
        step = pld.from_gaussian_mechanism(
            entry.noise / math.sqrt(merged),
            sampling_prob=entry.rate,
            value_discretization_interval=grid,
        )
        return step.self_compose(entry.steps // merged)

    return _compose([losses(entry) for entry in entries] or [pld.identity(grid)])


def _group_losses(entry: GaussianEvent, size: int, most: int, grid: float) -> Any:
    """Return a group's privacy loss distribution, with up to `most` of its units in a batch."""
    counts = np.arange(most + 1)
    chances = binom.pmf(counts, size, entry.rate)
    step = pld.from_mixture_gaussian_mechanism(
        entry.noise,
        counts.tolist(),
        (chances / chances.sum()).tolist(),
        value_discretization_interval=grid,
    )
    return step.self_compose(entry.steps)


def _compose(parts: Sequence[Any]) -> Any:
    total = parts[0]
    for part in parts[1:]:
        total = total.compose(part)
    return total

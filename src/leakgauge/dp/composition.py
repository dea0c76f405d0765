"""Basic, advanced and central-limit composition, shown beside the accountant's tighter ε."""

import math

from leakgauge.dp.accounting import GaussianEvent, gaussian_epsilon

# Beyond this, an exponential overflows.
_LARGEST = 700


def basic(entry: GaussianEvent, delta: float) -> float:
    """Return the ε of basic composition: the sum over the steps."""
    return entry.steps * _one_step(entry, delta / entry.steps)


def advanced(entry: GaussianEvent, delta: float) -> float:
    """Return the ε of advanced composition (Dwork, Rothblum and Vadhan), half of δ for steps."""
    each = _one_step(entry, delta / (2 * entry.steps))
    if each > _LARGEST:
        return math.inf
    spread = math.sqrt(2 * entry.steps * math.log(2 / delta))
    return spread * each + entry.steps * each * math.expm1(each)


def central_limit(entry: GaussianEvent, delta: float) -> float:
    """Gaussian DP (Bu, Dong, Long and Su). With sampling it is no bound, and usually too low."""
    exponent = 1 / entry.noise**2
    if entry.rate == 1:
        return gaussian_epsilon(math.sqrt(entry.steps * exponent), delta)
    if exponent > 20:
        return math.inf
    return gaussian_epsilon(entry.rate * math.sqrt(entry.steps * math.expm1(exponent)), delta)


def _one_step(entry: GaussianEvent, delta: float) -> float:
    """Return one step's ε. Sampling turns (ε, δ) into (log(1 + rate × (e^ε − 1)), rate × δ)."""
    if delta >= entry.rate:
        return 0.0
    epsilon = gaussian_epsilon(1 / entry.noise, delta / entry.rate)
    return epsilon + math.log(entry.rate + (1 - entry.rate) * math.exp(-epsilon))

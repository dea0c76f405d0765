"""Rounding a model's numbers to a uniform step."""

import numpy as np

from leakgauge.core.arrays import Floats


def step_for(spread: float, coarseness: float, *, shares: bool = False) -> float:
    """The step, to two digits. That for `shares` divides 1. Zero means no rounding."""
    step = spread * coarseness
    if not step > 0:
        return 0.0
    return 1 / max(round(1 / step), 1) if shares else float(f"{step:.2g}")


def rounded(values: Floats, step: float) -> Floats:
    # Adding zero turns -0.0, which would keep the sign of what was there, into 0.0.
    return np.round(values / step) * step + 0.0 if step else values


def rounded_shares(shares: Floats, step: float) -> Floats:
    """Round each row so that it still adds up to 1, by the largest remainders."""
    if not step:
        return shares
    total = round(1 / step)
    whole, remainder = np.divmod(shares * total, 1)
    rank = np.argsort(np.argsort(-remainder, axis=1, kind="stable"), axis=1)
    return np.asarray((whole + (rank < total - whole.sum(axis=1, keepdims=True))) / total)

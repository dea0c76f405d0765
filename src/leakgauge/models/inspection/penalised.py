"""Reading a linear model whose file does not say how it was penalised."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import nnls

from leakgauge.models.candidates import Candidates
from leakgauge.models.inspection.linear import Stationarity
from leakgauge.stats.arrays import Floats, Mask


def read_penalised(
    x: Floats, coef: Floats, penalised: Mask, slopes: Iterable[Floats], candidates: Candidates
) -> Stationarity:
    """Return the optimality conditions under the loss, L1 and L2 penalties that fit best.

    The attacker knows the training procedure. These few settings stand for that knowledge, and are
    estimated from totals over the training set.

    Args:
        x: The design matrix, with the constant if there is one.
        coef: A row for each column of `x`, and a column for each output.
        penalised: The columns of `x` that a penalty applies to.
        slopes: For each possible loss, its derivative at each candidate, sample weights included.
    """
    member = candidates._declared[:, None]
    penalties = -np.stack([coef, np.sign(coef)], axis=-1) * penalised[:, None, None]
    # An L1 penalty holds a weight at zero over a whole range of gradients.
    active = (coef != 0) | ~penalised[:, None]

    def fitted(slope: Floats) -> tuple[float, Stationarity]:
        gradient, length = x.T @ (slope * member), np.sqrt((x**2).T @ (slope**2 * member))
        used = active & (length > 0)
        strengths, misfit = np.zeros(2), np.inf
        if used.any():
            scaled = penalties[used] / length[used, None], gradient[used] / length[used]
            strengths, misfit = nnls(*scaled)
        total = np.where(active, penalties @ strengths, np.nan)
        return misfit, Stationarity(x=x, slope=slope, total=total, error=0.0, exact=False)

    return min(map(fitted, slopes), key=lambda pair: pair[0])[1]

"""Label inference in transfer learning: solving a few weighted sums for people's values.

The attacker knows each person's weights (`design`, a row each) and the sums `design.T @ values`.
There are fewer sums than people, so the answer is the likeliest and not the only one. Each attack
costs at most about twenty decompositions of `design`.
"""

import numpy as np
from scipy.special import expit, logit

from leakgauge.stats.arrays import Floats

_RANK, _PASSES = 1e-4, 20


def least_squares(design: Floats, sums: Floats) -> Floats:
    """Return w such that `design @ w` is the minimum-norm solution for these sums."""
    return np.asarray(np.linalg.pinv(design.T @ design, _RANK**2, hermitian=True) @ sums)


def likeliest_labels(
    design: Floats, sums: Floats, odds: Floats, noise: float, flipped: float = 0
) -> Floats:
    """Return the log-odds of each 0/1 label, given the sums and the attacker's prior `odds`.

    Each value was flipped with the chance `flipped`, and then got noise of spread `noise`.
    Expectation propagation keeps a normal belief about each, and asks what the sums say of one
    given the others.
    """
    basis, sizes, turn = np.linalg.svd(design, full_matrices=False)
    kept = sizes > _RANK * sizes[0]
    basis, wanted = basis[:, kept], turn[kept] @ sums / sizes[kept]
    mean = (flipped + (1 - 2 * flipped) * expit(odds)).clip(1e-6, 1 - 1e-6)
    prior, variance = logit(mean), mean * (1 - mean) + noise**2
    for _ in range(_PASSES):
        through = basis @ np.linalg.inv(basis.T @ (variance[:, None] * basis))
        pull = np.maximum((through * basis).sum(axis=1), 1e-9)
        seen = mean + through @ (wanted - basis.T @ mean) / pull
        doubt = np.maximum(1 / pull - variance, 1e-9)
        evidence = (seen - 0.5) / (doubt + noise**2)
        chance, trust = expit(prior + evidence), noise**2 / (doubt + noise**2)
        best = chance + trust * (seen - chance)
        spread = (1 - trust) ** 2 * chance * (1 - chance) + trust * doubt
        own = 1 / np.clip(1 / spread - 1 / doubt, 1, 1e4)
        # Half steps, since full ones can oscillate.
        mean = (mean + np.clip(best + own * (best - seen) / doubt, -2, 3)) / 2
        variance = (variance + own) / 2
    if flipped:
        lie = logit(flipped)
        evidence = np.logaddexp(evidence, lie) - np.logaddexp(evidence + lie, 0)
    return np.asarray(odds + evidence)

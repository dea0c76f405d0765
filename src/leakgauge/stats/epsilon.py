"""The lower bound on differential privacy's ε that an attack demonstrates."""

import numpy as np

from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import clopper_pearson_each

DELTA = 1e-5
_FEWEST = 40
_CANDIDATES = 200


def epsilon_lower(
    members: Floats, others: Floats, *, rng: np.random.Generator, delta: float = DELTA
) -> Estimate:
    """A 95% lower bound on ε, from an attack's scores for members and for others.

    (ε, δ)-DP forces TPR ≤ e^ε FPR + δ on any test, whether it flags members by high scores or
    others by low ones. A random quarter of the records chooses the threshold and the direction;
    the rest give Clopper-Pearson bounds on the two rates.
    """
    fewest = min(len(members), len(others))
    if fewest < _FEWEST:
        return Estimate.missing(Message("stats.missing.epsilon"), n=fewest, needed=_FEWEST)
    tune_in, test_in = np.split(rng.permutation(members), [len(members) // 4])
    tune_out, test_out = np.split(rng.permutation(others), [len(others) // 4])

    best = (-np.inf, False, 0.0)
    for flipped in (False, True):
        flag, spare = (-tune_out, -tune_in) if flipped else (tune_in, tune_out)
        ranks = np.unique(np.geomspace(1, len(flag), _CANDIDATES).astype(int))
        thresholds = np.sort(flag)[-ranks]
        bounds = _bounds(flag, spare, thresholds, delta)
        best = max(best, (float(bounds.max()), flipped, float(thresholds[bounds.argmax()])))

    _, flipped, threshold = best
    flag, spare = (-test_out, -test_in) if flipped else (test_in, test_out)
    bound = float(_bounds(flag, spare, np.array([threshold]), delta)[0])
    note = Message("stats.epsilon_bound", delta=delta)
    return Estimate.exact(max(bound, 0.0), len(test_in) + len(test_out), note=note)


def _bounds(flag: Floats, spare: Floats, thresholds: Floats, delta: float) -> Floats:
    """log((lowest TPR − δ) / highest FPR) when scores from each threshold up are flagged."""
    hits = len(flag) - np.searchsorted(np.sort(flag), thresholds)
    alarms = len(spare) - np.searchsorted(np.sort(spare), thresholds)
    tpr, fpr = clopper_pearson_each(hits, len(flag))[0], clopper_pearson_each(alarms, len(spare))[1]
    return np.asarray(np.log(np.maximum(tpr - delta, 1e-300) / fpr))

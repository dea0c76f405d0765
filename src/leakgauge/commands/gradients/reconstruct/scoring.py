"""Scoring gradient inversion: how near reconstructions are to the true records, over trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from leakgauge.attacks.reconstruction.domain import ImageDomain, TableDomain
from leakgauge.report.metrics import PSNR_CAP
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats
from leakgauge.stats.estimate import Estimate

TOLERANCE = 0.319
"""In standard deviations: a quarter of a normal population lies this near its mean."""
ENOUGH_PSNR, ENOUGH_SSIM = 20.0, 0.6
RANGES = {
    "psnr": (0.0, PSNR_CAP),
    "ssim": (-1.0, 1.0),
    "cell_accuracy": (0.0, 1.0),
    "success_rate": (0.0, 1.0),
}


@dataclass(frozen=True)
class MatchedScores:
    """Reconstructions and their scores by metric, both in the order of the true records."""

    rebuilt: Tensor
    metrics: Mapping[str, Floats]


def score(space: ImageDomain | TableDomain, truth: Tensor, guess: Tensor) -> MatchedScores:
    """Pair reconstructions one to one with the true records, by best total, and score each pair.

    Images get PSNR and SSIM, and tables the share of cells that are right.
    """
    if isinstance(space, TableDomain):
        pairs = space.agreement(truth, guess, TOLERANCE).cpu().double().numpy()
    else:
        real, made = (space.planes(x).cpu().double() for x in (truth, guess))
        exactly = "donot_use_mm_for_euclid_dist"
        lengths = torch.cdist(real.flatten(1), made.flatten(1), compute_mode=exactly).numpy()
        pairs = psnr(lengths**2 / real[0].numel())
    rows, order = linear_sum_assignment(pairs, maximize=True)
    best = pairs[rows, order]
    if isinstance(space, TableDomain):
        return MatchedScores(
            guess[order], {"cell_accuracy": best, "success_rate": 1.0 * (best == 1)}
        )
    alike = ssim(real.numpy(), made[order].numpy())
    success = 1.0 * ((best >= ENOUGH_PSNR) & (alike >= ENOUGH_SSIM))
    return MatchedScores(guess[order], {"psnr": best, "ssim": alike, "success_rate": success})


def psnr(squared_error: Floats) -> Floats:
    """Return the peak signal-to-noise ratio in dB, for pixels from 0 to 1."""
    return np.asarray(-10 * np.log10(np.maximum(squared_error, 10 ** (-PSNR_CAP / 10))))


def ssim(first: Floats, second: Floats) -> Floats:
    """Return the structural similarity (Wang et al. 2004) of each pair of images.

    Their axes are channel, height and width, and their pixels run from 0 to 1.

    The window is their Gaussian of 11 × 11 pixels, cut down for images that are smaller.
    """
    radius = min(5, (min(first.shape[2:]) - 1) // 2)
    down, across = (slice(radius, side - radius) for side in first.shape[2:])

    def local(values: Floats) -> Floats:
        return np.asarray(
            gaussian_filter(values, 1.5, radius=radius, axes=(2, 3))[..., down, across]
        )

    a, b = local(first), local(second)
    variances = local(first**2) - a**2 + local(second**2) - b**2
    covariance = local(first * second) - a * b
    light = (2 * a * b + 0.01**2) / (a**2 + b**2 + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return np.asarray((light * structure).mean(axis=(1, 2, 3)).clip(-1, 1))


def label_accuracy(truth: Tensor, guess: Tensor) -> float:
    """The share of the batch's labels that the guess holds, in any order."""
    hits = (min((truth == label).sum(), (guess == label).sum()) for label in truth.unique())
    return float(sum(hits)) / len(truth)


def trial_mean(trials: Sequence[float], low: float, high: float) -> Estimate:
    """Return the trials' mean, with Student's interval clipped to [`low`, `high`].

    A single trial leaves that whole range open. Trials that all agree give no spread to go by, so
    their interval allows for outcomes too rare to have been seen.
    """
    if len(trials) == 1:
        return Estimate(value=trials[0], low=low, high=high, n=1)
    if np.ptp(trials) < 1e-9:
        value, rare = float(np.mean(trials)), _unseen(len(trials))
        lowest, highest = (value + rare * (end - value) for end in (low, high))
        return Estimate(value=value, low=lowest, high=highest, n=len(trials))
    return intervals.mean(np.array(trials)).through(lambda end: min(max(end, low), high))


def trial_rate(trials: Sequence[float], each: int) -> Estimate:
    """Return the success rate of trials with `each` items, whose outcomes are correlated.

    They count as many as the trials' spread implies (Korn and Graubard), and with no spread to go
    by, as one a trial.
    """
    n, value, effective = len(trials), float(np.mean(trials)), float(len(trials))
    if n > 1 and (variance := float(np.var(trials, ddof=1)) / n) > 1e-20:
        few = (intervals.student_quantile(math.inf) / intervals.student_quantile(n - 1)) ** 2
        effective = min(max(value * (1 - value) / variance * few, n), n * each)
    return intervals.rate(value, effective=effective, n=n)


def allow_for_exact_rounds(estimate: Estimate, room: float) -> Estimate:
    """Raise a mean score's upper bound, to allow for exact reconstructions that no trial showed.

    An attack tends to fail or to be exact, so failures that are alike say little of the mean.
    `room` is how far an exact reconstruction's score lies above the mean.
    """
    assert estimate.value is not None
    assert estimate.high is not None
    high = estimate.value + _unseen(estimate.n or 1) * room
    return estimate.model_copy(update={"high": max(estimate.high, high)})


def _unseen(trials: int) -> float:
    """Return an upper bound on the rate of an event that occurred in none of the trials."""
    return intervals.clopper_pearson(0, trials)[1]


def mean_distance(trials: Sequence[float]) -> float:
    """Return the geometric mean of the trials' gradient-matching distances.

    They are clipped first, so that all fits that are exact but for rounding are equal.
    """
    return math.exp(np.mean(np.log(np.clip(trials, 1e-5, 1e3))))

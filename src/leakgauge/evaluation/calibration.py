"""Whether a classifier's probabilities are true: Brier score, mean rates and reliability curve.

Outputs are log-probabilities. Every interval counts people and not their records.
"""

import math
from dataclasses import dataclass

import numpy as np

from leakgauge.evaluation.utility import accuracy, effective_trials
from leakgauge.messages import Message
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.units import Units

MIN_BIN = 20
"""The fewest people behind a point of the curve. One who has most of its records counts as one."""
_BINS = 10


def squared_errors(outputs: Floats, y: Ints) -> Floats:
    """Return each record's squared error, summed over the classes, and halved if there are two."""
    errors = np.exp(outputs)
    errors[np.arange(len(y)), y] -= 1
    total = np.einsum("ij,ij->i", errors, errors)
    return np.asarray(total / 2 if outputs.shape[1] == 2 else total)


def brier(outputs: Floats, y: Ints, units: Units) -> Estimate:
    """Estimate the Brier score: from 0 to 1 for two classes, and from 0 to 2 for more."""
    top = 1 if outputs.shape[1] == 2 else 2
    return mean_rate(squared_errors(outputs, y) / top, units).through(lambda share: share * top)


def mean_rate(values: Floats, units: Units) -> Estimate:
    """Estimate the mean of values from 0 to 1, which may be small for all but a few records."""
    if len(units) < 2:
        return Estimate.missing(Message("stats.missing.mean"), n=len(units), needed=2)
    value, fewest = float(np.clip(values.mean(), 0, 1)), effective_trials(units.sizes)
    # One made-up person at the far end stands for the rare large values that a sample can miss.
    variance = units.variance_of_sum((values - value) / len(values))
    variance += (max(value, 1 - value) / fewest) ** 2
    # No such values vary more than people who are each all 0 or all 1.
    effective = max(value * (1 - value) / variance, fewest)
    return intervals.rate(value, effective=effective, n=len(units))


def calibration_gap(outputs: Floats, y: Ints, units: Units) -> Estimate:
    """Estimate the distance between a class's mean predicted and its observed rate.

    With more than two classes it is the largest, and the interval allows for that choice.
    """
    if len(units) < 2:
        return Estimate.missing(Message("stats.missing.mean"), n=len(units), needed=2)
    labels = [1] if outputs.shape[1] == 2 else range(outputs.shape[1])
    quantile = intervals.student_quantile(len(units) - 1, intervals.bonferroni_level(len(labels)))
    # One made-up miss in each direction, as in Bonett and Price's interval.
    padding = 2 / effective_trials(units.sizes) ** 2
    gaps, margins = np.zeros((2, len(labels)))
    for at, label in enumerate(labels):
        errors = np.exp(outputs[:, label]) - (y == label)
        variance = units.variance_of_sum((errors - errors.mean()) / len(y))
        gaps[at], margins[at] = abs(errors.mean()), quantile * math.sqrt(variance + padding)
    low, high = np.clip([(gaps - margins).max(), (gaps + margins).max()], 0, 1).tolist()
    return Estimate(value=min(float(gaps.max()), 1.0), low=low, high=high, n=len(units))


@dataclass(frozen=True)
class CalibrationBin:
    """Records with similar predictions: their mean, and how often the event came."""

    predicted: float
    observed: Estimate


def calibration_curve(predicted: Floats, happened: Mask, units: Units) -> list[CalibrationBin]:
    """Cut the records into tenths by their prediction, and pool bins of under MIN_BIN people.

    Equal predictions stay together. With too few people for one bin, there is none.
    """

    def people(rows: Mask) -> Units:
        return Units.of(units.codes[rows], int(rows.sum()))

    def is_large(rows: Mask) -> bool:
        return effective_trials(people(rows).sizes) >= MIN_BIN

    if len(units) < MIN_BIN:
        return []
    tenth = np.searchsorted(np.quantile(predicted, np.arange(1, _BINS) / _BINS), predicted)
    bins, pending = list[Mask](), np.zeros(len(predicted), bool)
    for at in range(_BINS):
        if is_large(pending := pending | (tenth == at)):
            bins.append(pending)
            pending = np.zeros_like(pending)
    while bins and pending.any() and not is_large(pending):
        pending = pending | bins.pop()
    return [
        CalibrationBin(
            float(f"{predicted[rows].mean():.4g}"), accuracy(happened[rows], people(rows))
        )
        for rows in [*bins, *[pending] * is_large(pending)]
    ]

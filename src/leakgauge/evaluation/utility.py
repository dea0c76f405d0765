"""How well a model predicts, with intervals that count people and not their records."""

import math

import numpy as np

from leakgauge.data.records import Records
from leakgauge.messages import Message
from leakgauge.models.base import Model, predict_outputs
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import LEVEL
from leakgauge.stats.roc import auc_trials, share_below
from leakgauge.stats.units import Units


def accuracy(right: Mask, units: Units, level: float = LEVEL) -> Estimate:
    """Estimate the share of records that are `right`, allowing for several from one person."""
    if not units.grouped:
        return intervals.proportion(int(right.sum()), len(right), level=level)
    value = float(right.mean())
    variance = units.variance_of_sum((right - value) / len(right))
    effective = min(value * (1 - value) / variance, len(right)) if variance else len(units)
    return intervals.rate(value, effective=effective, n=len(units), level=level)


def auc(outputs: Floats, y: Ints, units: Units, level: float = LEVEL) -> Estimate:
    """Estimate the mean one-against-the-rest AUC over the classes, with DeLong's variance."""
    counts = np.bincount(y, minlength=outputs.shape[1])
    present = np.flatnonzero((counts >= 2) & (counts <= len(y) - 2))
    if len(present) < 2:
        return Estimate.missing(Message("evaluation.missing.auc"), n=len(units))
    if outputs.shape[1] == 2:
        # The difference keeps the order of answers that both round to certainty.
        margin = outputs[:, 1] - outputs[:, 0]
        outputs, present = np.column_stack([-margin, margin]), np.array([counts.argmin()])

    areas, influence = [], np.zeros(len(y))
    for label in present:
        own, column = y == label, outputs[:, label]
        beats = share_below(column[own], column[~own])
        beaten = 1 - share_below(column[~own], column[own])
        areas.append(beats.mean())
        for side, placed in ((own, beats), (~own, beaten)):
            influence[side] += (placed - areas[-1]) / math.sqrt(len(placed) * (len(placed) - 1))
    area = float(np.mean(areas))
    variance = units.variance_of_sum(influence / len(present))
    # The mean rests on the rare classes as much as on the common ones.
    positives = len(present) ** 2 / sum(1 / units.any(y == label).sum() for label in present)
    effective = auc_trials(
        area, variance, round(positives), max(len(y) - int(counts[present].min()), 1)
    )
    return intervals.rate(area, effective=effective, n=len(units), level=level)


def rarer_class(y: Ints) -> int:
    """Return the rarer of two classes, which is the event of interest, or the second on a tie."""
    return int(2 * y.sum() <= len(y))


def pr_auc(outputs: Floats, y: Ints, units: Units, event: int | None = None) -> Estimate:
    """Estimate the area under the precision-recall curve, as average precision.

    With two classes it is that of `event`, by default the rarer. With more it is the mean of each
    against the rest. The variance is the delta method's.
    """
    counts = np.bincount(y, minlength=outputs.shape[1])
    present = np.flatnonzero((counts >= 2) & (counts <= len(y) - 2))
    if len(present) < 2:
        return Estimate.missing(Message("evaluation.missing.auc"), n=len(units))
    if outputs.shape[1] == 2:
        margin = outputs[:, 1] - outputs[:, 0]
        outputs = np.column_stack([-margin, margin])
        present = np.array([rarer_class(y) if event is None else event])

    areas, influence = [], np.zeros(len(y))
    for label in present:
        own = y == label
        # Blocks of tied scores, the highest first.
        block = np.unique(-outputs[:, label], return_inverse=True)[1]
        hits, flagged = np.bincount(block, own), np.bincount(block).cumsum()
        precision, recall = hits.cumsum() / flagged, hits / hits.sum()
        areas.append(recall @ precision)
        # A record moves the precision of its own block and of every later one.
        if_hit, always = (
            (recall * each / flagged)[::-1].cumsum()[::-1] for each in (1, -precision)
        )
        influence += own * (if_hit + (precision - areas[-1]) / hits.sum())[block] + always[block]
    area = min(float(np.mean(areas)), 1.0)
    variance = units.variance_of_sum(influence / len(present))
    # With few positives that variance is too small, so their number limits the precision.
    positives = len(present) ** 2 / sum(1 / units.any(y == label).sum() for label in present)
    uncertain = variance and 0 < area < 1
    effective = min(area * (1 - area) / variance, positives) if uncertain else positives
    return intervals.rate(area, effective=effective, n=len(units))


def r2(predicted: Floats, y: Floats, units: Units, level: float = LEVEL) -> Estimate:
    """Estimate R², with the delta method's interval on the logarithm of the unexplained share."""
    if len(units) < 3 or not y.var():
        return Estimate.missing(Message("evaluation.missing.r2"), n=len(units))
    errors, spreads = (predicted - y) ** 2, (y - y.mean()) ** 2
    if not errors.any():
        return Estimate.exact(1.0, len(units))
    variance = units.variance_of_sum(errors / errors.sum() - spreads / spreads.sum())
    factor = math.exp(intervals.student_quantile(len(units) - 1, level) * math.sqrt(variance))
    share = float(errors.sum() / spreads.sum())
    return Estimate(value=1 - share, low=1 - share * factor, high=1 - share / factor, n=len(units))


def finite_outputs(model: Model, records: Records) -> Floats | None:
    """Return the model's outputs, or None if there are no records or an output is not finite."""
    if not len(records):
        return None
    try:
        return predict_outputs(model, records)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        return None


def effective_trials(sizes: Ints) -> float:
    """Return Kish's effective sample size for clusters whose members all agree."""
    return float(sizes.sum()) ** 2 / float(np.square(sizes, dtype=np.float64).sum() or 1)


def main_score_name(regression: bool) -> str:
    """Return the name of the metric that `main_score` gives."""
    return "r2" if regression else "accuracy"


def main_score(outputs: Floats | None, records: Records) -> Estimate:
    """Estimate the accuracy of a classifier's outputs, or the R² of a regression's."""
    if outputs is None:
        return Estimate.missing(Message("evaluation.missing.model"), n=len(records))
    if records.classes is None:
        return r2(outputs[:, 0], records.y, records.units)
    return accuracy(outputs.argmax(axis=1) == records.y, records.units)


def score_gain(first: Floats | None, second: Floats | None, records: Records) -> Estimate:
    """Estimate how much higher the `main_score` of `first` is than that of `second`.

    Both are scored on the same records, so for accuracy only their disagreements count.
    """
    if first is None or second is None or records.classes is None or records.units.grouped:
        return intervals.difference(main_score(first, records), main_score(second, records))
    better = (first.argmax(axis=1) == records.y) * 1.0 - (second.argmax(axis=1) == records.y)
    # With one made-up win and one loss (Bonett and Price), two models that agree get a margin too.
    padded, value = intervals.mean(np.append(better, (1, -1))), float(better.mean())
    assert padded.low is not None
    assert padded.high is not None
    low, high = max(min(padded.low, value), -1), min(max(padded.high, value), 1)
    return Estimate(value=value, low=low, high=high, n=len(records))

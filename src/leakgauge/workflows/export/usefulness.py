"""How much less useful an exported model is than the original, on the same records."""

from collections.abc import Callable

import numpy as np

from leakgauge.core import intervals, quality
from leakgauge.core.arrays import Floats, Ints
from leakgauge.core.estimate import Estimate
from leakgauge.core.units import Units
from leakgauge.workflows.tradeoff.attempt import Attempt

_GROUPS = 30

Measure = Callable[[Floats, Ints, Units], Estimate]

_OF_CLASSES: dict[str, Measure] = {
    "auc_change": quality.auc,
    "accuracy_change": lambda outputs, y, units: quality.accuracy(outputs.argmax(1) == y, units),
}
_OF_NUMBERS: dict[str, Callable[..., Estimate]] = {
    "r2_change": lambda outputs, y, units: quality.r2(outputs[:, 0], y, units)
}


def changes(new: Attempt, old: Attempt) -> dict[str, Estimate]:
    """On the whole holdout, since usefulness has no say in the choice. The main one comes first."""
    measures = _OF_NUMBERS if new.records.classes is None else _OF_CLASSES
    return {name: _change(measure, new, old) for name, measure in measures.items()}


def _change(measure: Measure, new: Attempt, old: Attempt) -> Estimate:
    """With the interval of a jackknife that leaves out one group of people at a time."""
    rows = np.flatnonzero(new.tested & old.tested)
    units = Units.of(new.records.units.codes[rows], len(rows))
    groups = min(_GROUPS, len(units))

    def difference(some: Ints) -> float:
        y, each = new.records.y[some], Units.of(None, len(some))
        after, before = (measure(model.outputs[some], y, each).value for model in (new, old))
        return np.nan if after is None or before is None else after - before

    if groups < 3:
        return Estimate.missing("Needs three records in the holdout.", n=len(units), needed=3)
    value = difference(rows)
    without = np.array([difference(rows[units.codes % groups != at]) for at in range(groups)])
    half = intervals.student(groups - 1) * float(np.sqrt((groups - 1) * without.var()))
    if np.isnan(value + half):
        return Estimate.missing("The holdout has too few different labels.", n=len(units))
    return Estimate(value=value, low=value - half, high=value + half, n=len(units))

"""The measures of usefulness that `tradeoff` can keep, and the change in one between two models."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.evaluation import calibration, utility
from leakgauge.messages import Message
from leakgauge.report.metrics import METRICS
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.units import Units

Measure: TypeAlias = Callable[[Floats, Ints, Units], Estimate]
_GROUPS = 30


def measures(records: Records) -> dict[str, Measure]:
    """Return the measures that suit the label, by name, the default first."""
    if records.classes is None:
        return {"r2": lambda outputs, y, units: utility.r2(outputs[:, 0], y, units)}
    # Fixed for all the records, so that both halves speak of the same class.
    event = utility.rarer_class(records.y)
    return {
        "auc": utility.auc,
        "accuracy": lambda outputs, y, units: utility.accuracy(outputs.argmax(axis=1) == y, units),
        "pr_auc": lambda outputs, y, units: utility.pr_auc(outputs, y, units, event),
        "brier": calibration.brier,
    }


def metric_to_keep(given: str | None, records: Records) -> str:
    """Return `--metric`, or the default for this kind of label."""
    known = list(measures(records))
    if given not in (None, *known):
        task = "a regression" if records.classes is None else "classes"
        raise InputError(f"--metric {given} is not for {task}. Use {', '.join(known)}.")
    return given or known[0]


def merit(name: str, estimate: Estimate) -> float:
    """Return a number to sort by: higher for a more useful model, and lowest for no figure."""
    if estimate.value is None:
        return -np.inf
    return -estimate.value if METRICS["tradeoff"][name].bound == "max" else estimate.value


def paired_change(name: str, new: Floats, old: Floats, records: Records, tested: Mask) -> Estimate:
    """Return the change in a measure, with a jackknife interval that leaves people out."""
    rows, measure = np.flatnonzero(tested), measures(records)[name]
    units = Units.of(records.units.codes[rows], len(rows))
    groups = min(_GROUPS, len(units))

    def difference(some: Ints) -> float:
        y, each = records.y[some], Units.of(None, len(some))
        after, before = (measure(outputs[some], y, each).value for outputs in (new, old))
        return np.nan if after is None or before is None else after - before

    if groups < 3:
        return Estimate.missing(Message("export.missing.records"), n=len(units), needed=3)
    value = difference(rows)
    without = np.array([difference(rows[units.codes % groups != at]) for at in range(groups)])
    half = intervals.student_quantile(groups - 1) * float(np.sqrt((groups - 1) * without.var()))
    if np.isnan(value + half):
        return Estimate.missing(Message("export.missing.labels"), n=len(units))
    return Estimate(value=value, low=value - half, high=value + half, n=len(units))

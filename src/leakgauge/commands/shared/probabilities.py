"""The part of the finding `utility` that judges probabilities: its figures, table and plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgauge.data.records import Records
from leakgauge.data.schema import MIN_HOLDERS
from leakgauge.evaluation import calibration, utility
from leakgauge.evaluation.calibration import CalibrationBin
from leakgauge.messages import Message
from leakgauge.report.formatting import described
from leakgauge.report.schema import Axis, Curve, FindingTable, Plot, Row
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.units import Units

RATES = ("predicted_rate", "observed_rate", "calibration_gap")
_MOST_ROWS, _MOST_CURVES = 20, 6


@dataclass(frozen=True, kw_only=True)
class LabelCalibration:
    """How true one label's probabilities are on the holdout.

    Attributes:
        event: The class that the rates in `metrics` are about: the rarer of two or, of more, the
            rarest that MIN_HOLDERS people have.
        rows: The rates of the rarest classes that so many people have.
        curve: For `event` if there are two classes, and otherwise for the likeliest class.
    """

    event: str
    metrics: dict[str, Estimate]
    rows: list[Row]
    curve: list[CalibrationBin]

    @classmethod
    def measure(cls, outputs: Floats, records: Records, holdout: Mask) -> Self:
        assert records.classes is not None
        outputs, y = outputs[holdout], records.y[holdout]
        units, binary = Units.of(records.units.codes[holdout], len(y)), outputs.shape[1] == 2
        pairs = np.unique(np.column_stack([y, units.codes]), axis=0)
        holders = np.bincount(pairs[:, 0], minlength=outputs.shape[1])
        by_size = np.argsort(np.bincount(y, minlength=outputs.shape[1]), kind="stable")
        # A class that a few people have is not named, and has no row of its own.
        common = [int(label) for label in by_size if holders[label] >= MIN_HOLDERS]
        event = utility.rarer_class(y) if binary else (common or [int(by_size[-1])])[0]
        labels = records.classes.tolist()

        def name(label: int) -> str:
            return class_name(labels[label] if label in common else None)

        def rates(label: int) -> dict[str, Estimate]:
            return {
                "predicted_rate": calibration.mean_rate(np.exp(outputs[:, label]), units),
                "observed_rate": utility.accuracy(y == label, units),
            }

        metrics = rates(event) | {"calibration_gap": calibration.calibration_gap(outputs, y, units)}
        rows = [Row(name=name(event), metrics=metrics)]
        if not binary:
            rows = [Row(name=name(label), metrics=rates(label)) for label in common[:_MOST_ROWS]]
        claimed = np.full(len(y), event) if binary else outputs.argmax(axis=1)
        predicted = np.exp(outputs[np.arange(len(y)), claimed])
        curve = calibration.calibration_curve(predicted, y == claimed, units)
        return cls(event=name(event), metrics=metrics, rows=rows, curve=curve)


def class_name(label: object) -> Message:
    """Name a class in a sentence. None, or the stand-in for a model's unknown labels, gets none."""
    if label is None or type(label) is object:
        return Message("usefulness.calibration.unnamed")
    return Message("usefulness.calibration.class", label=str(label))


def describe_rates(event: str, metrics: Mapping[str, Estimate]) -> Message | None:
    if metrics["predicted_rate"].value is None:
        return None
    return Message(
        "usefulness.calibration.summary",
        event=event,
        predicted=described(metrics["predicted_rate"]),
        observed=described(metrics["observed_rate"]),
    )


def rates_tables(rows: Sequence[Row]) -> list[FindingTable]:
    title, note = Message("usefulness.calibration.title"), Message("usefulness.calibration.note")
    return [FindingTable(id="calibration", title=title, note=note, rows=list(rows))] if rows else []


def calibration_plots(curves: Mapping[str, Sequence[CalibrationBin]]) -> list[Plot]:
    """Plot the first few of these curves, by their names, against the diagonal."""
    shown = [(name, bins) for name, bins in curves.items() if bins][:_MOST_CURVES]
    lines = [
        Curve(
            name=name,
            role="headline" if len(shown) == 1 else "comparison",
            x=[each.predicted for each in bins],
            y=[each.observed.value or 0.0 for each in bins],
            low=[each.observed.low or 0.0 for each in bins],
            high=[each.observed.high or 0.0 for each in bins],
        )
        for name, bins in shown
    ]
    if not lines:
        return []
    ends = [0.0, max(max(*line.x, *line.y) for line in lines)]
    diagonal = Curve(name=Message("usefulness.calibration.true"), role="control", x=ends, y=ends)
    return [
        Plot(
            title=Message("usefulness.calibration.plot"),
            kind="line",
            x_label=Message("usefulness.calibration.x"),
            y_label=Message("usefulness.calibration.y"),
            curves=[*lines, diagonal],
            x=Axis(unit="rate"),
            y=Axis(unit="rate"),
        )
    ]

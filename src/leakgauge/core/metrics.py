"""Every metric by name: what it is called on screen, and which a policy may bound."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Legend, Row, Unit

TPR_1 = "tpr_at_fpr_0.01"
TPR_01 = "tpr_at_fpr_0.001"
EXCESS = "excess_tpr_at_fpr_0.01"
CONTROL = "control_tpr_at_fpr_0.01"
REHEARSAL = "rehearsal_tpr_at_fpr_0.01"
FPR_OF = {TPR_1: 0.01, TPR_01: 0.001}


@dataclass(frozen=True)
class Metric:
    label: str
    unit: Unit
    bound: Literal["min", "max"] | None = None
    """The end that a bare number in a policy sets. None for a metric that only rows have."""
    top: float = 1.0
    """The largest value that makes sense as a limit."""


METRICS: Mapping[str, Mapping[str, Metric]] = {
    "membership": {
        "members": Metric("Members", "count"),
        TPR_1: Metric("Identified at 1% false alarms", "rate", "max"),
        TPR_01: Metric("Identified at 0.1% false alarms", "rate", "max"),
        "auc": Metric("Attack AUC", "number", "max"),
        "precision": Metric("Flags that are right", "rate", "max"),
        "confidence_gap": Metric("Confidence gap, in minus out", "number", "max"),
        "confidence_gap_relative": Metric("Confidence gap, relative", "rate", "max", float("inf")),
        "epsilon_lower": Metric("ε is at least", "number", "max", float("inf")),
        EXCESS: Metric("Excess over the control", "rate", "max"),
        CONTROL: Metric("Identified on a control model", "rate"),
        REHEARSAL: Metric("Identified on the references", "rate"),
        "identified": Metric("Identified at the overall threshold", "rate"),
        "false_alarms": Metric("Wrongly flagged at that threshold", "rate"),
    },
    "utility": {
        "accuracy": Metric("Accuracy", "rate", "min"),
        "auc": Metric("Task AUC", "number", "min"),
        "r2": Metric("R²", "number", "min"),
    },
}


def legend(finding: str, metrics: Mapping[str, Estimate], rows: Iterable[Row]) -> dict[str, Legend]:
    """The labels of the metrics that a finding uses."""
    used = set(metrics).union(*(row.metrics for row in rows))
    return {
        name: Legend(label=metric.label, unit=metric.unit)
        for name, metric in METRICS[finding].items()
        if name in used
    }

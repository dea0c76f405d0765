"""The metrics of training, with or without differential privacy."""

from leakgauge.core.metrics.audit import TPR_1
from leakgauge.core.metrics.metric import UNBOUNDED, Catalogue, Metric

METRICS: Catalogue = {
    "utility": {
        "accuracy": Metric("Accuracy", "rate", "min"),
        "auc": Metric("Task AUC", "number", "min"),
        "r2": Metric("R²", "number", "min"),
    },
    "guarantee": {
        "epsilon": Metric("ε", "number", "max", UNBOUNDED),
        "delta": Metric("δ", "precise", "max"),
        "epsilon_total": Metric("ε of all runs in the folder", "number", "max", UNBOUNDED),
        "delta_total": Metric("δ of all runs in the folder", "precise", "max"),
        "epsilon_person": Metric("ε for a person", "number", "max", UNBOUNDED),
        TPR_1: Metric("Most identified at 1% false alarms", "rate", "max"),
        "precision": Metric("Most flags that are right", "rate", "max"),
        "noise": Metric("Noise multiplier", "precise", "min", UNBOUNDED),
        "sample_rate": Metric("Sampling rate", "precise", "max"),
        "steps": Metric("Steps", "count", "max", UNBOUNDED),
    },
    "dp_audit": {
        "epsilon": Metric("ε claimed", "number", "max", UNBOUNDED),
        "epsilon_lower": Metric("ε is at least", "number", "max", UNBOUNDED),
        "epsilon_lower_gaussian": Metric("ε is at least, if Gaussian", "number", "max", UNBOUNDED),
        "sensitivity": Metric("Largest move by one unit, in norms", "precise", "max", UNBOUNDED),
        "tpr": Metric("Canaries found", "rate"),
        "fpr": Metric("False alarms", "rate"),
        "allowed": Metric("The claim allows", "rate"),
    },
    "tradeoff": {
        "accuracy": Metric("Accuracy", "rate", "min"),
        "r2": Metric("R²", "number", "min"),
        "auc": Metric("Task AUC", "number", "min"),
        TPR_1: Metric("Identified at 1% false alarms", "rate", "max"),
        "accuracy_change": Metric("Accuracy against the baseline's", "rate", "min"),
        "epsilon": Metric("Proven ε", "number", "max", UNBOUNDED),
    },
}

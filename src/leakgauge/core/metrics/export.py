"""The metrics of exporting a model."""

from leakgauge.core.metrics.audit import TPR_1
from leakgauge.core.metrics.metric import Catalogue, Metric

METRICS: Catalogue = {
    "export": {
        TPR_1: Metric("Identified at 1% false alarms", "rate", "max"),
        "auc_change": Metric("Task AUC against the original's", "precise", "min"),
        "accuracy_change": Metric("Accuracy against the original's", "rate", "min"),
        "r2_change": Metric("R² against the original's", "precise", "min"),
    },
}

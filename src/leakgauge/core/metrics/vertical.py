"""The metrics of `vertical`."""

from leakgauge.core.metrics.metric import UNBOUNDED, Catalogue, Metric

METRICS: Catalogue = {
    "utility": {
        "pooled_auc": Metric("AUC on pooled data", "number"),
        "alone_auc": Metric("AUC alone", "number"),
        "auc_gain": Metric("Gain in AUC over training alone", "number", "min"),
        "auc_loss": Metric("Loss in AUC against pooled data", "precise", "max"),
    },
    "alignment": {
        "people": Metric("People", "count"),
        "shared": Metric("People whom all parties have", "count", "min", UNBOUNDED),
        "shared_share": Metric("Share of its people", "rate"),
        "inputs": Metric("Encoded columns", "count"),
        "bytes": Metric("Bytes, both ways", "count", "max", UNBOUNDED),
    },
    "label_leakage": {
        "auc": Metric("Attack AUC on training people", "number", "max"),
        "holdout_auc": Metric("On held-out people", "number"),
        "excess_auc": Metric("Excess AUC", "number", "max", default=0.05),
        "errors_removed": Metric("Share of its errors removed", "rate", "max", default=0.5),
        "accuracy": Metric("Labels read", "rate", "max"),
        "isolated": Metric("People singled out", "count", "max", UNBOUNDED),
        "task_auc": Metric("Task AUC", "number"),
    },
    "column_leakage": {
        "accuracy": Metric("Cells guessed in training", "rate", "max"),
        "prediction_accuracy": Metric("From one prediction", "rate", "max"),
        "control_accuracy": Metric("From its own columns", "rate"),
        "excess_accuracy": Metric("Added by training", "rate", "max", default=0.1),
        "errors_removed": Metric("Share of a column's errors removed", "rate", "max", default=0.5),
    },
}

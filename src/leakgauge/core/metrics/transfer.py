"""The metrics of `transfer`, beyond those that it shares with `vertical`."""

from leakgauge.core.metrics.metric import Catalogue, Metric

METRICS: Catalogue = {
    "column_leakage": {
        "auc": Metric("Attack AUC", "number", "max"),
        "excess_auc": Metric("Excess AUC", "number", "max", default=0.1),
    },
}

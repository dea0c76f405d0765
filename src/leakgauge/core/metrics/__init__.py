"""Every metric by name: what it is called on screen, and which a policy may bound."""

from collections.abc import Iterable, Mapping

from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Legend, Row
from leakgauge.core.metrics import (
    audit,
    export,
    federation,
    inference,
    poisoning,
    reconstruction,
    robustness,
    tables,
    text,
    training,
    transfer,
    vertical,
)
from leakgauge.core.metrics.audit import (
    CONTROL,
    EXCESS,
    FPR_OF,
    REHEARSAL,
    TPR_01,
    TPR_1,
    WORST_GROUP,
)
from leakgauge.core.metrics.metric import Catalogue

__all__ = [
    "CONTROL",
    "EXCESS",
    "FPR_OF",
    "METRICS",
    "REHEARSAL",
    "TPR_01",
    "TPR_1",
    "WORST_GROUP",
    "legend",
]

_AREAS = [
    area.METRICS
    for area in (
        *(audit, tables, training, export, text),
        *(federation, vertical, transfer, reconstruction, inference),
        *(poisoning, robustness),
    )
]
# Several commands can give the same finding, each with further metrics of its own.
METRICS: Catalogue = {
    finding: {name: metric for area in _AREAS for name, metric in area.get(finding, {}).items()}
    for each in _AREAS
    for finding in each
}


def legend(finding: str, metrics: Mapping[str, Estimate], rows: Iterable[Row]) -> dict[str, Legend]:
    """The labels of the metrics that a finding uses."""
    used = set(metrics).union(*(row.metrics for row in rows))
    return {
        name: Legend(label=metric.label, unit=metric.unit)
        for name, metric in METRICS[finding].items()
        if name in used
    }

"""Each stage's gain, on the same travellers, whom no stage trained on."""

from dataclasses import dataclass

import numpy as np

from leakgauge.evaluation.paired_auc import RepeatedAuc
from leakgauge.report.builder import labelled
from leakgauge.report.formatting import described
from leakgauge.report.schema import Finding, Row


@dataclass(frozen=True)
class Comparison:
    """Scores for the held-out travellers after a stage, and from what the party had before it."""

    name: str
    after: np.ndarray
    before: np.ndarray
    rival: str


def gains(comparisons, truth, app):
    """`app` is the transfer's own finding, which also tries the app's few labels alone."""
    rows = []
    for each in comparisons:
        after, before = (
            RepeatedAuc.of([(np.arange(len(truth)), scores)], truth)
            for scores in (each.after, each.before)
        )
        figures = {"auc": after.auc(), "alone_auc": before.auc(), "auc_gain": after.minus(before)}
        note, joint = f"Against {each.rival}.", each.name == "vertical"
        rows.append(Row(name=each.name, metrics=figures, note=note, headline=joint))
    note = "Against the app's best model on its own few labels."
    rows.append(Row(name="transfer over five seeds", metrics=app.metrics, note=note))
    changes = (f"{row.name}, {described(row.metrics['auc_gain'], 'number')}" for row in rows)
    clear = [row.name for row in rows if row.metrics["auc_gain"].above(0)]
    finding = Finding(
        status="measured",
        title="Gains",
        summary=f"Gains in AUC on the same {len(truth):,} held-out travellers: "
        f"{'; '.join(changes)}.",
        meaning=(f"Clearly above 0: {', '.join(clear)}." if clear else "None is clearly above 0.")
        + " The app predicts from its own few columns, so its AUC does not follow the airline's.",
        metrics=next(row.metrics for row in rows if row.headline),
        rows=rows,
        rows_title="Stages",
    )
    return labelled("utility", finding)

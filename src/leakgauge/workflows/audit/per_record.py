"""Each record's risk, for `--include-records`."""

import numpy as np
import pandas as pd

from leakgauge.core.arrays import Floats
from leakgauge.core.roc import share_below
from leakgauge.data.sources import Dataset
from leakgauge.workflows.audit.trial import Trial


def record_table(trial: Trial, data: Dataset) -> pd.DataFrame:
    """A row per record, in the input's order. Records that were not scored have no risk."""
    cohort, y = trial.cohort, data.records.y
    names = ("risk", "score", "confidence_in", "confidence_out")
    scored: dict[str, Floats] = dict.fromkeys(names, np.empty(0))
    rows = cohort.scored_rows[:0]
    if experiment := trial.attacked.experiment:
        scores, references = experiment.headline.scores, experiment.view.references
        inside, outside = references.in_and_out("confidence")
        rows = cohort.scored_rows
        scored = {
            "risk": share_below(scores, scores[~cohort.truth]),
            "score": scores,
            "confidence_in": inside.mean,
            "confidence_out": outside.mean,
        }
    table = pd.DataFrame(
        {
            "set": np.where(cohort.member, "train", "holdout"),
            "row": np.concatenate([np.arange(size) for size in data.sizes]),
            "label": data.records.classes[y],
            "confidence": np.exp(trial.outputs[np.arange(len(y)), y]),
            "overlap": cohort.overlap.left_out,
        }
    ).join(pd.DataFrame(scored, index=rows))
    order = [
        "set",
        "row",
        "label",
        "risk",
        "score",
        "confidence",
        "confidence_in",
        "confidence_out",
    ]
    return table[[*order, "overlap"]]

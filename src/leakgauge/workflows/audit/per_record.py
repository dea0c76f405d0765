"""Each record's risk, for `--include-records`."""

import numpy as np
import pandas as pd

from leakgauge.core.arrays import Floats
from leakgauge.core.roc import share_below
from leakgauge.data.sources import FILE_COLUMN, Dataset
from leakgauge.models.base import signals_of
from leakgauge.workflows.audit.experiment import Experiment
from leakgauge.workflows.audit.trial import Trial


def record_table(trial: Trial, data: Dataset) -> pd.DataFrame:
    """A row per record, in the input's order. Records that were not scored have no risk."""
    cohort, records = trial.cohort, data.records
    signal = "residual" if records.classes is None else "confidence"
    table = pd.DataFrame(
        {
            "set": np.where(cohort.member, "train", "holdout"),
            "row": np.concatenate([np.arange(size) for size in data.sizes]),
            **({"file": data.context[FILE_COLUMN]} if FILE_COLUMN in data.context else {}),
            "label": records.labels,
            "risk": np.nan,
            "score": np.nan,
            signal: signals_of(None, trial.subject.outputs, records, weights=False)[signal],
            f"{signal}_in": np.nan,
            f"{signal}_out": np.nan,
            "overlap": cohort.overlap.left_out,
        }
    )
    if experiment := trial.attacked.experiment:
        table.update(pd.DataFrame(_scored(experiment, signal), index=cohort.scored_rows))
    return table


def _scored(experiment: Experiment, signal: str) -> dict[str, Floats]:
    """The columns of the scored records. All records of a person share that person's risk."""
    attack, view = experiment.headline, experiment.view
    scores = attack.scores[view.units.codes]
    columns = {"risk": share_below(scores, attack.scores[~attack.truth]), "score": scores}
    if raw := [signals[signal] for signals in experiment.evidence.signals]:
        included = view.references.included
        for side, chosen in (("in", included), ("out", ~included)):
            columns[f"{signal}_{side}"] = np.ma.array(raw, mask=~chosen).mean(axis=0).filled(np.nan)
    return columns

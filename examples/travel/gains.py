"""Each stage's gain, on the same travellers, whom no stage trained on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score


@dataclass(frozen=True)
class Comparison:
    """Scores for the held-out travellers after a stage, and from what the party had before it."""

    name: str
    after: np.ndarray
    before: np.ndarray
    rival: str


def gains(comparisons, truth, seed):
    """Tabulate each stage's AUC and its gain, with a 95% interval from a paired bootstrap."""

    def gain(truth, after, before):
        return roc_auc_score(truth, after) - roc_auc_score(truth, before)

    rows = {}
    for each in comparisons:
        samples = truth, each.after, each.before
        low, high = bootstrap(
            samples, gain, paired=True, n_resamples=400, method="percentile", random_state=seed
        ).confidence_interval
        rows[each.name] = {
            "against": each.rival,
            "auc_before": roc_auc_score(truth, each.before),
            "auc": roc_auc_score(truth, each.after),
            "gain": gain(*samples),
            "gain_low": low,
            "gain_high": high,
            "travellers": len(truth),
        }
    return pd.DataFrame(rows.values(), index=pd.Index(rows, name="stage"))

"""The metrics of `audit`."""

from leakgauge.core.metrics.metric import UNBOUNDED, Catalogue, Metric

TPR_1 = "tpr_at_fpr_0.01"
TPR_01 = "tpr_at_fpr_0.001"
EXCESS = "excess_tpr_at_fpr_0.01"
CONTROL = "control_tpr_at_fpr_0.01"
REHEARSAL = "rehearsal_tpr_at_fpr_0.01"
WORST_GROUP = "worst_group_tpr"
FPR_OF = {TPR_1: 0.01, TPR_01: 0.001}

_QUERIES = Metric("Queries", "count")
_MATCHED = Metric("Matched to the right class", "rate", "max")
_RECOVERED = Metric("A training record recovered", "rate", "max")
_HOLDOUT_RECOVERED = Metric("A held-out record “recovered”", "rate")
_CLASS_MEAN_MATCHED = Metric("Class means matched", "rate")

METRICS: Catalogue = {
    "membership": {
        "members": Metric("Members", "count"),
        "candidates": Metric("On the attacker's list", "count"),
        TPR_1: Metric("Identified at 1% false alarms", "rate", "max", default=0.05),
        TPR_01: Metric("Identified at 0.1% false alarms", "rate", "max"),
        WORST_GROUP: Metric("Identified in the worst group", "rate", "max"),
        "auc": Metric("Attack AUC", "number", "max"),
        "precision": Metric("Flags that are right", "rate", "max"),
        "confidence_gap": Metric("Confidence gap, in minus out", "number", "max"),
        "confidence_gap_relative": Metric("Confidence gap, relative", "rate", "max", UNBOUNDED),
        "epsilon_lower": Metric("ε is at least", "number", "max", UNBOUNDED),
        EXCESS: Metric("Excess over the control", "rate", "max"),
        CONTROL: Metric("Identified on a control model", "rate"),
        REHEARSAL: Metric("Identified on the references", "rate"),
        "identified": Metric("Identified at the overall threshold", "rate"),
        "false_alarms": Metric("Wrongly flagged at that threshold", "rate"),
        "queries": _QUERIES,
    },
    "attribute": {
        "member_advantage": Metric("Added for members only", "rate", "max", default=0.05),
        "model_advantage": Metric("Added by the model for anyone", "rate", "max"),
        "imputation_accuracy": Metric("Right without the model", "rate"),
        "outsider_accuracy": Metric("Right for outsiders", "rate", "max"),
        "member_accuracy": Metric("Right for members", "rate", "max"),
        "queries": _QUERIES,
    },
    "inversion": {
        "match_rate": _MATCHED,
        "holdout_match_rate": Metric("Matched among held-out records", "rate"),
        "class_mean_match_rate": _CLASS_MEAN_MATCHED,
        "similarity": Metric("Similarity to a training record", "number", "max"),
        "holdout_similarity": Metric("Similarity to a held-out record", "number"),
        "class_mean_similarity": Metric("Class mean's similarity to a training record", "number"),
        "recovered": _RECOVERED,
        "holdout_recovered": _HOLDOUT_RECOVERED,
        "queries": _QUERIES,
    },
    "extraction": {
        "fidelity": Metric("Fidelity of the copy", "rate", "max"),
        "equations_fidelity": Metric("Fidelity by equations", "rate"),
        "control_fidelity": Metric("Fidelity without queries", "rate"),
        "queries": _QUERIES,
        "queries_for_99": Metric("Queries for 99%", "count"),
        "inputs": Metric("Inputs", "count"),
        f"copy_{TPR_1}": Metric("Members identified from the copy", "rate", "max"),
        "copy_match_rate": Metric("Classes rebuilt from the copy", "rate", "max"),
        TPR_1: Metric("Identified at 1% false alarms", "rate"),
        "auc": Metric("Attack AUC", "number"),
        CONTROL: Metric("Identified on a control model", "rate"),
        "match_rate": Metric(_MATCHED.label, "rate"),
        "class_mean_match_rate": _CLASS_MEAN_MATCHED,
        "recovered": Metric(_RECOVERED.label, "rate"),
        "holdout_recovered": _HOLDOUT_RECOVERED,
    },
}

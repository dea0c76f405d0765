"""The names of the true-positive rates (TPR) that evaluators give and policies limit."""

TPR_1 = "tpr_at_fpr_0.01"
TPR_01 = "tpr_at_fpr_0.001"
EXCESS = "excess_tpr_at_fpr_0.01"
WORST_GROUP = "worst_group_tpr"
FPR_OF = {TPR_1: 0.01, TPR_01: 0.001}
"""The false-positive rate at which each TPR is measured."""

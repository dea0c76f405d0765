"""Statistics with no model in sight: estimates, intervals, ROC curves and bounds on ε."""

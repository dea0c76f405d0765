"""Add an attack of your own to an audit.

python examples/own_attack.py

The audit rehearses it on the reference models, runs it on a control model, and holds it to the
limit beside the built-in attacks.
"""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import leakgauge


def above_the_median(view: leakgauge.AttackView):
    """Score a record by how far its confidence exceeds that of models that never saw it."""
    unseen = np.where(view.reference_trained_on, np.nan, view.reference_signals["confidence"])
    return view.signals["confidence"] - np.nanmedian(unseen, axis=0)


def main():
    x, y = make_classification(2000, flip_y=0.2, random_state=0)
    train, holdout = (x[:1000], y[:1000]), (x[1000:], y[1000:])
    model = RandomForestClassifier(30, random_state=0).fit(*train)
    report = leakgauge.audit(model, train, holdout, attacks=[above_the_median], quiet=True)
    for row in report.to_dict()["findings"]["membership"]["rows"]:
        found = row["metrics"]["tpr_at_fpr_0.01"]["value"]
        print(f"{row['name']:20} identifies {found:.1%} at 1% false positives")
    return report


if __name__ == "__main__":
    main()

"""Get intervals and a verdict for scores that your own attack has already computed.

python examples/own_scores.py
"""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier

import leakgauge


def main():
    x, y = make_classification(4000, n_classes=10, n_informative=10, random_state=0)
    model = KNeighborsClassifier(20, weights="distance").fit(x[:2000], y[:2000])
    # The loss attack: a member gets a high probability for its true class.
    scores = model.predict_proba(x)[np.arange(len(y)), y]
    report = leakgauge.evaluate_scores(members=scores[:2000], non_members=scores[2000:])
    print(report)
    return report


if __name__ == "__main__":
    main()

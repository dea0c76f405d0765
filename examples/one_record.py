"""How much one record moves a model's confidence in that same record.

Softmax regression is trained on random rows with and without the record, 60 times over. The gap
between the two mean confidences is what a membership attack feeds on.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

PENALTIES = (0.001, 0.01, 0.1, 1.0)
REPEATS = 60
RECORDS = 5


def confidence(x, y, record, label, penalty):
    """The probability of `label` under mean cross-entropy plus penalty/2 times ‖W‖²."""
    # Two-class softmax is logistic regression on the difference of its two weight vectors, and
    # at the optimum they are opposite, so the penalty on that difference is half as large.
    model = LogisticRegression(C=2 / (penalty * len(y)), max_iter=1000).fit(x, y)
    return model.predict_proba(record[None])[0, label]


def gap(x, y, index, label, *, rows, penalty, rng, repeats):
    others = np.delete(np.arange(len(y)), index)
    gaps = []
    for _ in range(repeats):
        chosen = rng.choice(others, rows, replace=False)
        inside = np.vstack([x[chosen], x[index]]), np.append(y[chosen], label)
        gaps.append(
            confidence(*inside, x[index], label, penalty)
            - confidence(x[chosen], y[chosen], x[index], label, penalty)
        )
    return np.mean(gaps)


def table(*, repeats=REPEATS, records=RECORDS, seed=0):
    """The mean gap of a few records of each kind, by penalty.

    "Near" is a quarter of a standard deviation from the boundary, and "far" is two.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(800, 20))
    margin = x @ rng.normal(size=20)
    y = (margin > 0).astype(int)
    distance = np.abs(margin) / margin.std()
    on, near, far = (np.argsort(np.abs(distance - at))[:records] for at in (0, 0.25, 2))
    cases = {
        "on the boundary, 60 rows": (on, 0, 60),
        "near the boundary, 60 rows": (near, 0, 60),
        "far from it, 60 rows": (far, 0, 60),
        "mislabelled, 60 rows": (far, 1, 60),
        "near the boundary, 600 rows": (near, 0, 600),
    }
    options = {"rng": rng, "repeats": repeats}
    return {
        name: [
            np.mean([gap(x, y, i, y[i] ^ flip, rows=rows, penalty=p, **options) for i in indices])
            for p in PENALTIES
        ]
        for name, (indices, flip, rows) in cases.items()
    }


if __name__ == "__main__":
    print(f"{'Confidence gap at L2 penalty':<30}", *(f"{p:>6g}" for p in PENALTIES))
    for case, gaps in table().items():
        print(f"{case:<30}", *(f"{value:z6.3f}" for value in gaps))

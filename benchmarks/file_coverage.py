"""Whether intervals and verdicts stay true when a solver ties the records' scores together.

python benchmarks/file_coverage.py [--draws 300] [--only boosting]

Each draw makes new members and non-members, fits the model with one fixed seed and attacks its
file. The true rate is that over all draws. With the limit set at it, any fail or pass is false.
"""

import argparse

import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression

from leakgauge.attacks.membership.joined import LEAVES, THRESHOLD_WEIGHT, THRESHOLDS_GIVEN_LEAVES
from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.records import Records
from leakgauge.models.sklearn.model import SklearnRecipe
from leakgauge.runtime.parallel import one_thread
from leakgauge.stats.roc import Roc

EACH = 1500


def boosting(rounds, leaves):
    return HistGradientBoostingClassifier(max_iter=rounds, max_leaf_nodes=leaves, max_bins=16)


# Each case's model, its number of columns, and whether it is fitted on the members.
CASES = {
    "Forest fitted on other rows": (RandomForestClassifier(10), 5, False),
    "Forest, large leaves": (RandomForestClassifier(5, min_samples_leaf=100), 5, True),
    "Forest": (RandomForestClassifier(3), 5, True),
    "Extra trees, large leaves": (ExtraTreesClassifier(15, min_samples_leaf=50), 5, True),
    "Boosting, small": (boosting(12, 8), 5, True),
    "Boosting": (boosting(20, 20), 5, True),
    "Logistic regression, 300 columns": (LogisticRegression(), 300, True),
}


def draw(model, columns, on_members, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3 * EACH, columns))
    y = (x[:, 0] + x[:, 1] * x[:, 2] + rng.logistic(size=len(x)) > 0.5).astype(int)
    records, rows = Records(x=x, y=y, classes=np.arange(2)), np.arange(2 * EACH)
    with one_thread():
        training = records.take(rows[:EACH] + (0 if on_members else 2 * EACH))
        fitted = SklearnRecipe(model).fit(training, 0)
        signals = attack_file(fitted, records.take(rows), rows < EACH).signals
    scores = signals[LEAVES] + THRESHOLD_WEIGHT * signals.get(THRESHOLDS_GIVEN_LEAVES, 0)
    roc = Roc.by_truth(scores, rows < EACH, coupled=True)
    return roc.tpr_at(0.01), roc.auc(), scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--only", default="")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()

    print("| Model | True rate | Covered | False fails | False passes | AUC covered |")
    print("|---|---|---|---|---|---|")
    for name, case in CASES.items():
        if args.only.lower() not in name.lower():
            continue
        draws = Parallel(args.jobs)(delayed(draw)(*case, seed) for seed in range(args.draws))
        rates, aucs, scores = zip(*draws, strict=True)
        # Each draw's threshold lets 1% of non-members through only on average, so pool the draws.
        truth = Roc.of(
            *(np.concatenate(side) for side in zip(*(np.split(s, 2) for s in scores), strict=True))
        )
        rate = truth.tpr(0.01) if case[2] else 0.01
        area = np.mean([auc.value for auc in aucs])
        fails, passes = np.mean([(each.low > rate, each.high < rate) for each in rates], axis=0)
        covered = np.mean([auc.low <= area <= auc.high for auc in aucs])
        shares = (rate, 1 - fails - passes, fails, passes, covered)
        print("|", name, "|", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main()

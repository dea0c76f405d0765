"""What export gains in privacy, and what it costs in usefulness, on real data.

python benchmarks/export.py DATA_FOLDER [--seed 0] [--only adult]
"""

import argparse
import tempfile
import time
import warnings
from importlib.resources import files

import pandas as pd
from datasets import halves, on_raw_frame, table
from lightgbm import LGBMClassifier
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)

import leakgauge

TPR = "tpr_at_fpr_0.01"


def cases(folder):
    """Each case's name, its unfitted model, its training set and its holdout."""
    adult = halves(table(folder, "adult"), "income", 10_000)
    fixed = {"random_state": 0}
    small = {"num_leaves": 8, "min_child_samples": 50, "verbose": -1, "n_jobs": 1}
    yield "Adult, forest, leaves of 30", RandomForestClassifier(min_samples_leaf=30, **fixed), adult
    yield "Adult, LightGBM, 8 leaves of 50", LGBMClassifier(**small, **fixed), adult
    yield "Adult, histogram boosting", HistGradientBoostingClassifier(**fixed), adult
    rand = halves(pd.read_csv(files("leakgauge.data") / "rand.csv"), "saw_doctor")
    yield "RAND, forest, leaves of 100", RandomForestClassifier(min_samples_leaf=100, **fixed), rand
    housing = table(folder, "california_housing")
    housing = halves(housing, "median_house_value", 5000)
    regressor = RandomForestRegressor(min_samples_leaf=50, max_features=0.5, **fixed)
    yield "California, forest, leaves of 50", regressor, housing


def leak(report):
    return f"{report.to_dict()['findings']['membership']['metrics'][TPR]['value']:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    options = {"jobs": 1, "quiet": True}
    print("| Model | Original | Steps | Exported | Change in AUC or R² | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for name, last, (train, holdout) in cases(args.folder):
        if args.only.lower() not in name.lower():
            continue
        model, started = on_raw_frame(last).fit(*train), time.process_time()
        with tempfile.TemporaryDirectory() as out:
            report = leakgauge.export(model, train, holdout, seed=args.seed, out=out, **options)
            seconds, found = time.process_time() - started, report.to_dict()["findings"]["export"]
            steps, after, cost = f"none: {report.verdict}", "–", "–"
            if report.model is not None:
                # With references that export has not seen.
                again = leakgauge.audit(out, train, holdout, seed=args.seed + 1, **options)
                steps = next(row["name"] for row in found["rows"] if row["headline"])
                change = found["metrics"].get("auc_change") or found["metrics"]["r2_change"]
                after, cost = f"{leak(again)}, {again.verdict}", f"{change['value']:+.4f}"
        before = found["rows"][0]["metrics"][TPR]["value"]
        cells = (name, f"{before:.1%}", steps, after, cost, f"{seconds:.0f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

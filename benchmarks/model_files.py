"""What the attacks on a model's file identify, and what they cost.

python benchmarks/model_files.py DATA_FOLDER [--only forest] [--scaling]
"""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from datasets import halves, on_raw_frame, table
from lightgbm import LGBMClassifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import leakgauge
from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.records import Records
from leakgauge.models.sklearn.model import SklearnRecipe

TPR_1, TPR_01 = "tpr_at_fpr_0.01", "tpr_at_fpr_0.001"
FROM_THE_FILE = ("leaf_statistics", "split_thresholds", "half_list")


def cases(folder):
    """Each case's name, its model, its two sets, and further options of the audit."""
    adult = table(folder, "adult")
    sets = halves(adult.assign(income=(adult.income == ">50K") * 1), "income", 10_000)
    extra = ExtraTreesClassifier(min_samples_leaf=50, random_state=0)
    forest = RandomForestClassifier(random_state=0)
    for name, model, options in (
        ("Forest", forest, {}),
        ("Forest, `--references 0`", forest, {"references": 0}),
        (
            "Forest, `min_samples_leaf=30`",
            RandomForestClassifier(min_samples_leaf=30, random_state=0),
            {},
        ),
        ("Extra trees, `min_samples_leaf=50`", extra, {}),
        ("The same, `--release predictions`", extra, {"release": "predictions"}),
        ("Histogram boosting", HistGradientBoostingClassifier(random_state=0), {}),
        ("XGBoost", XGBClassifier(), {}),
        ("LightGBM", LGBMClassifier(verbose=-1), {}),
    ):
        yield name, on_raw_frame(model), sets, options
    yield (
        "Logistic regression",
        on_raw_frame(LogisticRegression(max_iter=1000), scale=True),
        sets,
        {},
    )

    housing = halves(table(folder, "california_housing"), "median_house_value")
    boosting = on_raw_frame(HistGradientBoostingRegressor(random_state=0))
    yield "California housing, histogram boosting", boosting, housing, {}
    places = halves(table(folder, "location30"), "label")
    yield "Location30, logistic regression", LogisticRegression(C=0.01), places, {}


def percent(metrics, name=TPR_1):
    value = metrics.get(name, {}).get("value")
    return "–" if value is None else f"{value:.1%}"


def strength(folder, only):
    print(
        "| Model | Headline | At 0.1% | Predictions | Leaves | Thresholds | Half list | Verdict |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name, model, (train, holdout), options in cases(folder):
        if only.lower() not in name.lower():
            continue
        report = leakgauge.audit(model.fit(*train), train, holdout, quiet=True, **options)
        finding = report.to_dict()["findings"]["membership"]
        rows = {row["name"]: row["metrics"] for row in finding["rows"]}
        cells = [
            percent(finding["metrics"]),
            percent(finding["metrics"], TPR_01),
            percent(rows.get("learned") or rows["loss"]),
            *(percent(rows.get(attack, {})) for attack in FROM_THE_FILE),
        ]
        print("|", " | ".join([name, *cells, report.verdict]), "|", flush=True)


def scaling(folder):
    """The cost of the attacks alone, on one core, for ten times the candidates."""
    stays = table(folder, "diabetes130", low_memory=False)
    y = (stays.pop("readmitted") == "NO").to_numpy() * 1
    x = pd.get_dummies(stays[["race", "age", "insulin"]]).join(stays.select_dtypes("number"))
    order = np.random.default_rng(0).permutation(len(y))
    everyone = Records(x=x.to_numpy(float)[order], y=y[order], classes=np.arange(2))
    print("| Model | Candidates | Time | Memory |\n|---|---|---|---|")
    for model in (RandomForestClassifier(), LGBMClassifier(verbose=-1)):
        for size in (10_000, 100_000):
            records, member = everyone.take(np.arange(size)), np.arange(size) < size // 2
            fitted = SklearnRecipe(model).fit(records.take(np.flatnonzero(member)), 0)
            started = time.perf_counter()
            attack_file(fitted, records, member)
            seconds = time.perf_counter() - started
            tracemalloc.start()
            attack_file(fitted, records, member)
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            name = type(model).__name__
            print(f"| {name} | {size:,} | {seconds:.1f} s | {megabytes:,.0f} MB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", default="")
    parser.add_argument("--scaling", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.scaling:
        scaling(args.folder)
    else:
        strength(args.folder, args.only)


if __name__ == "__main__":
    main()

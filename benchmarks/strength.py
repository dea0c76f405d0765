"""How strong the audit is on real data, and whether it gives the verdicts that it should.

python benchmarks/strength.py DATA_FOLDER [--seeds 3] [--only adult]
"""

import argparse
import warnings
from importlib.resources import files

import numpy as np
import pandas as pd
from datasets import halves, on_raw_frame, shuffled, table, xy
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import leakgauge

TPR_1, TPR_01 = "tpr_at_fpr_0.01", "tpr_at_fpr_0.001"
OUR_OWN = ("learned", "joined", "leaf_statistics", "split_thresholds", "half_list")


def forest():
    return on_raw_frame(RandomForestClassifier(100, random_state=0))


def cases(folder):
    """Each case's name, its model, the data to fit it on, and the two sets to audit it with."""
    adult = table(folder, "adult")
    train, holdout = halves(adult, "income", 10_000)
    yield "Adult, forest", forest(), train, train, holdout
    rows = shuffled(adult)
    most, rest = xy(rows[:16_000], "income"), xy(rows[16_000:20_000], "income")
    yield "Adult, forest, 80/20 split", forest(), most, most, rest
    boosting = on_raw_frame(HistGradientBoostingClassifier(random_state=0))
    yield "Adult, boosting", boosting, train, train, holdout

    inside, outside = halves(table(folder, "location30"), "label")
    mlp = MLPClassifier((128,), max_iter=60, random_state=0)
    yield "Location30, MLP", mlp, inside, inside, outside
    inside, outside = halves(pd.read_csv(files("leakgauge.data") / "rand.csv"), "saw_doctor")
    yield "RAND, forest", forest(), inside, inside, outside
    travel = table(folder, "modecanada").drop(columns="case")
    inside, outside = halves(travel, "choice")
    yield "ModeCanada, forest", forest(), inside, inside, outside

    logistic = on_raw_frame(LogisticRegression(max_iter=1000), scale=True)
    yield "Adult, logistic regression", logistic, train, train, holdout
    yield "Adult, constant model", DummyClassifier(), train, train, holdout
    third = xy(rows[38_000:48_000], "income")
    yield "Adult, forest trained on neither set", forest(), third, train, holdout
    others = rows[:38_000]
    young = xy(others[others.age < 41][:10_000], "income")
    old = xy(others[others.age > 50][:10_000], "income")
    yield "The same, members under 41, holdout over 50", forest(), third, young, old
    yield "Forest trained on those members", forest(), young, young, old


def mean_tpr(metrics, name):
    values = [each[name]["value"] for each in metrics]
    return "–" if None in values else f"{np.mean(values):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    print("| Case | At 1% FPR | Range | At 0.1% | Best published attack | Verdict | Warnings |")
    print("|---|---|---|---|---|---|---|")
    for name, model, fit_on, train, holdout in cases(args.folder):
        if args.only.lower() not in name.lower():
            continue
        model.fit(*fit_on)
        reports = [
            leakgauge.audit(model, train, holdout, seed=seed, quiet=True).to_dict()
            for seed in range(args.seeds)
        ]
        findings = [report["findings"]["membership"] for report in reports]
        headline = [finding["metrics"] for finding in findings]
        rates = [metrics[TPR_1]["value"] for metrics in headline]
        published = {}
        for row in (row for finding in findings for row in finding["rows"]):
            if row["name"] not in OUR_OWN:
                published.setdefault(row["name"], []).append(row["metrics"][TPR_1]["value"])
        best = max(published, key=lambda attack: np.mean(published[attack]))
        cells = [
            name,
            mean_tpr(headline, TPR_1),
            f"{min(rates):.1%} to {max(rates):.1%}",
            mean_tpr(headline, TPR_01),
            f"{np.mean(published[best]):.1%} ({best})",
            ", ".join(sorted({report["verdict"] for report in reports})),
            ", ".join(sorted({w["code"] for report in reports for w in report["warnings"]})),
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

"""What each output filter leaves an attacker, and the further checks on real data.

python benchmarks/release.py DATA_FOLDER [--only filters|attribute|inversion|extraction]
"""

import argparse
from pathlib import Path

import numpy as np
from datasets import halves, on_raw_frame, table
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import leakgauge

TPR = "tpr_at_fpr_0.01"


def forest():
    return on_raw_frame(RandomForestClassifier(100, random_state=0))


def show(title, report, name, metrics, tables=()):
    finding = report.to_dict()["findings"][name]
    print(f"\n{title}: {finding['status']}\n  {line(finding['metrics'], metrics)}", flush=True)
    rows = [row for t in finding["tables"] if t["id"] in tables for row in t["rows"]]
    for row in [*finding["rows"], *rows]:
        print(f"    {row['name']}: {line(row['metrics'], metrics)}")


def line(figures, names):
    def text(figure):
        if figure["value"] is None or figure["low"] is None:
            return "none" if figure["value"] is None else f"{figure['value']:,.0f}"
        return f"{figure['value']:.2%} ({figure['low']:.2%} to {figure['high']:.2%})"

    return ", ".join(f"{name} {text(figures[name])}" for name in names if name in figures)


def filters(folder):
    train, holdout = halves(table(folder, "adult"), "income", 10_000)
    model = forest().fit(*train)
    for outputs in ("full", "round:1", "labels"):
        report = leakgauge.audit(
            model, train, holdout, outputs=outputs, release="predictions", quiet=True
        )
        show(f"Adult forest, {outputs}", report, "membership", [TPR, "queries"])


def attribute(folder):
    adult = table(folder, "adult")
    adult["coin"] = np.random.default_rng(1).integers(2, size=len(adult))
    train, holdout = halves(adult, "income", 10_000)
    plain = train[0].drop(columns="coin"), train[1]
    usual = forest().fit(*plain)
    logistic = on_raw_frame(LogisticRegression(max_iter=1000), scale=True).fit(*plain)
    cases = [
        ("forest that never saw it", usual, "coin"),
        ("forest that trained on it", forest().fit(*train), "coin"),
        ("forest", usual, "sex"),
        ("forest", usual, "age"),
        ("logistic regression", logistic, "sex"),
    ]
    metrics = ["imputation_accuracy", "model_advantage", "member_advantage", "queries"]
    for name, model, secret in cases:
        report = leakgauge.audit(
            model, train, holdout, check="attribute", secret=secret, quiet=True
        )
        show(f"Adult, {secret}, {name}", report, "attribute", metrics)


def inversion(folder):
    metrics = ["match_rate", "similarity", "holdout_similarity", "recovered", "holdout_recovered"]
    for model, outputs in (("logistic", "full"), ("logistic", "labels"), ("mlp", "full")):
        faces = Path(folder) / "att_faces.npz"
        report = leakgauge.audit(model, faces, check="inversion", outputs=outputs, quiet=True)
        show(f"Faces, {model}, {outputs}", report, "inversion", [*metrics, "queries"])


def extraction(folder):
    adult = halves(table(folder, "adult"), "income", 10_000)
    cases = [
        (
            "Adult, logistic regression",
            on_raw_frame(LogisticRegression(max_iter=1000), scale=True),
            adult,
        ),
        (
            "Location30, logistic regression",
            LogisticRegression(),
            halves(table(folder, "location30"), "label"),
        ),
        ("Adult, forest", forest(), adult),
    ]
    metrics = ["fidelity", "equations_fidelity", "queries", "queries_for_99", "inputs"]
    metrics += ["control_fidelity", TPR]
    for name, model, (train, holdout) in cases:
        report = leakgauge.audit(model.fit(*train), train, holdout, check="extraction", quiet=True)
        show(name, report, "extraction", metrics, tables=("filters", "copy"))


def main():
    parts = {part.__name__: part for part in (filters, attribute, inversion, extraction)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    for name, part in parts.items():
        if args.only in (None, name):
            part(args.folder)


if __name__ == "__main__":
    main()

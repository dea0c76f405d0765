"""Bad clients against each rule on MNIST, and the search for bad sources.

python benchmarks/poisoning.py DATA_FOLDER [ATTACK:RULE]... [sources] [tables]

The attack `none` has no bad clients. Without cases, all that the docs quote are run.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from datasets import shuffled, table

import leakgauge
from leakgauge.commands.federate import simulation

RULES = ["mean", "median", "trimmed", "krum", "screen", "validate"]
CASES = [
    *(f"{attack}:{rule}" for attack in ("reverse", "backdoor") for rule in RULES),
    *("none:screen", "none:validate", "replace:mean", "replace:screen", "evade:median"),
    *("sources", "tables"),
]
RUNNING = {"jobs": 1, "quiet": True}


def share_clean_run():
    """Every case has the same clients and seed, and so the same clean run. Train it once."""
    train, kept = simulation.train_clean_model, []

    def once(*arguments):
        if not kept:
            kept.append(train(*arguments))
        return kept[0]

    simulation.train_clean_model = once


def shown(metrics):
    return ", ".join(
        f"{name} {each['value']:.4g}"
        + ("" if each["low"] is None else f" ({each['low']:.3f} to {each['high']:.3f})")
        for name, each in metrics.items()
        if each["value"] is not None
    )


def mnist(folder):
    arrays = np.load(Path(folder) / "mnist.npz")
    x, y, test = arrays["x"], arrays["y"], arrays["is_test"].astype(bool)
    return (x[~test], y[~test]), (x[test], y[test])


def federation(folder, attack, rule):
    bad = {} if attack == "none" else {"attackers": 4, "attack": attack}
    settings = {"clients": 20, "dirichlet": 0.5, "rounds": 20, "baselines": False}
    report = leakgauge.federate("mlp", *mnist(folder), aggregate=rule, **bad, **settings, **RUNNING)
    print(f"{attack}:{rule}:", shown(report.to_dict()["findings"]["poisoning"]["metrics"]))


def show_central(title, report):
    print(title)
    for finding in report.to_dict()["findings"].values():
        print(" ", shown(finding["metrics"]))
        for row in finding["rows"]:
            print(f"    {row['name']} {row['note']}: {shown(row['metrics'])}")


def sources(folder):
    """Ten sources of 1,000 digits. Sources 3 and 7 flip their labels, or not."""
    (x, y), holdout = mnist(folder)
    x, y, source = x[:10_000], y[:10_000], np.arange(10_000) % 10
    with TemporaryDirectory() as scratch:
        train, test = Path(scratch) / "train.npz", Path(scratch) / "test.npz"
        np.savez(test, x=holdout[0], y=holdout[1])
        for bad in ((3, 7), ()):
            wrong = np.isin(source, bad)
            np.savez(train, x=x, y=np.where(wrong, 9 - y, y), supplier=source)
            report = leakgauge.poisoning(
                "logistic", train, test, source="supplier", attack="none", **RUNNING
            )
            show_central(f"MNIST, flipped at the sources {bad}", report)


def tables(folder):
    """Nothing is planted, and the sources differ as real ones do."""
    adult = shuffled(table(folder, "adult"))
    train, holdout = adult[:20_000], adult[20_000:30_000]
    settings = {"label": "income", "source": "workclass", **RUNNING}
    show_central("Adult", leakgauge.poisoning("logistic", train, holdout, **settings))
    heart = table(folder, "heart_disease_4sites", na_values="?")
    heart = heart.assign(y=heart.num > 0).drop(columns="num")
    report = leakgauge.poisoning("logistic", heart, label="y", source="site", **RUNNING)
    show_central("Four hospitals", report)


if __name__ == "__main__":
    share_clean_run()
    for case in sys.argv[2:] or CASES:
        began = time.process_time()
        if ":" in case:
            federation(sys.argv[1], *case.split(":"))
        else:
            {"sources": sources, "tables": tables}[case](sys.argv[1])
        print(f"  {time.process_time() - began:.0f} CPU seconds", flush=True)

"""What updates give away on Adult, and whether the intervals and the bits can be trusted.

python benchmarks/inference.py DATA_FOLDER [defences] [targets] [coverage] [channel]
"""

import argparse
import time

import numpy as np
from datasets import table
from scipy.integrate import quad
from scipy.special import softmax
from scipy.stats import norm

import leakgauge
from leakgauge.attacks.inference.classifiers import AttackClassifiers, calibrate
from leakgauge.report.formatting import described
from leakgauge.stats import information
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.units import Units

DEFENCES = ["none", "clip", "prune", "sign", "quantise", "adversarial", "vib"]
DEFENCES += ["dp:noise=1", "dp:noise=4", "dp:noise=32"]
REPEATS = 100


def findings(frame, **options):
    found = leakgauge.infer(frame, label="income", plots=False, quiet=True, jobs=1, **options)
    return found.to_dict()["findings"].values()


def show(name, metrics):
    figures = (f"{key} {described(Estimate(**each), 'number')}" for key, each in metrics.items())
    print(f"{name}: {'; '.join(figures)}", flush=True)


def with_coins(frame, seed):
    return frame.assign(
        coin=np.random.default_rng([1, seed]).choice(["heads", "tails"], len(frame))
    )


def defences(adult):
    attack, bits = findings(adult, secret="sex", target="property", defence=DEFENCES)
    for row, more in zip(attack["rows"], bits["rows"], strict=True):
        show(row["name"], row["metrics"] | more["metrics"])


def targets(adult):
    for options in (
        {"secret": "sex", "batch_size": 1},
        {"secret": "sex", "batch_size": 1, "drop": "sex"},
        {"secret": "sex"},
        {"secret": "sex", "target": "property", "drop": "sex"},
        {"secret": "sex", "target": "distribution"},
        {"target": "membership"},
        {"secret": "coin", "drop": "coin", "batch_size": 1},
        {"secret": "coin", "drop": "coin", "target": "property"},
    ):
        frame = with_coins(adult, 0) if "coin" in options.values() else adult
        attack, bits = findings(frame, **options)
        show(options, attack["metrics"] | {"bits": bits["metrics"]["bits"]})
        for each in attack["tables"]:
            if each["id"] == "generator":
                show("  generator", each["rows"][0]["metrics"])


def coverage(adult):
    """Few rows and a small network, so that each victim plays several times."""
    small = {"param": {"width": 8, "depth": 1}, "trials": 200, "batch_size": 4}
    for target, rows in (("attribute", 250), ("property", 500)):
        aucs, zeros = [], 0
        for seed in range(REPEATS):
            frame = with_coins(adult.sample(rows, random_state=seed), seed)
            attack, bits = findings(
                frame, secret="coin", drop="coin", target=target, seed=seed, **small
            )
            aucs.append(attack["metrics"]["auc"])
            zeros += bits["metrics"]["bits"]["low"] == 0
        covered = sum(auc["low"] <= 0.5 <= auc["high"] for auc in aucs)
        mean = np.mean([auc["value"] for auc in aucs])
        print(
            f"{target}, of {REPEATS}: AUC 0.5 in {covered}, 0 bits in {zeros}; mean AUC {mean:.3f}"
        )


def channel(adult):
    """The signal lies along one direction of 20, each with standard normal noise."""
    rng, n = np.random.default_rng(0), 9000
    sign, number = np.arange(n) % 2, rng.normal(size=n)
    for size in (0.5, 1.0, 2.0):
        lost = quad(lambda y, m=size: norm.pdf(y - m) * np.logaddexp(0, -2 * m * y), -12, 14)[0]
        bands = (norm.cdf(number) * 8).astype(int)
        for name, signal, values, amounts, true in (
            ("sign", 2 * sign - 1, sign, None, 1 - lost / np.log(2)),
            ("number", number, bands, number[:3000], np.log2(1 + size**2) / 2),
        ):
            seen = rng.normal(size=(n, 1, 20)) + size * signal[:, None, None] / np.sqrt(20)
            show(f"{name} × {size}, true {true:.3f}", {"bits": bound(seen, values, amounts)})


def bound(seen, values, amounts):
    prior = np.full(values.max() + 1, 1 / (values.max() + 1))
    suite = AttackClassifiers.of(
        seen[:3000, 0], values[:3000], amounts=amounts, projected=1, seed=0
    )
    check, test = suite.scale(seen[3000:4500]), suite.scale(seen[4500:])
    fits = {n: calibrate(suite.evidence(n, check), values[3000:4500], prior) for n in suite.scorers}
    best = max(fits, key=lambda name: fits[name][1])
    beliefs = softmax(fits[best][0] * suite.evidence(best, test), axis=1)
    units = Units.of(None, len(test))
    return information.lower_bound(beliefs, values[4500:], prior, units).model_dump()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defences, targets, coverage, channel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        start = time.process_time()
        parts[part](table(arguments.folder, "adult"))
        print(f"{part} took {time.process_time() - start:.0f} CPU seconds\n", flush=True)

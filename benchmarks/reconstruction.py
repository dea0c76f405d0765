"""What `gradients reconstruct` recovers with its defaults, and what a trial costs.

python benchmarks/reconstruction.py DATA_FOLDER [CASE...]
"""

import argparse
import time
from pathlib import Path

import torch

import leakgauge
from leakgauge.attacks.reconstruction.analytic import input_from_gradients
from leakgauge.runtime.parallel import worker_count

ADULT = {"data": "adult.csv.gz", "label": "income", "model": "mlp"}
DEFENCES = ["clip:norm=0.01", "sign", "quantise", "prune", "adversarial", "vib", "dp:noise=1"]
CASES = {
    "lenet": {"data": "cifar10_png100.npz", "model": "lenet"},
    "cnn": {"data": "cifar10_png100.npz", "model": "cnn"},
    "adult8": ADULT | {"batch_size": 8},
    "adult32": ADULT | {"batch_size": 32},
    "adult128": ADULT | {"batch_size": 128, "trials": 3},
    "cohort": {"data": "cifar10_png100.npz", "model": "mlp", "cohort": 32, "trials": 3},
    "defences": ADULT | {"batch_size": 8, "trials": 2, "defence": DEFENCES},
}


def linear():
    x = torch.tensor([0.2, 0.7, -0.4], dtype=torch.float64)
    w = torch.tensor([[0.3, -0.2, 0.5]], dtype=torch.float64, requires_grad=True)
    b = torch.tensor([0.1], dtype=torch.float64, requires_grad=True)
    found = input_from_gradients(*torch.autograd.grad((w @ x + b - 1).square().sum(), [w, b]))
    print(f"linear: {found.tolist()}, largest error {(found - x).abs().max():.1g}")


def shown(metrics):
    return ", ".join(
        f"{name} {m['value']:.3f}"
        + ("" if m["low"] is None else f" ({m['low']:.3f} to {m['high']:.3f})")
        for name, m in metrics.items()
        if m["value"] is not None
    )


def measure(folder, name):
    options = CASES[name] | {"data": folder / CASES[name]["data"]}
    started = time.perf_counter()
    report = leakgauge.reconstruct(**options, quiet=True).to_dict()
    trials = options.get("trials", 10) * len(options.get("defence", ["none"]))
    each = (time.perf_counter() - started) * min(worker_count(None), trials) / trials
    finding = report["findings"]["reconstruction"]
    print(f"\n{name}: {each:.0f} s a trial on one core, for all attacks together")
    print(shown(finding["metrics"]))
    for row in finding["rows"]:
        print(
            f"  {row['name']}{' (headline)' * row['headline']}: {shown(row['metrics'])}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    arguments = parser.parse_args()
    linear()
    for case in arguments.cases or CASES:
        measure(arguments.folder, case)

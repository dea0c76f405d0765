"""Private training with the defaults: accuracy, the cost of a step, verify-dp and tradeoff.

python benchmarks/private_training.py DATA_FOLDER [accuracy] [step] [verify] [tradeoff]
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from datasets import shuffled, table
from opacus import PrivacyEngine
from torch import nn

import leakgauge
from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.dpsgd.trainer import dpsgd_trainer
from leakgauge.dp.entropy import Entropy
from leakgauge.models.torch.private_training import PerRecordLoss
from leakgauge.stats.units import Units


def adult(folder):
    frame = table(folder, "adult")
    return frame[:32_561], frame[32_561:]


def split(frame):
    frame, cut = shuffled(frame), len(frame) * 4 // 5
    return frame[:cut], frame[cut:]


def images(folder, name, tested):
    with np.load(Path(folder) / f"{name}.npz") as file:
        x, y = file["x"], file["y"]
    if name != "mnist":
        order = np.random.default_rng(0).permutation(len(y))
        x, y = x[order], y[order]
    return (x[:-tested], y[:-tested]), (x[-tested:], y[-tested:])


def timed(function, *arguments, **options):
    start = time.perf_counter()
    report = function(*arguments, quiet=True, **options).to_dict()
    return report["findings"], time.perf_counter() - start


def values(finding):
    return {name: round(figure["value"], 4) for name, figure in finding["metrics"].items()}


def accuracy(folder):
    heart = table(folder, "heart_disease_4sites", na_values="?").assign(num=lambda d: d.num > 0)
    for name, model, epsilon, label, sets in [
        ("Adult", "mlp", 1, "income", adult(folder)),
        ("Adult", "logistic", 1, "income", adult(folder)),
        ("Heart", "mlp", 3, "num", split(heart)),
        ("California", "mlp", 1, "median_house_value", split(table(folder, "california_housing"))),
        ("X-rays", "cnn", 3, None, images(folder, "pneumoniamnist_balanced", 633)),
        ("MNIST", "cnn", 3, None, images(folder, "mnist", 10_000)),
    ]:
        found, seconds = timed(leakgauge.train, model, *sets, label=label, epsilon=epsilon)
        print(name, model, f"ε={epsilon}", values(found["utility"]), f"{seconds:.0f} s", flush=True)


def step(_):
    """An MLP 108-256-2 at an expected batch of 256, with Adam on both sides."""
    x, y, steps = torch.randn(25_600, 108), torch.randint(2, (25_600,)), 100

    def network():
        return nn.Sequential(nn.Linear(108, 256), nn.ReLU(), nn.Linear(256, 2))

    losses = PerRecordLoss(network(), nn.CrossEntropyLoss(reduction="none"))
    schedule = DpSgdSchedule(
        entry=GaussianEvent(noise=1, rate=0.01, steps=steps), learning_rate=1e-3
    )
    with dpsgd_trainer(losses, [x, y], Units.of(None, len(y)), schedule, Entropy()) as trainer:
        start = time.perf_counter()
        for _ in range(steps):
            trainer.step()
        ours = (time.perf_counter() - start) / steps

    warnings.simplefilter("ignore")
    model = network()
    model, optimiser, loader = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.Adam(model.parameters()),
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 256),
        noise_multiplier=1,
        max_grad_norm=1,
    )
    # Its loader's time is not counted, although our sampling is.
    batches, start = list(loader), time.perf_counter()
    for inputs, labels in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    theirs = (time.perf_counter() - start) / len(batches)
    print(f"a step: {ours * 1e3:.1f} ms, Opacus {theirs * 1e3:.1f} ms, {theirs / ours:.1f} times")


def verify(folder):
    found, seconds = timed(leakgauge.verify_dp, "mlp", adult(folder)[0], label="income")
    print("verify-dp", found["dp_audit"]["status"], values(found["dp_audit"]), f"{seconds:.0f} s")


def tradeoff(folder):
    frame = shuffled(table(folder, "adult"))
    sets = frame[:10_000], frame[10_000:20_000]
    found, seconds = timed(leakgauge.tradeoff, "forest", *sets, label="income")
    for row in found["tradeoff"]["rows"]:
        print(row["name"], values(row), row["note"])
    print(found["tradeoff"]["status"], f"{seconds:.0f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, step, verify, tradeoff)}
    for wanted in sys.argv[2:] or parts:
        parts[wanted](sys.argv[1])

"""Private training with the defaults: accuracy, calibration, a step's cost, verify-dp, tradeoff.

python benchmarks/private_training.py DATA_FOLDER [PART ...]

The parts are accuracy, calibration, step, verify and tradeoff.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from datasets import shuffled, table
from opacus import PrivacyEngine
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score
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


def readmissions(folder):
    """Readmission within 30 days, with a fifth of the patients held out."""
    frame = table(folder, "diabetes130", keep_default_na=False, low_memory=False)
    frame = frame.drop(columns="encounter_id").assign(readmitted=frame.readmitted == "<30")
    patients = frame.patient_nbr.unique()
    held = frame.patient_nbr.isin(np.random.default_rng(0).permutation(patients)[::5])
    return frame[~held], frame[held]


def calibration(folder, runs=5):
    """The mean risk and the Brier score of logistic regression, with calibration and before it."""
    patients = {"person": "patient_nbr", "text": ["diag_1", "diag_2", "diag_3"]}
    ten_sites = partial(leakgauge.federate, clients=10, baselines=False)
    for name, fit, (train, test), label, epsilon, options in [
        ("diabetes130", leakgauge.train, readmissions(folder), "readmitted", 3, patients),
        ("Adult", leakgauge.train, adult(folder), "income", 1, {}),
        ("diabetes130, 10 sites", ten_sites, readmissions(folder), "readmitted", 3, patients),
    ]:
        figures = []
        for _ in range(runs):
            model = fit(
                "logistic", train, test, label=label, epsilon=epsilon, quiet=True, **options
            ).model
            y, risk = test[label] == model.classes_[1], model.predict_proba(test)[:, 1]
            fitted = model.metadata.calibration.fitted
            before = expit((logit(risk) - np.diff(fitted.offsets)) / fitted.scale)
            figures.append(
                [(p.mean(), brier_score_loss(y, p), roc_auc_score(y, p)) for p in (risk, before)]
            )
        print(f"{name}, ε={epsilon}: rate {y.mean():.4f}, a constant's Brier {y.var(ddof=0):.4f}")
        for when, each in zip(("calibrated", "before"), np.swapaxes(figures, 0, 1), strict=True):
            mean, brier, auc = each.mean(axis=0)
            spread = f"{each[:, 0].min():.4f} to {each[:, 0].max():.4f}"
            print(f"  {when}: mean risk {mean:.4f} ({spread}), Brier {brier:.4f}, AUC {auc:.4f}")


def step(_):
    """An MLP 108-256-2 at an expected batch of 256, with Adam on both sides."""
    x, y, steps = torch.randn(25_600, 108), torch.randint(2, (25_600,)), 100

    def network():
        return nn.Sequential(nn.Linear(108, 256), nn.ReLU(), nn.Linear(256, 2))

    # A function, as in `train`: a loss that is a module would count as a layer of unknown kind.
    losses = PerRecordLoss(network(), partial(nn.functional.cross_entropy, reduction="none"))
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
    parts = {part.__name__: part for part in (accuracy, calibration, step, verify, tradeoff)}
    for wanted in sys.argv[2:] or parts:
        parts[wanted](sys.argv[1])

"""The built-in MLP on Adult: the audit's strength, and what a reference costs.

python benchmarks/networks.py DATA_FOLDER
"""

import argparse
import timeit

import numpy as np
import torch
from datasets import halves, on_raw_frame, table
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import leakgauge
from leakgauge.data.records import Records
from leakgauge.models.presets import preset
from leakgauge.models.references.jobs import ReferenceJob
from leakgauge.models.references.runners import LocalRunner
from leakgauge.models.references.trainer import ReferenceTrainer
from leakgauge.models.torch.training import NetworkRecipe
from leakgauge.runtime.parallel import one_thread, worker_count
from leakgauge.runtime.progress import silent

STACK, REFERENCES = 4, 16


def loader_loop(x, y):
    """The same network and training, as most people would write it."""
    encoded = on_raw_frame("passthrough", scale=True).fit_transform(x)
    inputs, labels = torch.tensor(encoded, dtype=torch.float32), torch.tensor(y)
    network = nn.Sequential(nn.Linear(inputs.shape[1], 256), nn.ReLU(), nn.Linear(256, 2))
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3)
    loader = DataLoader(TensorDataset(inputs, labels), batch_size=256, shuffle=True)
    for _ in range(50):
        for batch, answers in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(batch), answers).backward()
            optimiser.step()


def seconds(function, *arguments):
    """The median of three runs."""
    return np.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    train, holdout = halves(table(args.folder, "adult"), "income", 10_000)

    y = (train[1] == ">50K").to_numpy(np.int64)
    records = Records(x=train[0], y=y, classes=np.arange(2))
    recipe = NetworkRecipe(name="mlp", design=preset("mlp"), device="cpu")
    recipe.fit(records.take(np.arange(100)), 0)  # torch loads much on its first step
    with one_thread():
        loop = seconds(loader_loop, train[0], y)
        stacked = seconds(recipe.fit_together, [records] * STACK, range(STACK)) / STACK
    print(f"One core, a model: loop {loop:.2f} s, stacked {stacked:.2f} s, {loop / stacked:.1f}×")

    # As an audit does it: reading each model's outputs counts too.
    trainer = ReferenceTrainer(
        recipe=recipe,
        runner=LocalRunner(worker_count(None)),
        cache=None,
        weights=False,
        progress=silent,
    )
    rows = np.arange(len(y))
    jobs = [ReferenceJob(index, rows, index) for index in range(REFERENCES)]
    loop = seconds(loader_loop, train[0], y)
    stacked = seconds(trainer.train, records, jobs, rows, "") / REFERENCES
    print(f"All cores, a model: loop {loop:.2f} s, stacked {stacked:.2f} s, {loop / stacked:.1f}×")

    rates = []
    for seed in range(args.seeds):
        report = leakgauge.audit(
            "mlp", train, holdout, references=REFERENCES, seed=seed, quiet=True
        )
        metrics = report.to_dict()["findings"]["membership"]["metrics"]
        rates.append(metrics["tpr_at_fpr_0.01"]["value"])
        print(f"Seed {seed}: {rates[-1]:.1%} at 1% FPR, mean so far {np.mean(rates):.1%}")


if __name__ == "__main__":
    main()

"""`leakgauge train`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def train(
    train: common.Training,
    *,
    holdout: common.Holdout = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: Annotated[
        str,
        option("Model", "logistic, forest, boosting, mlp, cnn, lenet, or file.py:name.", "MODEL"),
    ],
    param: common.Param = None,
    weights: Annotated[
        Path | None, option("Model", "Public weights to start from.", "FILE.safetensors")
    ] = None,
    trust_pickle: common.TrustPickle = False,
    epsilon: Annotated[
        float | None, option("Privacy", "The budget. Without it, training is not private.", "ε")
    ] = None,
    delta: common.Delta = 1e-5,
    noise: Annotated[
        float | None, option("Privacy", "Fix the noise, and stop when the budget is spent.", "σ")
    ] = None,
    clip: common.Clip = None,
    public: common.Public = None,
    resume: Annotated[
        bool, option("Privacy", "Go on from the checkpoint in --out.", None, "--resume")
    ] = False,
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the model and the report.", "DIR")
    ] = Path("leakgauge-model"),
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    device: common.Device = "cpu",
    quiet: common.Quiet = False,
) -> None:
    """Train a model, with differential privacy or without.

    `leakgauge train train.csv --holdout test.csv --label y --model mlp --epsilon 1 --out model/`
    """
    run(leakgauge.train, locals())

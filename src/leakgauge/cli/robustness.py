"""`leakgauge robustness`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def robustness(
    train: common.Training,
    *,
    holdout: common.Holdout = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: Annotated[
        str,
        option(
            "Model",
            "logistic, mlp, cnn or lenet to train; a network that was saved; or file.py:name.",
            "MODEL",
        ),
    ],
    param: common.Param = None,
    weights: Annotated[
        Path | None, option("Model", "The weights of your own network.", "FILE.safetensors")
    ] = None,
    trust_pickle: common.TrustPickle = False,
    radius: Annotated[
        float, option("Attack", "How far each value may move (L∞), from 0 to 1.", "R")
    ] = 0.03,
    defence: Annotated[
        list[str] | None,
        option(
            "Attack",
            "none, adversarial-training, noise, augmentation, smoothing, bit-depth, jpeg or "
            "distillation, perhaps with a setting: jpeg:quality=75. Repeatable.",
            "DEFENCE",
        ),
    ] = None,
    records: Annotated[int, option("Attack", "The most holdout records to attack.", "N")] = 500,
    iterations: Annotated[int, option("Attack", "The steps of each iterative attack.", "N")] = 40,
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the report and the model.", "DIR")
    ] = Path("leakgauge-robustness"),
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
    """Attack a network with crafted inputs, and harden it.

    `leakgauge robustness train.npz --model cnn --radius 0.2 --defence adversarial-training`
    """
    run(leakgauge.robustness, locals())

"""`leakgauge verify-dp`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def verify_dp(
    train: common.Training,
    *,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: Annotated[str, option("Model", "logistic, mlp, cnn, lenet, or file.py:name.", "MODEL")],
    param: common.Param = None,
    epsilon: Annotated[float, option("Privacy", "The claim to test.", "ε")] = 4.0,
    delta: common.Delta = 1e-5,
    clip: common.Clip = None,
    public: common.Public = None,
    canaries: Annotated[
        int | None, option("Attack", "More give a tighter bound. Usually 50,000.", "N")
    ] = None,
    policy: common.Policy = None,
    out: common.Out = Path("leakgauge-report"),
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
    """Test private training against its own ε, with planted canaries.

    `leakgauge verify-dp train.csv --label y --model mlp --epsilon 4`
    """
    run(leakgauge.verify_dp, locals())

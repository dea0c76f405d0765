"""`leakgauge gradients infer`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import gradient_options as shared
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def infer(
    data: shared.Data,
    *,
    label: common.Label = None,
    secret: Annotated[str | None, option("Secret", "The column to infer.", "COLUMN")] = None,
    target: Annotated[
        str,
        option(
            "Secret",
            "attribute (of one record), property (of a whole batch), distribution (in a client's "
            "data) or membership.",
            "TARGET",
        ),
    ] = "attribute",
    value: Annotated[
        str | None, option("Secret", "Ask about this value against all others.", "TEXT")
    ] = None,
    threshold: Annotated[
        float | None,
        option("Secret", "Ask if the number, or a batch's mean or share, is above this.", "X"),
    ] = None,
    shadow: Annotated[
        Path | None,
        option("Data", "The attacker's own records. Without them it gets half of DATA.", "FILE"),
    ] = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    model: shared.Model = "mlp",
    param: common.Param = None,
    weights: shared.Weights = None,
    trust_pickle: common.TrustPickle = False,
    batch_size: shared.BatchSize = 16,
    local_steps: shared.LocalSteps = 1,
    learning_rate: shared.LearningRate = 0.1,
    cohort: shared.Cohort = None,
    observer: shared.Observer = "server",
    rounds: Annotated[int, option("Update", "How many of a victim's updates are seen.", "N")] = 1,
    defence: shared.Defence = None,
    trials: Annotated[
        int | None, option("Running", "Plays to score: 3,000, or fewer where they are slow.", "N")
    ] = None,
    plots: Annotated[
        bool,
        option("Report", "Try other batch sizes, widths and rounds.", None, "--plots/--no-plots"),
    ] = True,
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
    """Infer a secret from client updates, and compare defences.

    `leakgauge gradients infer data.csv --label y --secret sex --target property --defence sign`
    """
    run(leakgauge.infer, locals())

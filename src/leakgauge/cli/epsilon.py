"""`leakgauge epsilon`."""

from pathlib import Path
from typing import Annotated

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def epsilon(
    *,
    noise: Annotated[
        float | None, option("Privacy", "The noise, as a multiple of the clipping norm.", "σ")
    ] = None,
    epsilon: Annotated[
        float | None, option("Privacy", "In place of --noise: the ε to find the noise for.", "ε")
    ] = None,
    delta: common.Delta = 1e-5,
    batch_size: Annotated[int, option("Training", "The expected records in a step.", "N")],
    records: Annotated[int, option("Training", "The number of training records.", "N")],
    steps: Annotated[int | None, option("Training", "The number of steps.", "N")] = None,
    epochs: Annotated[
        float | None, option("Training", "In place of --steps: passes over the data.", "N")
    ] = None,
    rounds: Annotated[
        int | None, option("Training", "Repeat the steps or epochs this often.", "N")
    ] = None,
    per_person: Annotated[
        int | None, option("Report", "Also give the ε of a person with this many records.", "M")
    ] = None,
    prior: Annotated[
        float, option("Report", "The share of people checked who are in the data.", "SHARE")
    ] = 0.01,
    policy: common.Policy = None,
    out: Annotated[
        Path | None, option("Report", "The folder for report.html and report.json.", "DIR")
    ] = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Find the ε of a training run, or the noise that an ε needs.

    `leakgauge epsilon --noise 1.1 --batch-size 32 --records 3000 --steps 930`

    `leakgauge epsilon --epsilon 3 --batch-size 256 --records 60000 --epochs 20`
    """
    run(leakgauge.epsilon, locals())

"""`leakgauge federate`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import federation as shared
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.cli.output import run


def federate(
    train: Annotated[
        list[Path], typer.Argument(help="The records: one table or .npz, or one for each client.")
    ],
    *,
    holdout: common.Holdout = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: common.Task = None,
    site: Annotated[str | None, option("Clients", "Who holds each record.", "COLUMN")] = None,
    clients: Annotated[
        int | None, option("Clients", "Deal the records out to this many (10).", "N")
    ] = None,
    dirichlet: Annotated[
        float | None, option("Clients", "Deal them unevenly. Smaller is more uneven.", "α")
    ] = None,
    model: shared.Model,
    param: common.Param = None,
    algorithm: shared.Algorithm = "fedavg",
    rounds: shared.Rounds = 20,
    participation: shared.Participation = 1.0,
    dropout: Annotated[
        float, option("Rounds", "The share of clients lost in a round.", "SHARE")
    ] = 0.0,
    keep: shared.Keep = 1.0,
    resume: Annotated[
        bool, option("Rounds", "Go on from the checkpoint in --out.", None, "--resume")
    ] = False,
    protect: Annotated[
        str | None,
        option(
            "Protection",
            "masked, encrypted, dghv (for research) or none. The default is masked, unless "
            "--aggregate needs single updates.",
            "SCHEME",
        ),
    ] = None,
    min_survivors: shared.MinSurvivors = None,
    max_value: shared.MaxValue = None,
    keys: Annotated[
        Path | None, option("Protection", "From keygen. The default is a fresh key.", "DIR")
    ] = None,
    defence: shared.Defence = None,
    epsilon: shared.Epsilon = None,
    delta: common.Delta = 1e-5,
    unit: shared.Unit = "record",
    clip: shared.Clip = None,
    share_noise: shared.ShareNoise = False,
    colluders: shared.Colluders = None,
    weight_cap: shared.WeightCap = None,
    budget: shared.Budget = None,
    public: common.Public = None,
    attackers: Annotated[int | None, option("Poisoning", "How many clients are bad.", "N")] = None,
    attack: Annotated[
        str | None, option("Poisoning", "flip, backdoor, reverse, noise, replace or evade.", "NAME")
    ] = None,
    backdoor_class: Annotated[
        str | None,
        option("Poisoning", "The class that a backdoor calls for (the rarest).", "CLASS"),
    ] = None,
    aggregate: Annotated[
        str,
        option(
            "Poisoning",
            "mean or, with single updates in view, median, trimmed, krum, screen or validate.",
            "RULE",
        ),
    ] = "mean",
    tolerate: Annotated[
        float | None,
        option(
            "Poisoning", "The share of bad clients that trimmed and krum assume (0.25).", "SHARE"
        ),
    ] = None,
    baselines: Annotated[
        bool, option("Report", "Also train on pooled data, and at each client alone.")
    ] = True,
    policy: common.Policy = None,
    out: Annotated[
        Path, option("Report", "The folder for the model, checkpoint and report.", "DIR")
    ] = Path("leakgauge-federation"),
    full_report: common.FullReport = None,
    overwrite: common.Overwrite = False,
    encoding: common.Encoding = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    quiet: common.Quiet = False,
) -> None:
    """Simulate clients that train one model. By default the server sees no client's update.

    `leakgauge federate hospitals.csv --label y --site site --model logistic --epsilon 3`

    `leakgauge federate train.npz --model mlp --attackers 2 --attack reverse --aggregate median`
    """
    run(leakgauge.federate, locals() | {"budget": shared.parse_budgets(budget)})

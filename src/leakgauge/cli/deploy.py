"""`leakgauge deploy`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import leakgauge
from leakgauge.cli import federation as shared
from leakgauge.cli import options as common
from leakgauge.cli.options import option, parse_params
from leakgauge.errors import printable


def deploy(
    sites: Annotated[
        list[str], typer.Argument(help="Each site's file on its own machine: FILE or NAME=FILE.")
    ],
    *,
    holdout: Annotated[
        Path | None, option("Data", "Records on the server's machine to test on.", "FILE")
    ] = None,
    label: common.Label = None,
    drop: common.Drop = None,
    person: common.Person = None,
    task: Annotated[str | None, option("Data", "classification or regression.", "TASK")] = None,
    model: shared.Model,
    param: common.Param = None,
    algorithm: shared.Algorithm = "fedavg",
    rounds: shared.Rounds = 20,
    participation: shared.Participation = 1.0,
    keep: shared.Keep = 1.0,
    protect: shared.Protect = "masked",
    min_survivors: shared.MinSurvivors = None,
    max_value: shared.MaxValue = None,
    keys: Annotated[
        Path | None, option("Protection", "The public keys that sites made with keygen.", "DIR")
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
    address: Annotated[
        str, option("Deployment", "Where the sites reach the server.", "HOST:PORT")
    ] = "127.0.0.1:9092",
    share_accuracy: Annotated[
        bool,
        option("Deployment", "Sites tell the server their accuracy.", None, "--share-accuracy"),
    ] = False,
    text: common.Text = None,
    image_size: common.ImageSize = None,
    seed: common.Seed = 0,
    out: Annotated[Path, option("Deployment", "A new folder for it all.", "DIR")] = Path(
        "leakgauge-deployment"
    ),
) -> None:
    """Write the app, certificates, keys and start commands to run a federation on Flower.

    `leakgauge deploy north=/data/a.csv south=/data/b.csv west=/data/c.csv --label y --model mlp`
    """
    arguments: dict[str, Any] = dict(locals())
    arguments |= {"param": parse_params(param), "budget": shared.parse_budgets(budget)}
    readme = leakgauge.deploy(**arguments)
    typer.echo(
        f"Written to {printable(str(out))}.\n\n{readme.read_text(encoding='utf-8')}", nl=False
    )

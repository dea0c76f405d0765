"""`leakgauge check`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.output import run


def check(
    config: Annotated[Path, typer.Argument(help="The file that `leakgauge init` wrote.")] = Path(
        "leakgauge.toml"
    ),
    trust_pickle: common.TrustPickle = False,
    policy: common.Policy = None,
    out: common.Out = Path("leakgauge-report"),
    overwrite: common.Overwrite = False,
    seed: common.Seed = 0,
    jobs: common.Jobs = None,
    device: common.Device = "cpu",
    quiet: common.Quiet = False,
) -> None:
    """Run every check in leakgauge.toml, into one report with one verdict.

    `leakgauge check --out release-2/`
    """
    run(leakgauge.check, locals())

"""`leakgauge seal`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option
from leakgauge.core.errors import printable


def seal(
    model: Annotated[Path, typer.Argument(help="A .skops file, or what `train` saved.")],
    *,
    state: Annotated[Path, option("Seal", "Your service's state, which keeps the key.", "DIR")],
    holder: Annotated[str, option("Seal", "Who may open it: a name from `keys add`.", "NAME")],
    lease: Annotated[
        int, option("Seal", "How long the holder may serve without a renewal.", "SECONDS")
    ] = 900,
    require_report: Annotated[
        Path | None, option("Seal", "Seal only if it passed for this model file.", "report.json")
    ] = None,
    policy: Annotated[
        Path | None, option("Seal", "Your own limits for that report.", "FILE.toml")
    ] = None,
    out: Annotated[
        Path | None, option("Seal", "The default is MODEL with the suffix .sealed.", "FILE")
    ] = None,
    overwrite: common.Overwrite = False,
    trust_pickle: common.TrustPickle = False,
    trust_type: common.TrustType = None,
) -> None:
    """Encrypt a model for one holder, who can serve it while your service renews the lease.

    Revocation cannot take back a copy made by a dishonest holder.

    `leakgauge seal model.skops --state state/ --holder clinic-b`
    """
    path = printable(str(leakgauge.seal(**locals())))
    typer.echo(
        f"Sealed for {holder}: {path}\n"
        "With their key in LEAKGAUGE_KEY, and while your own service runs, they serve it with:\n"
        f"  leakgauge serve {path} --state DIR --owner URL\n"
        "Revoking the key stops an honest holder at the next renewal. It cannot take back a copy "
        "made by a dishonest one."
    )

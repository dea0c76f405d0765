"""`leakgauge keygen`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli.options import option
from leakgauge.errors import printable


def keygen(
    *,
    scheme: Annotated[
        str | None, option("Keys", "bfv (the default), or dghv for research.", "SCHEME")
    ] = None,
    site: Annotated[
        str | None, option("Keys", "Make this site's own signing keys instead.", "NAME")
    ] = None,
    out: Annotated[Path, option("Keys", "The folder for them.", "DIR")] = Path("leakgauge-keys"),
) -> None:
    """Make the encryption key that a federation's clients share, or one site's signing keys.

    `leakgauge keygen --out keys/`
    """
    secret, public = (printable(str(path)) for path in leakgauge.keygen(**locals()))
    if site is not None:
        typer.echo(
            f"Secret, for this site's folder and no one else: {secret}\n"
            f"Public, for whoever runs `leakgauge deploy --keys`: {public}"
        )
        return
    typer.echo(
        f"Secret, for every client and never the server: {secret}\n"
        f"For the server, which can only add with it: {public}\n"
        "The clients share one key, so one client that colludes with the server exposes every "
        "update."
    )
    if scheme == "dghv":
        typer.echo("Warning: DGHV is for research. Its keys give about 42 bits of security.")

"""`leakgauge serve`."""

from pathlib import Path
from typing import Annotated

import typer

import leakgauge
from leakgauge.cli import options as common
from leakgauge.cli.options import option


def serve(
    model: Annotated[
        Path, typer.Argument(help="A .skops file, what `train` saved, or a .sealed file.")
    ],
    *,
    state: Annotated[Path, option("Guards", "The folder with the keys and counters.", "DIR")],
    outputs: Annotated[
        str, option("Guards", "What callers get: full, round:N, top:K or labels.", "FILTER")
    ] = "full",
    rate: Annotated[
        str | None,
        option("Guards", "Records per key and second, minute, hour or day.", "N/PERIOD"),
    ] = None,
    budget: Annotated[int | None, option("Guards", "Records per key, for life.", "N")] = None,
    max_repeats: Annotated[
        int, option("Guards", "How often a key may ask about one record.", "N")
    ] = 100,
    require_report: Annotated[
        Path | None,
        option("Guards", "Start only if it passed for this model and filter.", "report.json"),
    ] = None,
    policy: Annotated[
        Path | None, option("Guards", "Your own limits for that report.", "FILE.toml")
    ] = None,
    host: Annotated[str, option("Network", "The address to listen on.", "ADDRESS")] = "127.0.0.1",
    port: Annotated[int, option("Network", "0 picks a free one.", "N")] = 8000,
    tls_cert: Annotated[Path | None, option("Network", "A PEM certificate.", "FILE")] = None,
    tls_key: Annotated[Path | None, option("Network", "Its private key.", "FILE")] = None,
    allow_http: Annotated[
        bool, option("Network", "Leave loopback without TLS, behind a proxy.", None, "--allow-http")
    ] = False,
    owner: Annotated[
        str | None,
        option("Model", "For a sealed file: its owner's service. Set LEAKGAUGE_KEY too.", "URL"),
    ] = None,
    trust_pickle: common.TrustPickle = False,
    trust_type: common.TrustType = None,
) -> None:
    """Answer predictions over HTTP, behind keys, an output filter, a rate and a budget.

    `leakgauge serve model.skops --state state/ --outputs round:1 --rate 60/minute --budget 10000`
    """
    leakgauge.serve(**locals())

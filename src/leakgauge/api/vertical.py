"""`leakgauge.vertical`."""

import glob
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from leakgauge.api.common import (
    Arguments,
    Limits,
    Location,
    Names,
    command,
    names,
    showing_progress,
)
from leakgauge.api.report import Report
from leakgauge.core.errors import InputError, require
from leakgauge.core.policy import Policy
from leakgauge.data.tables import ReadOptions
from leakgauge.federated.vertical.part import SUFFIX
from leakgauge.workflows.vertical.parties import Tables, named, pairs, read_parties
from leakgauge.workflows.vertical.remote import Remote
from leakgauge.workflows.vertical.run import run_vertical
from leakgauge.workflows.vertical.settings import Settings


def _part_files(arguments: Arguments) -> list[str]:
    try:
        sources = named(arguments["party"])
        addresses = pairs("--remote", arguments["remote"], "NAME=HOST:PORT")
        far = Remote.of(addresses, arguments["keys"], len(sources))
    except InputError:
        # The run raises it again, once the old report is out of the way.
        return []
    return [glob.escape(name) + SUFFIX for name in ([far.name] if far else sources)]


@command("vertical", writes=_part_files)
def vertical(
    party: Tables,
    *,
    id: str,
    label: str,
    drop: Names = (),
    model: str = "logistic",
    start: Mapping[str, Any] | Sequence[str] | None = None,
    param: Mapping[str, object] | None = None,
    protect: str | None = None,
    batch_guard: bool = True,
    epsilon: float | None = None,
    delta: float = 1e-5,
    remote: Mapping[str, str] | Sequence[str] | None = None,
    keys: Location | None = None,
    baselines: bool = True,
    policy: Limits = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    seed: int = 0,
    quiet: bool = False,
    out: Location | None = None,
    full_report: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Train one model on different columns about the same people. It is `report.model`.

    Args:
        party: A table for each party, as a list or by name. One of them has the label.
        id: The column that names a person in every table. Case and spacing are ignored.
        label: The column to predict, with 2 to 20 classes.
        model: "logistic", or "split" for a split network.
        start: By party, a network from `train` or `federate` to begin its half of a split one.
        param: epochs, batch_size and learning_rate and, for a split network, width and depth.
        protect: "encrypted", the default for "logistic", or "none".
        batch_guard: Under encryption, refuse a batch that a partner could solve for the labels,
            and blur the labels slightly.
        epsilon: Add noise to the labels, for a guarantee that covers all that partners receive.
        remote: By partner, the "host:port" where it runs `vertical_party`. `party` is then only
            your own table.
        keys: With `remote`: your folder from `keygen`, with every party's .member file in it.
        baselines: Also train alone, on pooled data and under the other protections.
        seed: Draws the split, the first weights and, in a simulation, the guard's blur. It never
            feeds keys, masks or the noise of `epsilon`.
        out: A folder for the report and for each party's part.
        full_report: A second folder, for the report with its figures from the true labels. With
            `epsilon`, the one in `out` leaves them out.

    The other arguments are those of `train`.

    Raises:
        InputError: The data or a setting is wrong or ambiguous, or a partner refuses.
    """
    require("vertical", "private_set_intersection", "tenseal", "torch")
    settings = Settings(
        model=model,
        protect=protect,
        param=param or {},
        batch_guard=batch_guard,
        epsilon=epsilon,
        delta=delta,
        seed=seed,
    )
    limits, sources, starts = (
        Policy.load(policy),
        named(party),
        pairs("--start", start, "NAME=MODEL"),
    )
    far = Remote.of(pairs("--remote", remote, "NAME=HOST:PORT"), keys, len(sources))
    if starts and model != "split":
        raise InputError("--start needs --model split.")
    if far is None and len(sources) < 2:
        raise InputError(
            "Give --party for each of two or more parties, or --remote for the others."
        )
    if far and model == "split" and protect is None and epsilon is None:
        raise InputError(
            "A split network shows your partners every training label. Add --epsilon, or accept "
            "that with --protect none."
        )
    options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=names(text))
    with showing_progress(quiet=quiet) as progress:
        sources = dict.fromkeys([far.name], *sources.values()) if far else sources
        parties = read_parties(
            sources, starts, id=id, label=label, drop=names(drop), options=options
        )
        report, saved, parts = run_vertical(
            parties,
            settings,
            limits,
            progress,
            remote=far,
            baselines=baselines,
            folder=None if out is None else Path(out),
        )
    return Report(report, product=parts, saved=saved)

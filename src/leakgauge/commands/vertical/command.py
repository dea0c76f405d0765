"""`leakgauge vertical`: vertical federated learning, and what each party learns of the others."""

from __future__ import annotations

import glob
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    DataOptions,
    FullReportOptions,
    LinkedTableOptions,
    ParamOptions,
    PrivacyOptions,
    SeedOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, option, positional, required, same_as
from leakgauge.errors import InputError, require

if TYPE_CHECKING:
    from leakgauge.commands.vertical.parties import PartySources
    from leakgauge.report.result import Report


class VerticalOptions(LinkedTableOptions, FullReportOptions, SeedOptions):
    """The options of `vertical`."""

    party: PartySources = positional(
        "A party's table, or NAME=FILE. Give one for each party.",
        doc="A table for each party, as a list or by name. One of them has the label.",
        kw_only=False,
        panel="Data",
        metavar="FILE",
        repeatable=True,
    )
    label: str = required(
        "The column to predict, with 2 to 20 classes. One party has it.", like=DataOptions
    )
    model: str = option(
        "logistic",
        "logistic, or split for a split network.",
        panel="Model",
        metavar="MODEL",
        choices=("logistic", "split"),
    )
    start: Mapping[str, Any] | Sequence[str] | None = option(
        None,
        "A party's trained network, to begin its half.",
        doc="By party, a network from `train` or `federate` to begin its half of a split one.",
        panel="Model",
        metavar="NAME=MODEL",
        in_folder="model.*",
    )
    param: Mapping[str, object] | None = same_as(
        ParamOptions, help="batch_size, epochs, learning_rate, width or depth."
    )
    protect: str | None = option(
        None, "encrypted (the default for logistic) or none.", panel="Protection", metavar="SCHEME"
    )
    batch_guard: bool = option(
        True,
        "Refuse a batch that a partner could solve for the labels, and blur them slightly.",
        panel="Protection",
    )
    epsilon: float | None = same_as(
        PrivacyOptions, help="Add noise to the labels, for a guarantee on all that partners get."
    )
    delta: float = same_as(PrivacyOptions)
    remote: Mapping[str, str] | Sequence[str] | None = option(
        None,
        "A partner that runs vertical-party.",
        doc='By partner, the "host:port" where it runs `vertical_party`. `party` is then only your '
        "own table.",
        panel="Network",
        metavar="NAME=HOST:PORT",
    )
    keys: Location | None = option(
        None,
        "Your folder from `keygen --site`, with every party's .member file.",
        panel="Network",
        metavar="DIR",
        file="input",
    )
    baselines: bool = option(
        True, "Also train alone, pooled and under the other protections.", panel="Report"
    )
    out: Location | None = same_as(
        FullReportOptions,
        help="The folder for the report and the parties' parts.",
        shell_default="leakgauge-vertical",
    )
    seed: int = same_as(
        SeedOptions, help="Draws the split and the first weights. Never keys, masks or DP noise."
    )

    def validate(self) -> None:
        super().validate()
        if self.start and self.model != "split":
            raise InputError("--start needs --model split.")
        if self.remote and self.model == "split" and self.protect is None and self.epsilon is None:
            raise InputError(
                "A split network shows your partners every training label. Add --epsilon, or "
                "accept that with --protect none."
            )


def _part_files(options: VerticalOptions) -> list[str]:
    from leakgauge.commands.vertical.parties import local_and_remote
    from leakgauge.federated.vertical.part import PART_SUFFIX

    try:
        sources, remote = local_and_remote(options.party, options.remote, options.keys)
    except InputError:
        # The run raises it again, once the old report is out of the way.
        return []
    return [glob.escape(name) + PART_SUFFIX for name in ([remote.name] if remote else sources)]


@command(
    "vertical",
    VerticalOptions,
    panel="Train across organisations",
    summary="Train on different columns about the same people, and measure what each party learns.",
    examples=[
        "leakgauge vertical --party airline.csv --party railway.csv --id traveller --label flew"
    ],
    writes=_part_files,
)
def vertical(options: VerticalOptions, run: RunContext) -> Report:
    """Train one model on different columns about the same people. It is `report.model`.

    Raises:
        InputError: The data or a setting is wrong or ambiguous, or a partner refuses.
    """
    require("vertical", "private_set_intersection", "tenseal", "torch")
    from leakgauge.commands.vertical.parties import local_and_remote, parse_pairs, read_parties
    from leakgauge.commands.vertical.run import run_vertical
    from leakgauge.commands.vertical.training import TrainingPlan
    from leakgauge.report.result import Report

    plan = TrainingPlan(
        model=options.model,
        protect=options.protect,
        param=options.param or {},
        batch_guard=options.batch_guard,
        epsilon=options.epsilon,
        delta=options.delta,
        seed=options.seed,
    )
    policy, starts = run.policy, parse_pairs("--start", options.start, "NAME=MODEL")
    sources, remote = local_and_remote(options.party, options.remote, options.keys)
    if remote is None and len(sources) < 2:
        raise InputError(
            "Give --party for each of two or more parties, or --remote for the others."
        )
    progress = run.progress
    parties = read_parties(
        dict.fromkeys([remote.name], *sources.values()) if remote else sources,
        starts,
        id=options.id,
        label=options.label,
        drop=tuple(options.drop),
        options=run.read_options(),
    )
    report, saved, parts = run_vertical(
        parties,
        plan,
        policy,
        progress,
        remote=remote,
        baselines=options.baselines,
        folder=options.out_folder,
    )
    return Report(report, product=parts, saved=saved)

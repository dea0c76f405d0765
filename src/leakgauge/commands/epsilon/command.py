"""`leakgauge epsilon`: the ε of a planned run of DP-SGD, or the noise that it needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import PriorOptions, PrivacyOptions, ReportOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, option, required, same_as

if TYPE_CHECKING:
    from leakgauge.report.result import Report

_MAX_RECORDS = 10**12


class EpsilonOptions(ReportOptions):
    """The options of `epsilon`."""

    noise: float | None = option(
        None,
        "The noise, as a multiple of the clipping norm.",
        panel="Privacy",
        metavar="σ",
        recorded=True,
    )
    epsilon: float | None = same_as(
        PrivacyOptions,
        help="In place of --noise: the record-level ε to find the noise for.",
        recorded=True,
    )
    batch_size: int = required(
        "The expected records in a step.", panel="Training", metavar="N", recorded=True
    )
    records: int = required(
        "The number of training records.",
        panel="Training",
        metavar="N",
        within=(1, _MAX_RECORDS),
        recorded=True,
    )
    steps: int | None = option(
        None, "The number of steps.", panel="Training", metavar="N", within=(1, None), recorded=True
    )
    epochs: float | None = option(
        None,
        "In place of --steps: passes over the data.",
        panel="Training",
        metavar="N",
        recorded=True,
    )
    rounds: int | None = option(
        None,
        "Repeat the steps or epochs this often, as in federated training.",
        panel="Training",
        metavar="N",
        within=(1, None),
        recorded=True,
    )
    delta: float = same_as(PrivacyOptions, recorded=True)
    per_person: int | None = option(
        None,
        "Also give the ε of a person with this many records.",
        panel="Report",
        metavar="M",
        recorded=True,
    )
    prior: float = same_as(PriorOptions, panel="Report", recorded=True)
    out: Location | None = same_as(ReportOptions, shell_default=None)


@command(
    "epsilon",
    EpsilonOptions,
    panel="Reduce it",
    examples=[
        "leakgauge epsilon --noise 1.1 --batch-size 32 --records 3000 --steps 930",
        "leakgauge epsilon --epsilon 3 --batch-size 256 --records 60000 --epochs 20",
    ],
)
def epsilon(options: EpsilonOptions, run: RunContext) -> Report:
    """Find the ε of a training run, or the noise that an ε needs.

    The run is DP-SGD with Poisson sampling.

    Raises:
        InputError: A setting is missing, not finite or not positive.
    """
    from leakgauge.commands.epsilon.run import run_epsilon
    from leakgauge.report.result import Report

    return Report(run_epsilon(options, run.policy))

"""`leakgauge gradients reconstruct`: gradient inversion, to rebuild records from an update."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.gradients.options import UpdateOptions
from leakgauge.commands.groups import RecordsOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import option, same_as
from leakgauge.errors import require

if TYPE_CHECKING:
    from leakgauge.report.result import Report


class ReconstructOptions(UpdateOptions):
    """The options of `gradients reconstruct`."""

    trials: int = option(
        10,
        "Rounds to attack, each with new records.",
        panel="Attack",
        metavar="N",
        within=(1, 10_000),
        recorded=True,
    )
    iterations: int | None = option(
        None,
        "Length of a search: 600 for images, 300 for tables.",
        panel="Attack",
        metavar="N",
        within=(1, 1_000_000),
    )
    restarts: int | None = option(
        None,
        "Starts of a search: 1 for images, 3 for tables.",
        panel="Attack",
        metavar="N",
        within=(1, 100),
    )
    known_labels: bool | None = option(
        None, "Give the attacker the labels. By default only for tables.", panel="Attack"
    )
    batch_statistics: bool = option(
        True,
        "Give the attacker BatchNorm's statistics, as federate does.",
        panel="Attack",
        recorded=True,
    )
    include_records: bool = same_as(
        RecordsOptions, help="Show the best, median and worst record beside its reconstruction."
    )


@command(
    "gradients reconstruct",
    ReconstructOptions,
    panel="Measure leakage",
    summary="Rebuild a client's records from the update that it sends (gradient inversion).",
    examples=[
        "leakgauge gradients reconstruct adult.csv.gz --label income --model mlp --batch-size 8"
    ],
    section="gradients.reconstruct",
)
def reconstruct(options: ReconstructOptions, run: RunContext) -> Report:
    """Measure how much of a client's records can be rebuilt from the update that it sends.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    require("torch", "torch", "opacus", "safetensors")
    from leakgauge.commands.gradients.reconstruct.run import run_reconstruction
    from leakgauge.report.result import Report

    return Report(run_reconstruction(options, run))

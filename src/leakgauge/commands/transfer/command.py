"""`leakgauge transfer`: federated transfer learning through a few common people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    HOLDOUT,
    DataOptions,
    FullReportOptions,
    LinkedTableOptions,
    PrivacyOptions,
    SeedOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Marks, option, positional, required, same_as
from leakgauge.commands.outputs import report_with_model
from leakgauge.errors import require

if TYPE_CHECKING:
    from leakgauge.federated.vertical.tables import Tabular
    from leakgauge.report.result import Report

_TABLE: Marks = {"panel": "Data", "metavar": "FILE", "file": "data"}


class TransferOptions(LinkedTableOptions, FullReportOptions, SeedOptions):
    """The options of `transfer`."""

    from_: Tabular = positional(
        "The source's table: ids, its columns and the label.", kw_only=False, like=_TABLE
    )
    to: Tabular = positional(
        "The target's table, with few labels or none.", kw_only=False, like=_TABLE
    )
    label: str = required("The column to predict, with two classes.", like=DataOptions)
    holdout: Tabular | None = option(
        None, "Labelled people to test on. Without them, each seed holds out a fifth.", **HOLDOUT
    )
    directions: int | None = option(
        None,
        "Fewer give less away. The default is one for each 10 common people.",
        doc="The number of the target's directions that it gets sums for. Fewer give less away. "
        "The default is one for each 10 common people, and at most 128.",
        panel="Privacy",
        metavar="N",
        within=(1, None),
    )
    epsilon: float | None = same_as(
        PrivacyOptions, help="Flip the source's labels at random, for a guarantee on each."
    )
    out: Location | None = same_as(
        FullReportOptions,
        help="The folder for the target's model and the report.",
        shell_default="leakgauge-transfer",
    )
    seed: int = same_as(
        SeedOptions, help="Draws the folds and the runs' seeds. Never keys, masks or flips."
    )


def _model_file(_: TransferOptions) -> list[str]:
    from leakgauge.models.files import ESTIMATOR_FILE

    return [ESTIMATOR_FILE]


@command(
    "transfer",
    TransferOptions,
    panel="Train across organisations",
    summary="Teach a party that lacks labels, through a few common people.",
    examples=[
        "leakgauge transfer --from mobility.csv --to app.csv --id traveller --label flew --out t/"
    ],
    writes=_model_file,
)
def transfer(options: TransferOptions, run: RunContext) -> Report:
    """Teach a party with few labels or none, through the people whom a labelled one knows too.

    `report.model` is a scikit-learn pipeline that needs only the target's columns.

    Raises:
        InputError: The data or a setting is wrong, or too few people are common.
    """
    from leakgauge.commands.transfer.run import run_transfer
    from leakgauge.commands.transfer.tables import read_tables
    from leakgauge.dp.guarantee import check_epsilon
    from leakgauge.runtime.parallel import limit_threads

    epsilon = None if options.epsilon is None else check_epsilon(options.epsilon)
    require("vertical", "private_set_intersection", "tenseal")
    given = {"source": options.from_, "target": options.to}
    given |= {} if options.holdout is None else {"holdout": options.holdout}
    policy, progress = run.policy, run.progress
    # The fits are small, and more threads only make them slower.
    with limit_threads(1):
        tables = read_tables(
            given,
            id=options.id,
            label=options.label,
            drop=tuple(options.drop),
            options=run.read_options(private=epsilon is not None),
        )
        report, saved, model = run_transfer(
            tables,
            policy,
            progress,
            directions=options.directions,
            epsilon=epsilon,
            seed=options.seed,
            folder=options.out_folder,
        )
    return report_with_model(report, model, options.out, saved)

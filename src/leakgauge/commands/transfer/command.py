"""`leakgauge.transfer`."""

from pathlib import Path

from leakgauge.commands.common import command, names, showing_progress, with_model
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.transfer.run import run_transfer
from leakgauge.commands.transfer.tables import read_tables
from leakgauge.data.tables import ReadOptions
from leakgauge.dp.guarantee import check_epsilon
from leakgauge.errors import require
from leakgauge.federated.vertical.tables import Tabular
from leakgauge.models.files import ESTIMATOR_FILE
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation
from leakgauge.runtime.parallel import limit_threads


@command("transfer", writes=lambda _: [ESTIMATOR_FILE])
def transfer(
    from_: Tabular,
    to: Tabular,
    *,
    id: str,
    label: str,
    holdout: Tabular | None = None,
    drop: Names = (),
    directions: int | None = None,
    epsilon: float | None = None,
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
    """Teach a party with few labels or none, through the people whom a labelled one knows too.

    `report.model` is a scikit-learn pipeline that needs only the target's columns.

    Args:
        from_: The source's table, as a file or a data frame: ids, its columns and the label.
        to: The target's: ids and its own columns. The label may be absent or mostly empty.
        id: The column that says who a row is about.
        label: The column to predict, with two classes.
        holdout: Labelled people to test on, with the target's columns or from its table. Without
            them, each seed holds out another fifth of the people whose label is known.
        directions: The number of the target's directions that it gets sums for. Fewer give less
            away. The default is one for each 10 common people, and at most 128.
        epsilon: Flip the source's labels at random, for differential privacy of each label.
        seed: Draws the folds and the five runs' seeds. It never feeds keys, masks or flips.
        out: A folder for the target's model and the report.
        full_report: A second folder, for the report with its figures from the true labels. With
            `epsilon`, the one in `out` leaves them out.

    The other arguments are those of `audit`.

    Raises:
        InputError: The data or a setting is wrong, or too few people are common.
    """
    validation.running(seed)
    limits = Policy.load(policy)
    directions = None if directions is None else validation.whole("--directions", directions, 1)
    epsilon = None if epsilon is None else check_epsilon(epsilon)
    require("vertical", "private_set_intersection", "tenseal")
    given = {"source": from_, "target": to} | ({} if holdout is None else {"holdout": holdout})
    options = ReadOptions(
        encoding=encoding,
        decimal=decimal,
        sheet=sheet,
        text=names(text),
        private=epsilon is not None,
    )
    # The fits are small, and more threads only make them slower.
    with showing_progress(quiet=quiet) as progress, limit_threads(1):
        tables = read_tables(given, id=id, label=label, drop=names(drop), options=options)
        report, saved, product = run_transfer(
            tables,
            limits,
            progress,
            directions=directions,
            epsilon=epsilon,
            seed=seed,
            folder=None if out is None else Path(out),
        )
    return with_model(report, product, out, saved)

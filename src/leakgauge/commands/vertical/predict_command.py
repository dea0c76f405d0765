"""`leakgauge vertical-predict`: predict with the parts of a vertical model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Options, option, positional, required, same_as
from leakgauge.commands.vertical.command import VerticalOptions
from leakgauge.errors import InputError, printable, require
from leakgauge.runtime.progress import ProgressStep

if TYPE_CHECKING:
    from pandas import DataFrame

    from leakgauge.commands.vertical.parties import PartySources


class PredictOptions(Options):
    """The options of `vertical-predict`."""

    party: PartySources = positional(
        kw_only=False,
        like=VerticalOptions,
        doc="A table for each party. They are told apart by name, or else by their columns.",
    )
    id: str = required(like=VerticalOptions)
    model: Any = required(
        "The folder that vertical wrote.",
        doc="The folder that `vertical` wrote, the label holder's part, or `report.model`.",
        panel="Model",
        metavar="DIR",
        file="input",
    )
    remote: Mapping[str, str] | Sequence[str] | None = same_as(VerticalOptions)
    keys: Location | None = same_as(VerticalOptions)
    out: Location | None = option(
        None,
        "The file for the predictions.",
        panel="Report",
        metavar="FILE.csv",
        file="output",
        shell_default="predictions.csv",
    )
    overwrite: bool = same_as(VerticalOptions)
    encoding: str | None = same_as(VerticalOptions)
    decimal: str | None = same_as(VerticalOptions)
    sheet: str | None = same_as(VerticalOptions)
    quiet: bool = same_as(VerticalOptions)


def _counts(options: PredictOptions, table: DataFrame) -> str:
    lacking = int(table["prediction"].isna().sum())
    lines = [f"Predicted {len(table) - lacking:,} of {len(table):,} rows."]
    if lacking:
        lines.append(f"The other {lacking:,} are left blank: not every party has those people.")
    return "\n".join([*lines, f"Predictions: {printable(str(options.out))}"])


@command(
    "vertical-predict",
    PredictOptions,
    panel="Train across organisations",
    summary="Predict with the parts that `vertical` trained, for each row of the label holder's "
    "table.",
    examples=[
        "leakgauge vertical-predict --model v/ --party airline.csv --party railway.csv "
        "--id traveller"
    ],
    show=_counts,
)
def vertical_predict(options: PredictOptions, run: RunContext) -> DataFrame:
    """Predict with the parts that `vertical` trained, for each row of the label holder's table.

    The result is in that table's order: the id, `prediction`, a probability for each class, and
    `status`. Someone whom a partner lacks keeps their row, with no prediction.

    Raises:
        InputError: A table or a part is wrong, no id is shared, or a partner refuses.
    """
    require("vertical", "private_set_intersection")
    import pyarrow as pa

    from leakgauge.commands.shared.table_output import claim_table
    from leakgauge.commands.vertical.joint_model import JointModel
    from leakgauge.commands.vertical.parties import local_and_remote
    from leakgauge.data.tables.writing import to_csv
    from leakgauge.report.output_folder import stamp
    from leakgauge.runtime.files import write_files

    model = options.model
    if not isinstance(model, JointModel | str | os.PathLike):
        raise InputError("--model must be what `vertical` saved, or its `report.model`.")
    joint = model if isinstance(model, JointModel) else JointModel.read(Path(model))
    sources, remote = local_and_remote(options.party, options.remote, options.keys)
    file = None if options.out is None else Path(options.out)
    with claim_table(file, run.name, inputs=options.input_files(), overwrite=options.overwrite):
        run.progress(ProgressStep("Finding the people in common, and predicting"))
        table = joint.table(sources, options.id, run.read_options(), remote)
        if file:
            texts = {str(n): pa.array(c.astype("string"), pa.string()) for n, c in table.items()}
            write_files(file.parent, {file.name: to_csv(texts)})
            stamp(file, run.name)
    return table

"""The options and the body of `predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    MODEL,
    TRAIN,
    DataOptions,
    DeviceOptions,
    NetworkOptions,
    OutputOptions,
    SeedOptions,
    TableOptions,
    TrustOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Names, option, positional, same_as, unique_names
from leakgauge.errors import InputError, printable, quote

if TYPE_CHECKING:
    from pandas import DataFrame


class ScoringOptions(TableOptions, NetworkOptions, TrustOptions):
    """The options of `predict`."""

    model: Any = positional(
        "A model's file or folder, or file.py:name.",
        doc="A fitted model, in any form that `audit` takes.",
        kw_only=False,
        like=MODEL,
    )
    data: Any = positional(
        "The records to score: a table, or an .npz with an array x.",
        doc="The records to score: a table's file, an .npz with an array x, a frame or an array.",
        kw_only=False,
        like=TRAIN,
    )
    id: Names = option(
        (), "A column to copy beside the predictions.", panel="Data", metavar="COLUMN"
    )
    drop: Names = same_as(DataOptions)
    task: str | None = same_as(
        DataOptions, help="classification or regression, if the model does not say."
    )
    classes: Names = option(
        (),
        "A class's name, once for each output, if the model only numbers them.",
        panel="Model",
        metavar="NAME",
    )
    out: Location | None = option(
        None,
        "The file for the predictions.",
        panel="Report",
        metavar="FILE.csv",
        file="output",
        shell_default="predictions.csv",
    )
    overwrite: bool = same_as(
        OutputOptions,
        help="Replace a file from elsewhere.",
        doc="Also replace a file that `predict` did not write, or that has changed since.",
    )
    device: str = same_as(DeviceOptions)
    quiet: bool = same_as(SeedOptions)


def _count(options: ScoringOptions, table: DataFrame) -> str:
    lines = [f"Rows scored: {len(table):,}"]
    for column, count in table.attrs["unseen"].items():
        lines.append(f"Rows whose {quote(column)} is new to the model: {count:,}")
    return "\n".join([*lines, f"Predictions: {printable(str(options.out))}"])


@command(
    "predict",
    ScoringOptions,
    panel="Give access to a model",
    summary="Score a table with a model.",
    examples=["leakgauge predict new.csv --model model/ --id patient --out predictions.csv"],
    show=_count,
)
def predict(options: ScoringOptions, run: RunContext) -> DataFrame:
    """Score records with a fitted model.

    The result has a row for each record, in their order: any `id`, `prediction`, and the
    probability of each class if the model has them. Its `attrs["unseen"]` counts, by column, the
    records with a category that the model does not know.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    import pyarrow as pa

    from leakgauge.commands.predict.scoring import score
    from leakgauge.commands.shared.table_output import claim_table
    from leakgauge.data.tables.writing import to_csv
    from leakgauge.data.unlabelled import read_unlabelled
    from leakgauge.models.loader import load_model
    from leakgauge.models.target import refuse_poisoned
    from leakgauge.report.output_folder import stamp
    from leakgauge.runtime.files import write_files

    file = None if options.out is None else Path(options.out)
    with claim_table(file, run.name, inputs=options.input_files(), overwrite=options.overwrite):
        target = load_model(options.model, run.model_options)
        refuse_poisoned(target.name, target.poisoned)
        if target.fitted is None:
            raise InputError(f"{target.name} is not trained. Give the folder that train wrote.")
        expected = target.expected.for_task(options.task)
        ids, drop = unique_names(options.id), unique_names(options.drop)
        new = read_unlabelled(options.data, expected, run.read_options(), ids, drop)
        with target.guard():
            scores = score(target, expected, new, unique_names(options.classes), run.progress)
        if taken := [name for name in new.ids if name in scores]:
            raise InputError(f"--id {quote(taken[0])} is also a column of the result. Rename it.")
        table = new.ids.assign(**scores)
        table.attrs["unseen"] = new.unseen
        if file:
            texts = {str(n): pa.array(c.astype("string"), pa.string()) for n, c in table.items()}
            write_files(file.parent, {file.name: to_csv(texts)})
            stamp(file, run.name)
    return table

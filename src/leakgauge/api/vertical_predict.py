"""`leakgauge.vertical_predict`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from leakgauge.api.common import Location, input_files, showing_progress
from leakgauge.core.errors import InputError, require
from leakgauge.core.files import write_files
from leakgauge.core.progress import Step
from leakgauge.data.tables import ReadOptions
from leakgauge.data.tables.writing import to_csv
from leakgauge.report.saving import claim_file, is_stamped, stamp
from leakgauge.workflows.vertical.joint import Joint
from leakgauge.workflows.vertical.parties import Tables, named, pairs
from leakgauge.workflows.vertical.remote import Remote

_COMMAND = "vertical-predict"


def vertical_predict(
    party: Tables,
    *,
    model: Any,
    id: str,
    remote: Mapping[str, str] | Sequence[str] | None = None,
    keys: Location | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Predict with the parts that `vertical` trained, for each row of the label holder's table.

    The result is in that table's order: the id, `prediction`, a probability for each class, and
    `status`. Someone whom a partner lacks keeps their row, with no prediction.

    Args:
        party: A table for each party. They are told apart by name, or else by their columns.
        model: The folder that `vertical` wrote, the label holder's part, or `report.model`.
        out: A .csv file to write as well.

    The other arguments are those of `vertical`.

    Raises:
        InputError: A table or a part is wrong, no id is shared, or a partner refuses.
    """
    inputs = input_files(locals())
    require("vertical", "private_set_intersection")
    if not isinstance(model, Joint | str | os.PathLike):
        raise InputError("--model must be what `vertical` saved, or its `report.model`.")
    joint, sources = model if isinstance(model, Joint) else Joint.read(Path(model)), named(party)
    far = Remote.of(pairs("--remote", remote, "NAME=HOST:PORT"), keys, len(sources))
    file = None if out is None else Path(out)
    if file and (file.suffix.lower() != ".csv" or file.is_dir()):
        raise InputError(f"--out must name a .csv file, unlike {file}.")
    options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet)
    with showing_progress(quiet=quiet) as progress, ExitStack() as held:
        if file:
            is_own = partial(is_stamped, command=_COMMAND)
            held.enter_context(
                claim_file(file, _COMMAND, is_own=is_own, inputs=inputs, overwrite=overwrite)
            )
        progress(Step("Finding the people in common, and predicting"))
        table = joint.table(sources, id, options, far)
        if file:
            texts = {str(n): pa.array(c.astype("string"), pa.string()) for n, c in table.items()}
            write_files(file.parent, {file.name: to_csv(texts)})
            stamp(file, _COMMAND)
    return table

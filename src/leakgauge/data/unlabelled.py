"""Read records without labels, in the form that a fitted model expects."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.features import (
    ColumnRoles,
    align_features,
    as_expected,
    column_of,
    feature_names,
)
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.plain import as_texts
from leakgauge.data.polars_frames import polars_schema
from leakgauge.data.records import Features, Records
from leakgauge.data.sources import as_features, is_image_folder, read_arrays
from leakgauge.data.tables import RawTable, ReadOptions, limits, read_table, to_frames
from leakgauge.data.tables.cells import Cells
from leakgauge.errors import InputError, quote


@dataclass(frozen=True)
class NewRecords:
    """Records to score, whose labels are all 0.

    Attributes:
        ids: The columns that identify them, as written, with the index of a frame that was given.
        unseen: By column, how many records have a category that the model does not know.
    """

    name: str
    records: Records
    ids: pd.DataFrame
    unseen: dict[str, int]


def read_unlabelled(
    source: Any, expected: InputSpec, options: ReadOptions, ids: Sequence[str], drop: Sequence[str]
) -> NewRecords:
    """Read a table's file, an .npz, a frame or an array. `ids` are no features unless expected."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name = path.name if path else "data"
    if path and is_image_folder(path):
        raise InputError(f"{name} is a folder. Give a table, or images as the array x of an .npz.")
    if path and path.suffix.lower() != ".npz":
        x, kept = _from_table(read_table(path, options), expected, options, ids, drop)
    elif path:
        x, *columns = read_arrays(path, ["x", *ids])
        if any(column.ndim != 1 for column in columns):
            raise InputError(f"{name}: --id must name an array with one value per record.")
        kept = pd.DataFrame(dict(zip(ids, columns, strict=True)), pd.RangeIndex(len(x)))
    else:
        x = as_features(source)
        if not x.ndim or not x.shape[0]:
            raise InputError("data must be a file, a frame or an array with at least one row.")
        index = x.index if isinstance(x, pd.DataFrame | pd.Series) else pd.RangeIndex(x.shape[0])
        kept = pd.DataFrame({each: column_of(x, each, name).array for each in ids}, index)
        roles = ColumnRoles(drop=(*drop, *(() if expected.names else ids)))
        (x,) = align_features([x], [name], roles, expected)
    limits.check(name, len(kept), limits.MAX_ROWS, "rows")
    records = Records(
        x=as_expected(x, name, expected, from_file=path is not None),
        y=np.zeros(len(kept), int),
        classes=None,
        polars_schema=polars_schema(source),
    )
    return NewRecords(name, records, kept, _count_unseen(records.x, expected, name))


def _count_unseen(x: Features, expected: InputSpec, name: str) -> dict[str, int]:
    """Count unseen categories. Refuse a known one in another spelling, which would pass for one."""
    unseen: dict[str, int] = {}
    for column, form in expected.forms.items() if isinstance(x, pd.DataFrame) else ():
        if form.kind != "category" or not form.known or column in expected.ignored:
            continue
        known = set(as_texts(pd.Series(form.known, dtype=object)))
        alike = {_folded(text): text for text in sorted(known) if text}
        texts = as_texts(x[column])
        new = texts[~texts.isin(known | {""})]
        for text in new.unique():
            if (usual := alike.get(_folded(text))) is not None:
                raise InputError(
                    f"{name}, column {quote(column)} has {quote(text)} where the model knows "
                    f"{quote(usual)}. Spell it so or, if it is another category, name it apart."
                )
        unseen |= {column: len(new)} if len(new) else {}
    return unseen


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".")


def _from_table(
    table: RawTable,
    expected: InputSpec,
    options: ReadOptions,
    ids: Sequence[str],
    drop: Sequence[str],
) -> tuple[Features, pd.DataFrame]:
    kept, dropped = ([table.columns[table.position(c)] for c in names] for names in (ids, drop))
    if expected.names is None:
        dropped += kept
        if expected.count != len({*table.columns} - {*dropped}):
            dropped += table.index_columns
    features = feature_names(table.columns, dropped, ColumnRoles(), expected)
    if expected.finds_texts:
        x = _as_written(table, features)
    else:
        (x,) = to_frames([table], features, forms=expected.forms, options=options)
    return x, _as_written(table, kept)


def _as_written(table: RawTable, names: Sequence[str]) -> pd.DataFrame:
    cells = {name: Cells.of(table, name) for name in names}
    return pd.DataFrame(
        {name: each.raw.to_numpy(zero_copy_only=False)[each.codes] for name, each in cells.items()},
        pd.RangeIndex(len(table)),
    )

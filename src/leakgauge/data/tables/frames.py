"""From tables to data frames whose columns agree with each other and with the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.core.columns import ColumnForm
from leakgauge.core.errors import InputError, quote
from leakgauge.data.tables import categories, inference
from leakgauge.data.tables.cells import Cells, unusable
from leakgauge.data.tables.inference import Values
from leakgauge.data.tables.table import ReadOptions, Table, tidy

_DEFAULTS = ReadOptions()


def to_frames(
    tables: Sequence[Table],
    columns: Sequence[str],
    *,
    forms: Mapping[str, ColumnForm] | None = None,
    options: ReadOptions = _DEFAULTS,
) -> list[pd.DataFrame]:
    """Type the named columns, each jointly over all `tables`, and return a frame per table.

    Names are matched without their outer spaces, and the frames use them as given. A column with
    an entry in `forms` arrives as the model met it in training.
    """
    for table in tables:
        for name in columns:
            table.position(name)
    for name in options.text:
        if not any(tidy(name) in table.columns for table in tables):
            tables[0].position(name)
    as_text = set(map(tidy, options.text))
    typed = {
        name: _column(
            tables, name, (forms or {}).get(name), options.decimal, as_text=tidy(name) in as_text
        )
        for name in columns
    }
    return [
        pd.DataFrame({name: parts[at] for name, parts in typed.items()}, pd.RangeIndex(len(table)))
        for at, table in enumerate(tables)
    ]


def _column(
    tables: Sequence[Table],
    name: str,
    form: ColumnForm | None,
    decimal: str | None,
    *,
    as_text: bool,
) -> Values:
    kind, known = (form.kind, form.known) if form else (None, None)
    wants_category = form is not None and form.pandas_category
    look_up = kind == "category" or (kind is None and wants_category)
    look_up = look_up and bool(categories.present(known or ()))
    own = _own_dtype(tables, name)
    own_category = own is not None and isinstance(own[0].dtype, pd.CategoricalDtype)
    if own and not as_text and not look_up and (kind != "number" or own[0].dtype.kind in "iuf"):
        return categories.categorical(own, ()) if wants_category and not own_category else own

    parts = [Cells.of(table, name, decimal=decimal) for table in tables]
    if kind == "number":
        if as_text:
            raise InputError(
                f"{tables[0].name}, column {quote(name)}: the model needs numbers here. "
                "Leave the column out of --text."
            )
        fault = "is not a number, and the model needs one. Correct or empty the cell."
        values = inference.numbers(parts, fault, to_compute=True)
    elif look_up:
        values = categories.as_known(parts, known or ())
    else:
        values = (inference.text if as_text else inference.infer)(parts, known)
    if wants_category:
        values = categories.categorical(values, known or ())
    elif own and own_category and look_up:
        # A pipeline may pick its columns by dtype when it is fitted again.
        levels = own[0].cat.categories
        if all(column.dropna().isin(levels).all() for column in values):
            values = [column.astype(own[0].dtype) for column in values]
    return [
        column.take(part.codes).reset_index(drop=True)
        for column, part in zip(values, parts, strict=True)
    ]


def _own_dtype(tables: Sequence[Table], name: str) -> Values | None:
    """The column as pandas would load it, if every file declares the same dtype for it."""
    columns: list[pd.Series[Any]] = []
    types = set()
    for table in tables:
        cells = table.cells.select([table.position(name)])
        dtype = cells.schema.types[0]
        if pa.types.is_nested(dtype) or "binary" in str(dtype):
            raise unusable(table, name)
        if not all(table.typed for table in tables) or pa.types.is_decimal(dtype):
            continue
        try:
            column = cells.to_pandas().iloc[:, 0]
        except (pa.ArrowException, ValueError, TypeError, KeyError) as error:
            raise unusable(table, name) from error
        # Infinities are refused, and integers with gaps kept exact, by the general route.
        if column.dtype.kind == "f" and (pa.types.is_integer(dtype) or np.isinf(column).any()):
            continue
        columns.append(column)
        types.add(str(dtype).removeprefix("large_"))
    if len(columns) < len(tables):
        return None
    dtypes = [column.dtype for column in columns]
    if all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        if len({column.cat.categories.dtype for column in columns}) > 1:
            return None
        levels = pd.concat([column.cat.categories.to_series() for column in columns]).unique()
        ordered = columns[0].cat.ordered
        return [column.cat.set_categories(levels, ordered=ordered) for column in columns]
    return columns if len(types) == 1 and all(dtype == dtypes[0] for dtype in dtypes) else None

"""Convert raw tables to data frames whose columns agree with each other and with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.data.input_spec import ColumnSpec
from leakgauge.data.plain import plain_table
from leakgauge.data.tables import categories, inference, numerals, spellings
from leakgauge.data.tables.cells import Cells, unusable
from leakgauge.data.tables.inference import Values
from leakgauge.data.tables.table import RawTable, ReadOptions, tidy
from leakgauge.errors import InputError, quote

_DEFAULTS = ReadOptions()
# With fewer rows, a file may hold only the numbers or only the words of a column by chance.
_FEWEST_TO_COMPARE = 20


def to_frames(
    tables: Sequence[RawTable],
    columns: Sequence[str],
    *,
    forms: Mapping[str, ColumnSpec] | None = None,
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
    read = _column_as_written if options.private else _column
    typed = {
        name: read(
            tables, name, (forms or {}).get(name), options.decimal, as_text=tidy(name) in as_text
        )
        for name in columns
    }
    return [
        pd.DataFrame({name: parts[at] for name, parts in typed.items()}, pd.RangeIndex(len(table)))
        for at, table in enumerate(tables)
    ]


def _column_as_written(
    tables: Sequence[RawTable],
    name: str,
    form: ColumnSpec | None,
    decimal: str | None,
    *,
    as_text: bool,
) -> Values:
    """As `_column`, but refuses unless each table on its own gives the same values.

    Whether a column is respelled depends on every row, so one row could change all the others.
    """
    joint = _column(tables, name, form, decimal, as_text=as_text)
    if len(tables) == 1 and form is None:
        return joint
    for table, column in zip(tables, joint, strict=True):
        (own,) = _column([table], name, form, decimal, as_text=as_text, respell=False)
        if own.isna().all() and column.isna().all():
            continue
        alone, together = (plain_table(values).iloc[:, 0] for values in (own, column))
        differs = (alone != together) & (alone.notna() | together.notna())
        if (odd := np.flatnonzero(differs)).size:
            row = int(odd[0])
            retyped = alone.dtype.kind != together.dtype.kind
            found = "has another type" if retyped else f"is {quote(together.iloc[row])}"
            remedy = f", or pass --text {quote(name)}" if retyped else ""
            raise InputError(
                f"{table.place(row)}, column {quote(name)}: {quote(own.iloc[row])} {found} in the "
                "other data or the model. Under ε nothing is respelled, since one row could decide "
                f"that for all. Write the column alike everywhere{remedy}."
            )
    return joint


def _column(
    tables: Sequence[RawTable],
    name: str,
    form: ColumnSpec | None,
    decimal: str | None,
    *,
    as_text: bool,
    respell: bool = True,
) -> Values:
    kind, known = (form.kind, form.known) if form else (None, None)
    wants_category = form is not None and form.pandas_category
    look_up = kind == "category" or (kind is None and wants_category)
    look_up = look_up and bool(categories.present(known or ()))
    known_texts = [tidy(value) for value in known or () if isinstance(value, str)]
    numeric_model = kind == "number" or (look_up and not known_texts)
    if numeric_model or (not look_up and not as_text and _codes_wanted(tables, name)):
        tables = [_with_codes(table, name) for table in tables]
    own = _own_dtype(tables, name)
    own_category = own is not None and isinstance(own[0].dtype, pd.CategoricalDtype)
    as_stored = bool(own) and not as_text and not look_up
    if own and as_stored and kind == "number":
        as_stored = own[0].dtype.kind in "iuf"
    # Files that agree on the type of their texts can still spell them differently.
    compare = own and len(own) > 1 and pd.api.types.is_string_dtype(_levels(own[0]))
    parts = []
    if compare or not as_stored:
        written = [Cells.of(table, name, decimal=decimal) for table in tables]
        like = known_texts if look_up and respell else []
        parts = _spelled_alike(written, like, kind, as_text=as_text)
        as_stored = as_stored and parts == written
    if own and as_stored:
        return categories.categorical(own, ()) if wants_category and not own_category else own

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


def _levels(column: "pd.Series[Any]") -> Any:
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    return column.cat.categories.dtype if is_category else column.dtype


def _codes_wanted(tables: Sequence[RawTable], name: str) -> bool:
    """Whether value labels would not do: some values have none, or another file holds codes."""
    labelled = [table.value_codes.get(tidy(name)) for table in tables]
    if not any(labelled):
        return False
    return any(
        not found.all_labelled if found else Cells.of(table, name).number.any()
        for table, found in zip(tables, labelled, strict=True)
    )


def _with_codes(table: RawTable, name: str) -> RawTable:
    if (found := table.value_codes.get(tidy(name))) is None:
        return table
    return replace(table, cells=table.cells.set_column(table.position(name), name, found.codes))


def _spelled_alike(
    parts: Sequence[Cells], known: Sequence[str], kind: str | None, *, as_text: bool
) -> list[Cells]:
    """Respell each file's values as the model knows them, or else as the first file has them."""
    if known:
        texts = pa.array(known, pa.large_string()).unique()
        parts = [spellings.truths_like(texts, part) for part in parts]
        return [spellings.text_like(texts, part, "the model") for part in parts]
    first = parts[0]
    others = [spellings.truths_like(first.text, part) for part in parts[1:]]
    if not others or kind == "number":
        return [first, *others]
    if not as_text:
        if not inference.is_text([first, *others]):
            return [first, *others]
        _check_same_coding([first, *others])
    # A stored number has no spelling of its own: `inference.text` gives it the other file's.
    written = first.text.filter(~first.stored_number)
    return [first, *(spellings.text_like(written, part, first.table.name) for part in others)]


def _check_same_coding(parts: Sequence[Cells]) -> None:
    """Refuse a column that holds only numbers in one file and only words in another."""
    filled = [part for part in parts if part.rows(~part.missing) >= _FEWEST_TO_COMPARE]
    numeric = [part for part in filled if (part.number | part.missing).all()]
    worded = [
        part
        for part in filled
        if not part.number.any() and not numerals.matches(part.text, numerals.GENERALISED).any()
    ]
    if numeric and worded:
        worded[0].refuse(
            ~worded[0].missing,
            f"is text, like the rest of the column, but {numeric[0].table.name} holds numbers "
            f"there. Code the column alike in both files, or pass --text {quote(parts[0].column)}.",
        )


def _own_dtype(tables: Sequence[RawTable], name: str) -> Values | None:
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

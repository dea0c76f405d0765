"""Choosing the feature columns, and giving them the form that the model expects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.data.input_spec import InputSpec
from leakgauge.data.plain import as_texts
from leakgauge.data.records import Features
from leakgauge.data.tables import RawTable, numerals, spellings
from leakgauge.data.tables.cells import Cells
from leakgauge.data.tables.table import tidy
from leakgauge.data.text_column import find_texts
from leakgauge.errors import InputError, listing, quote, suggestion


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The columns that are not plain features.

    Attributes:
        more_labels: The labels after the first, of a model that predicts several.
        several_labels: Whether the command can work with such a model.
        weight: The column of sample weights, which only the training set must have.
        context: Columns to keep beside the records, whether or not the model takes them.
        features_optional: No model will be asked, so labels alone will do.
    """

    label: str | None = None
    more_labels: tuple[str, ...] = ()
    several_labels: bool = False
    person: str | None = None
    weight: str | None = None
    drop: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    features_optional: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return () if self.label is None else (self.label, *self.more_labels)

    @property
    def kept(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.context, *filter(None, [self.person])]))


def feature_names(
    present: Sequence[Any], dropped: Sequence[str], roles: ColumnRoles, expected: InputSpec
) -> list[Any]:
    """The columns that the model gets, in its own order if it has one."""
    if expected.names is None:
        features = [name for name in present if name not in dropped]
        if expected.count != len(features):
            features = [name for name in features if name not in (roles.person, roles.weight)]
        if not features and not roles.features_optional:
            raise InputError("No feature columns are left. Check --label and --drop.")
        return features
    for name in (*dropped, *roles.labels):
        if name in expected.names and name not in expected.ignored:
            raise InputError(
                f"The model takes the column {quote(name)} as an input, so it can be neither the "
                "label nor dropped. Check --label and --drop, or train the model without it."
            )
    # LightGBM remembers "blood pressure" as "blood_pressure", and ONNX "2-hour" as "_2_hour".
    spaced = {re.sub(r"^(?=\d)|[^\w+]", "_", str(name)): name for name in present}
    spaced |= {str(name).replace(" ", "_"): name for name in present} | {n: n for n in present}
    return [spaced.get(name, name) for name in expected.names if name not in expected.ignored]


def column_of(x: Features, column: str, name: str) -> "pd.Series[Any]":
    if not isinstance(x, pd.DataFrame):
        raise InputError(f"{name} has no named columns, so {quote(column)} is not among them.")
    if x.columns.has_duplicates:
        repeated = listing(x.columns[x.columns.duplicated()])
        raise InputError(f"{name} has several columns named {repeated}. Give each its own name.")
    if column not in x.columns:
        raise InputError(f"{name} has no column {quote(column)}. {suggestion(column, x.columns)}")
    return x[column]


def align_features(
    xs: Sequence[Features], names: Sequence[str], roles: ColumnRoles, expected: InputSpec
) -> list[Features]:
    """Give frames the same columns in the same order, and check that arrays agree in shape."""
    first = xs[0]
    for column in roles.drop:
        column_of(first, column, names[0])
    if not isinstance(first, pd.DataFrame):
        for x, name in zip(xs, names, strict=True):
            if type(x) is not type(first) or x.shape[1:] != first.shape[1:]:
                raise InputError(
                    f"{name} is a {type(x).__name__} of shape {x.shape} and {names[0]} "
                    f"a {type(first).__name__} of shape {first.shape}. Give both in one form."
                )
        return list(xs)

    features = feature_names(list(first.columns), roles.drop, roles, expected)
    frames = [
        pd.DataFrame(
            {c: column_of(x, c, name).reset_index(drop=True) for c in features},
            pd.RangeIndex(x.shape[0]),
        )
        for x, name in zip(xs, names, strict=True)
    ]
    for column in () if expected.finds_texts else features:
        _check_spelled_alike([frame[column] for frame in frames], names)
        if isinstance(dtype := frames[0][column].dtype, pd.CategoricalDtype):
            # Joined as they are, categories that differ between the sets would turn into text.
            seen = [dtype.categories.to_series(), *(f[column].dropna() for f in frames[1:])]
            levels = pd.concat([values.astype(object) for values in seen]).unique()
            joint = pd.CategoricalDtype(list(levels), ordered=dtype.ordered)
            for frame in frames:
                frame[column] = frame[column].astype(joint)
    return frames


def _check_spelled_alike(columns: Sequence["pd.Series[Any]"], names: Sequence[str]) -> None:
    """Refuse frames that spell one value in two ways. A model gets a user's frame unchanged."""
    kinds = {column.dtype.kind for column in columns}
    if len(columns) < 2 or not all(map(len, columns)) or kinds <= set("biuf") or kinds <= set("mM"):
        return
    try:
        distinct = [as_texts(column.drop_duplicates()) for column in columns]
        cells = [pa.table({"value": pa.array(texts, pa.string())}) for texts in distinct]
    except (TypeError, UnicodeError):
        return  # lists or other objects, which only the user's own model reads
    title = str(columns[0].name)
    first, *others = (
        Cells.of(
            RawTable(name=name, columns=[tidy(title)], cells=c, lines=np.arange(len(c))), title
        )
        for c, name in zip(cells, names, strict=True)
    )
    for part in others:
        alike = spellings.truths_like(first.text, part)
        alike = spellings.text_like(first.text, alike, first.table.name)
        # A date that is new to the first frame is respelled too, which changes nothing.
        same = numerals.among(alike.text, first.text)
        if (odd := np.flatnonzero(same & ~numerals.among(part.text, first.text))).size:
            raise InputError(
                f"{part.table.name}, column {quote(title)} has {quote(part.text[odd[0]])} where "
                f"{first.table.name} has {quote(alike.text[odd[0]])}. Give the column one type "
                "and spelling in both."
            )


def as_expected(x: Features, name: str, expected: InputSpec, *, from_file: bool) -> Features:
    if expected.finds_texts:
        return find_texts(x, name)
    if not isinstance(x, pd.DataFrame):
        flatten = from_file and x.ndim > 2 and expected.count == np.prod(x.shape[1:])
        return x.reshape(len(x), -1) if flatten else x
    if expected.names is not None:
        # What the model ignores must not count as a shift or hide an overlap, so it is blank.
        taken = iter(x.items())
        columns = [
            (column, 0) if column in expected.ignored else next(taken) for column in expected.names
        ]
        frame = pd.DataFrame(dict(columns), index=x.index)
        for column, form in expected.forms.items():
            # An encoder that met None, as from a polars frame, does not know NaN.
            if None in form.known and column in frame and frame[column].dtype == "str":
                frame[column] = frame[column].astype(object).where(frame[column].notna(), None)
        return frame
    if expected.count not in (None, x.shape[1]):
        raise InputError(
            f"{name} has {x.shape[1]:,} feature columns, but the model takes {expected.count:,} "
            "and does not know their names. Give the columns in its order, and name the others "
            "in --drop."
        )
    if from_file and expected.texts:
        return x.iloc[:, 0].fillna("")
    return x.to_numpy() if from_file and expected.count is not None else x

"""The built-in `logistic`, `forest` and `boosting`, each behind an encoder for raw tables."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn import ensemble
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from leakgauge.data.plain import coded_table, plain_table, text_columns
from leakgauge.data.records import Features, Records, is_sparse, take
from leakgauge.data.schema import MAX_CATEGORIES, CategoricalColumn, Schema
from leakgauge.errors import InputError, quote, suggestion


class _ColumnGroups(NamedTuple):
    """A table's columns by name or position, and the categories of those that hold text."""

    texts: list[Any]
    numbers: list[Any]
    categories: Any = "auto"


def build_estimator(name: str, param: Mapping[str, object], *, regression: bool) -> Any:
    """The unfitted estimator called `name`, without its encoder."""
    model = {
        "logistic": (LogisticRegression(max_iter=1000), Ridge()),
        "forest": (ensemble.RandomForestClassifier(), ensemble.RandomForestRegressor()),
        "boosting": (
            ensemble.HistGradientBoostingClassifier(),
            ensemble.HistGradientBoostingRegressor(),
        ),
    }[name][regression]
    known = [key for key in model.get_params() if key != "random_state"]
    for key in param:
        if key not in known:
            remedy = "Use --seed." if key == "random_state" else suggestion(key, known)
            raise InputError(f"--param: {name} takes no {quote(key)}. {remedy}")
    return model.set_params(**param)


def build_pipeline(
    name: str, records: Records, param: Mapping[str, object], *, portable: bool = False
) -> Any:
    """The unfitted model called `name`, for data like `records`.

    A portable one is for saving, so its encoder leaves out what few people hold.
    """
    model, x = build_estimator(name, param, regression=records.classes is None), records.x
    if is_sparse(x):
        return model
    columns = _common_columns(records) if portable and x.ndim <= 2 else _columns(x)
    if name == "logistic":
        encoder = _encoder(columns, numbers="scaled", texts="sparse")
    elif name == "forest":
        # Trees are much faster on dense input, and take missing values only there.
        encoder = _encoder(columns, numbers="raw", texts="dense")
    else:
        encoder = _encoder(columns, numbers="raw", texts="codes")
        model.set_params(categorical_features=list(range(len(columns.texts))) or None)
    steps = [("encode", encoder), ("model", model)]
    if portable and _is_ordinary(x):
        return Pipeline(steps)
    return Pipeline(
        [("table", FunctionTransformer(plain_table if portable else coded_table)), *steps]
    )


def _is_ordinary(x: Features) -> bool:
    """Whether scikit-learn takes `x` as it is, so that the model runs without leakgauge."""
    if not isinstance(x, pd.DataFrame):
        return bool(x.ndim == 2 and x.dtype.kind in "iuf")
    return all(
        isinstance(name, str)
        and (
            infer_dtype(x[name]) == "string" or (isinstance(kind, np.dtype) and kind.kind in "iuf")
        )
        for name, kind in x.dtypes.items()
    )


def _encoder(
    columns: _ColumnGroups,
    *,
    numbers: Literal["raw", "scaled"],
    texts: Literal["codes", "dense", "sparse"],
) -> Any:
    """An unfitted encoder for these columns. It puts the text columns first."""
    if texts == "codes":
        textual = OrdinalEncoder(
            categories=columns.categories,
            handle_unknown="use_encoded_value",
            unknown_value=np.nan,
            max_categories=MAX_CATEGORIES,
        )
    else:
        textual = OneHotEncoder(
            categories=columns.categories,
            handle_unknown="infrequent_if_exist",
            max_categories=MAX_CATEGORIES,
            sparse_output=texts == "sparse",
            dtype=np.float32,
        )
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    numeric = make_pipeline(imputer, StandardScaler()) if numbers == "scaled" else "passthrough"
    return ColumnTransformer(
        [("texts", textual, columns.texts), ("numbers", numeric, columns.numbers)]
    )


def _columns(x: Features) -> _ColumnGroups:
    table = plain_table(take(x, np.arange(1)) if x.ndim > 2 else x)
    texts = text_columns(table)
    numbers = [column for column in table.columns if column not in texts]
    if isinstance(x, pd.DataFrame):
        return _ColumnGroups(texts, numbers)
    return _ColumnGroups([int(name) for name in texts], [int(name) for name in numbers])


def _common_columns(records: Records) -> _ColumnGroups:
    """Those that `Schema.common` uses, with its categories. An encoder would store every value."""
    x, used = records.x, {c.name: c for c in Schema.common(records).columns if c.used}
    texts, numbers = ([key for key in keys if str(key) in used] for keys in _columns(x)[:2])
    categories = []
    for key in texts:
        column = used[str(key)]
        assert isinstance(column, CategoricalColumn)
        values: list[object] = [*column.values]
        if "" in values and _is_ordinary(x):
            # The encoder gets missing cells as they are, and wants them last.
            values += [None, np.nan]
        categories.append(values)
    return _ColumnGroups(texts, numbers, categories or "auto")

"""The built-in `logistic`, `forest` and `boosting`, each behind an encoder for raw tables."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from sklearn import ensemble
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from leakgauge.core.errors import InputError, quote, suggestion
from leakgauge.core.records import Features, Records, is_sparse, take
from leakgauge.data.plain import coded_table, plain_table, text_columns

NAMES = ("logistic", "forest", "boosting")

# Rarer values of a column share one category. This is histogram boosting's own limit.
_MAX_CATEGORIES = 255


def bare(name: str, param: Mapping[str, object], *, regression: bool) -> Any:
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


def build(name: str, records: Records, param: Mapping[str, object]) -> Any:
    """The unfitted model called `name`, for data like `records`."""
    model, x = bare(name, param, regression=records.classes is None), records.x
    if is_sparse(x):
        return model
    if name == "logistic":
        encoder = table_encoder(x, numbers="scaled", texts="sparse")
    elif name == "forest":
        # Trees are much faster on dense input, and take missing values only there.
        encoder = table_encoder(x, numbers="raw", texts="dense")
    else:
        encoder = table_encoder(x, numbers="raw", texts="codes")
        model.set_params(categorical_features=list(range(len(_columns(x)[0]))) or None)
    return Pipeline([*encoder.steps, ("model", model)])


def table_encoder(
    x: Features, *, numbers: Literal["raw", "scaled"], texts: Literal["codes", "dense", "sparse"]
) -> Any:
    """An unfitted encoder for tables like `x`. It puts the text columns first."""
    if texts == "codes":
        textual = OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MAX_CATEGORIES
        )
    else:
        textual = OneHotEncoder(
            handle_unknown="infrequent_if_exist",
            max_categories=_MAX_CATEGORIES,
            sparse_output=texts == "sparse",
            dtype=np.float32,
        )
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    numeric = make_pipeline(imputer, StandardScaler()) if numbers == "scaled" else "passthrough"
    text_names, number_names = _columns(x)
    both = ColumnTransformer([("texts", textual, text_names), ("numbers", numeric, number_names)])
    return Pipeline([("table", FunctionTransformer(coded_table)), ("encode", both)])


def _columns(x: Features) -> tuple[list[str], list[str]]:
    table = plain_table(take(x, np.arange(1)) if x.ndim > 2 else x)
    texts = text_columns(table)
    return texts, [column for column in table.columns if column not in texts]

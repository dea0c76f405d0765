"""The built-in `logistic`, `forest` and `boosting`, each behind an encoder for raw tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from leakgauge.core.errors import InputError, quote, suggestion
from leakgauge.core.records import Features, is_sparse
from leakgauge.data.plain import plain_table, text_columns

NAMES = ("logistic", "forest", "boosting")

# Rarer values of a column share one category. This is histogram boosting's own limit.
_MAX_CATEGORIES = 255


def bare(name: str, param: Mapping[str, object]) -> Any:
    """The unfitted estimator called `name`, without its encoder."""
    model = {
        "logistic": LogisticRegression(max_iter=1000),
        "forest": RandomForestClassifier(),
        "boosting": HistGradientBoostingClassifier(),
    }[name]
    known = [key for key in model.get_params() if key != "random_state"]
    for key in param:
        if key not in known:
            remedy = "Use --seed." if key == "random_state" else suggestion(key, known)
            raise InputError(f"--param: {name} takes no {quote(key)}. {remedy}")
    return model.set_params(**param)


def build(name: str, x: Features, param: Mapping[str, object]) -> Any:
    """The unfitted model called `name`, for data like `x`."""
    model = bare(name, param)
    if is_sparse(x):
        return model

    table = plain_table(x)
    texts = text_columns(table)
    numbers = [column for column in table.columns if column not in texts]
    numeric: Any = "passthrough"
    if name == "boosting":
        model.set_params(categorical_features=list(range(len(texts))) or None)
        textual = OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MAX_CATEGORIES
        )
    else:
        textual = OneHotEncoder(
            handle_unknown="infrequent_if_exist",
            max_categories=_MAX_CATEGORIES,
            # Trees are much faster on dense input, and take missing values only there.
            sparse_output=name == "logistic",
            dtype=np.float32,
        )
    if name == "logistic":
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        numeric = make_pipeline(imputer, StandardScaler())
    encoder = ColumnTransformer([("texts", textual, texts), ("numbers", numeric, numbers)])
    steps = [("table", FunctionTransformer(plain_table)), ("encode", encoder), ("model", model)]
    return Pipeline(steps)

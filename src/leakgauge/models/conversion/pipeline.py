"""A linear network, with the encoding of its inputs, as a plain scikit-learn Pipeline."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from leakgauge.data.plain import as_texts
from leakgauge.data.schema import CategoricalColumn, NumericColumn, Schema
from leakgauge.models.torch.trained import TrainedNetwork
from leakgauge.stats.arrays import Floats


def is_linear_on_a_table(network: TrainedNetwork) -> bool:
    schema, layers = network.metadata.encoding, list(network.module.children())
    is_table = schema is not None and not schema.images and any(c.used for c in schema.columns)
    return is_table and [type(layer) for layer in layers] == [torch.nn.Linear]


def linear_pipeline(network: TrainedNetwork) -> Pipeline:
    """Return the steps `encode` and `model`, fitted to predict what the network does."""
    metadata, (layer,) = network.metadata, network.module.children()
    assert metadata.encoding is not None
    assert isinstance(layer, torch.nn.Linear)
    weights, bias = (each.detach().cpu().double().numpy() for each in (layer.weight, layer.bias))
    encoder, sources = _encoder(metadata.encoding)
    for column, span in metadata.encoding.spans():
        if isinstance(column, NumericColumn) and not column.used:
            bias = bias + weights[:, span.start] * column.scaled(np.zeros(1))
    weights = weights[:, sources]
    if metadata.classes is None:
        model = LinearRegression()
        model.coef_ = weights[0] * metadata.scale
        model.intercept_ = float(bias[0] * metadata.scale + metadata.centre)
    else:
        model, binary = LogisticRegression(), len(bias) == 2
        model.classes_ = network.classes_
        model.coef_, model.intercept_ = (
            np.diff(w, axis=0) if binary else w for w in (weights, bias)
        )
    model.n_features_in_ = len(sources)
    return Pipeline([("encode", encoder), ("model", model)])


def _encoder(schema: Schema) -> tuple[ColumnTransformer, list[int]]:
    """Return the fitted encoder, and for each of its outputs the network's input that it is."""
    start = {column.name: span.start for column, span in schema.spans()}
    numbers = [column for column in schema.columns if isinstance(column, NumericColumn)]
    clipped = [c for c in numbers if c.used and None not in (c.low, c.high)]
    free = [c for c in numbers if c.used and c not in clipped]
    flagged = [c for c in numbers if c.flagged]
    texts = [c for c in schema.columns if isinstance(c, CategoricalColumn) and c.values]
    spellings = [_spellings(column) for column in texts]
    # NaN and None are both missing.
    blanks = [
        SimpleImputer(missing_values=blank, strategy="constant", fill_value="")
        for blank in (np.nan, None)
    ]
    stand_ins = [[*map(str, range(len(each)))] for each in spellings]
    one_hot = OneHotEncoder(categories=stand_ins, handle_unknown="ignore", sparse_output=False)
    groups: list[tuple[str, Any, Sequence[NumericColumn | CategoricalColumn]]] = [
        ("number", make_pipeline(SimpleImputer(), StandardScaler()), free),
        (
            "clipped",
            make_pipeline(SimpleImputer(), MinMaxScaler(clip=True), StandardScaler()),
            clipped,
        ),
        ("missing", MissingIndicator(features="all"), flagged),
        ("category", make_pipeline(*blanks, one_hot), texts),
    ]
    key = {c.name: c.name if schema.shape is None else at for at, c in enumerate(schema.columns)}
    # Fitting on two made-up rows gives every part its shape. The model's figures follow.
    rows = pd.DataFrame({key[c.name]: _two_rows(c) for c in schema.columns})
    encoder = ColumnTransformer(
        [(name, part, [key[c.name] for c in own]) for name, part, own in groups if own],
        sparse_threshold=0,
    ).fit(rows if schema.shape is None else rows.to_numpy())
    parts = encoder.named_transformers_
    if free:
        _set_figures(parts["number"], free, 0.0, 1.0)
    if clipped:
        ends = parts["clipped"][1]
        _set_figures(parts["clipped"], clipped, ends.min_, ends.scale_)
    if texts:
        fitted = parts["category"][-1]
        fitted.categories = fitted.categories_ = [np.array([*s], dtype=object) for s in spellings]
    sources = [start[c.name] for c in (*free, *clipped)] + [start[c.name] + 1 for c in flagged]
    for column, each in zip(texts, spellings, strict=True):
        sources += [start[column.name] + at for at in each.values()]
    return encoder, sources


def _two_rows(column: NumericColumn | CategoricalColumn) -> "pd.Series[Any]":
    if isinstance(column, CategoricalColumn):
        return pd.Series(["0", "0"], dtype=object)
    return pd.Series([column.low or 0.0, column.high or 0.0])


def _set_figures(
    steps: Pipeline, columns: Sequence[NumericColumn], shift: Floats | float, factor: Floats | float
) -> None:
    """Give the imputer and the scaler their figures. Between them, x becomes x factor + shift."""
    fill, centre, scale = np.array([(c.fill, c.centre, c.scale) for c in columns], float).T
    imputer, scaler = steps[0], steps[-1]
    imputer.statistics_ = fill
    scaler.mean_, scaler.scale_ = centre * factor + shift, scale * factor
    scaler.var_ = scaler.scale_**2


def _spellings(column: CategoricalColumn) -> dict[object, int]:
    """Map each category to its position, as text and also as the number or boolean that it spells.

    pandas reads a column of codes as numbers, which an encoder of texts would take for unseen.
    """
    found: dict[object, int] = {}
    for at, text in enumerate(column.values):
        found[text] = at
        with suppress(ValueError):
            whole = text.removeprefix("-").isdecimal()
            value = text == "True" if text in ("True", "False") else (int if whole else float)(text)
            if as_texts(pd.Series([value], dtype=object))[0] == text:
                found.setdefault(value, at)
    return found

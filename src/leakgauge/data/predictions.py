"""Reading a model's predictions, for a team that cannot hand over the model."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from leakgauge.data.labels import label_key
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.records import Records
from leakgauge.data.tables import ReadOptions, read_table, to_frames
from leakgauge.errors import InputError, listing, quote
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.roc import Roc

Predictions: TypeAlias = Any
"""A file, a data frame, or an array with a column per class in sorted order."""

IN_TRAINING = "in_training"
_PER_CLASS = re.compile(r"(?is)(logit|p|proba?|probability|score|class)[_ .:]+(.+)")
_PREDICTED = ("prediction", "predicted", "pred", "y_pred")
_PROBABILITY = ("probability", "proba", "prob")


def read_predictions(
    source: Predictions, role: str, options: ReadOptions
) -> tuple[pd.DataFrame, str]:
    """The predictions as a frame, and what to call it."""
    if isinstance(source, str | os.PathLike):
        table = read_table(Path(source), options)
        columns = [name for name in table.columns if name not in table.index_columns]
        plain = ReadOptions(decimal=options.decimal)
        return to_frames([table], columns, options=plain)[0], table.name
    source = to_pandas(source)
    if isinstance(source, pd.DataFrame):
        return source.reset_index(drop=True), role
    array = np.asarray(source)
    if array.ndim not in (1, 2):
        raise InputError(f"{role} must have a row per record, not the shape {array.shape}.")
    return pd.DataFrame(array), role


def output_columns(names: Sequence[Any], records: Records) -> dict[Any, int | None]:
    """The columns that hold predictions, each with its class if it is named after one."""
    classes = [] if records.classes is None else records.classes.tolist()
    position = {label_key(label): i for i, label in enumerate(classes)}
    for prefixed in (True, False):
        matches = {name: _PER_CLASS.fullmatch(str(name)) for name in names}
        keys = {n: m[2] for n, m in matches.items() if m} if prefixed else {n: n for n in names}
        found: dict[Any, int | None] = {
            name: position[label_key(key)]
            for name, key in keys.items()
            if label_key(key) in position
        }
        if found:
            return found
    # "score" is also a likely name for a feature, so beside a prediction it settles nothing.
    for kinds in (_PROBABILITY if classes else _PREDICTED, (*_PREDICTED, "score")):
        if single := [name for name in names if str(name).lower() in kinds]:
            return dict.fromkeys(single) if len(single) == 1 else {}
    return {}


def prediction_columns(names: Sequence[Any], records: Records) -> list[str]:
    """The columns that are outputs of the model, in use or not."""
    if records.label_columns:
        return [n for n in _label_prediction_names(records) if n in names]
    used, kinds = output_columns(names, records), (*_PREDICTED, *_PROBABILITY)
    return [n for n in names if isinstance(n, str) and (n in used or n.lower() in kinds)]


def to_outputs(frame: pd.DataFrame, name: str, records: Records, label: str | None) -> Floats:
    """Log-probabilities by class, or a column of numbers, for `records` in their order."""
    if len(frame) != len(records):
        raise InputError(
            f"{name} has {len(frame):,} rows for {len(records):,} records. Give one row of "
            "predictions per record, in the same order."
        )
    if records.label_columns:
        return _by_label(frame, name, records)
    if label in frame and not _same(frame[label], records):
        raise InputError(
            f"{name}, column {quote(label)}: the labels are not those of the records. Give the "
            "predictions in the records' order."
        )
    frame = frame.drop(columns=[label, IN_TRAINING], errors="ignore")
    count = 1 if records.classes is None else len(records.classes)
    columns = output_columns(list(frame), records)
    if list(map(str, frame)) == list(map(str, range(count))) and len(columns) < count:
        columns = dict(zip(frame, range(count), strict=True))
    elif frame.shape[1] == 1 and (not columns or isinstance(frame.columns[0], int)):
        columns = {frame.columns[0]: None}
    chosen = frame[list(columns)]
    if gaps := list(chosen.columns[chosen.isna().any()]):
        raise InputError(f"{name}, column {quote(gaps[0])}: predictions are missing. Fill them in.")
    if records.classes is None and len(columns) == 1:
        return _numbers(chosen, name)
    if records.classes is not None:
        if len(columns) == 1 and (count == 2 or None in columns.values()):
            return _from_one_column(chosen, name, records, *columns.values())
        if len(columns) == len(set(columns.values())) == count:
            return _from_each_class(chosen[sorted(columns, key=lambda c: columns[c] or 0)], name)
    wanted = ["prediction"] if records.classes is None else [f"p_{c}" for c in records.classes]
    raise InputError(
        f"{name}: cannot tell which of {listing(frame)} hold the predictions. Name them "
        f"{listing(wanted)}."
    )


def _label_prediction_names(records: Records) -> list[str]:
    prefix = "prediction" if records.classes is None else "p"
    return [f"{prefix}_{each.name}" for each in records.label_columns]


def _by_label(frame: pd.DataFrame, name: str, records: Records) -> Floats:
    """The outputs for several labels, from a column for each."""
    wanted: list[Any] = _label_prediction_names(records)
    columns = [column for column in frame if column != IN_TRAINING]
    if list(map(str, columns)) == list(map(str, range(len(wanted)))):
        wanted = columns
    if not set(wanted) <= set(columns):
        raise InputError(
            f"{name} needs a column of predictions for each label. Name them {listing(wanted)}."
        )
    outputs = []
    for column, label, own in zip(wanted, records.label_columns, records.per_label(), strict=True):
        alone = pd.DataFrame({"prediction": frame[column]})
        if label.name in frame and column != label.name:
            alone["label"] = frame[label.name]
        outputs.append(to_outputs(alone, f"{name} ({column})", own, "label"))
    return np.hstack(outputs)


def training_mask(frame: pd.DataFrame, name: str) -> Mask:
    """Which records a reference model of the user's trained on."""
    if IN_TRAINING not in frame or not frame[IN_TRAINING].isin([0, 1, False, True]).all():
        raise InputError(
            f"{name} needs a column {IN_TRAINING!r}: 1 for each record that this reference model "
            "trained on, and 0 for the others."
        )
    return frame[IN_TRAINING].to_numpy(dtype=bool)


def _same(column: "pd.Series[Any]", records: Records) -> bool:
    return list(map(label_key, column.tolist())) == list(map(label_key, records.labels.tolist()))


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    for title, column in frame.items():
        if column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            raise InputError(f"{name}, column {quote(title)}: predictions must be finite numbers.")
    return frame.to_numpy(dtype=np.float64)


def _is_logit(frame: pd.DataFrame) -> bool:
    return all(str(title).lower().startswith("logit") for title in frame)


def _from_each_class(frame: pd.DataFrame, name: str) -> Floats:
    values = _numbers(frame, name)
    if _is_logit(frame):
        return np.asarray(log_softmax(values, axis=1))
    # Probabilities rounded to one decimal can each be 0.05 off.
    slack = min(0.05 * values.shape[1], 0.9) + 1e-6
    if values.min() < 0 or values.max() > 1 + 1e-6 or abs(values.sum(axis=1) - 1).max() > slack:
        raise InputError(
            f"{name}: {listing(frame, most=3)} are not probabilities that sum to 1. Give "
            "fractions, not percentages, or name the columns logit_CLASS if they hold logits."
        )
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values / values.sum(axis=1, keepdims=True)))


def _from_one_column(frame: pd.DataFrame, name: str, records: Records, of: int | None) -> Floats:
    """Predicted labels, or the probability or logit of one class of two."""
    assert records.classes is not None
    keys = [label_key(label) for label in records.classes.tolist()]
    predicted = frame.iloc[:, 0].map(label_key)
    if of is None and predicted.isin(keys).all():
        return np.where([[p == key for key in keys] for p in predicted], 0.0, -np.inf)
    if len(keys) > 2:
        raise InputError(
            f"{name}, column {quote(frame.columns[0])} does not hold the classes "
            f"{listing(records.classes)}. Give predicted labels, or a column p_CLASS per class."
        )
    values = _numbers(frame, name)[:, 0]
    if of is None and Roc.by_truth(values, records.y == 1).auc(level=0.9999).below(0.5):
        raise InputError(
            f"{name}, column {quote(frame.columns[0])} does not look like the probability of "
            f"{quote(records.classes[1])}. Name it after its class, as p_{records.classes[0]}."
        )
    title = str(frame.columns[0])
    both = {f"{title} (other class)": 0.0 if _is_logit(frame) else 1 - values, title: values}
    outputs = _from_each_class(pd.DataFrame(both), name)
    return outputs[:, ::-1] if of == 0 else outputs

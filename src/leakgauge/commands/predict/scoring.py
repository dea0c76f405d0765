"""Ask a model about unlabelled records, and name the columns of its answers.

An audit learns a model's classes from the labels. Here they come from the model or from --classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from leakgauge.data.input_spec import InputSpec
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.records import LabelColumn, Records
from leakgauge.data.unlabelled import NewRecords
from leakgauge.errors import InputError, first_line, listing
from leakgauge.models.base import Model, predict_outputs
from leakgauge.models.formats.onnx_model import OnnxModel
from leakgauge.models.function import FunctionModel
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.sklearn.multi_output import MultiOutputModel
from leakgauge.models.target import TargetModel
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats.arrays import Values

Columns: TypeAlias = dict[str, Values]
_BATCH_ROWS = 20_000


def score(
    target: TargetModel,
    expected: InputSpec,
    new: NewRecords,
    names: Sequence[str],
    progress: Progress,
) -> Columns:
    """Return the columns of the predictions. `names` are those of --classes."""
    records, parts = new.records, list[Columns]()
    try:
        ask = _asker(target, expected, records, names)
        for done, batch in enumerate(records.batches(_BATCH_ROWS)):
            progress(ProgressStep("Predicting", done * _BATCH_ROWS, len(records)))
            parts.append(ask(batch))
            if any(np.shape(column) != (len(batch),) for column in parts[-1].values()):
                raise ValueError("it must give one answer for each record")
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{target.name} failed on {new.name} ({first_line(error)}). Give the columns as they "
            "were in training, and name any others in --drop."
        ) from error
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _asker(
    target: TargetModel, expected: InputSpec, records: Records, names: Sequence[str]
) -> Callable[[Records], Columns]:
    assert target.fitted is not None
    if (count := expected.label_count or 1) > 1:
        records = _with_labels(records, names or [str(at + 1) for at in range(count)], expected)
    elif expected.classes is not None:
        records = replace(records, classes=expected.classes)
    elif expected.task != "regression" and target.is_network and not expected.texts:
        if not names:
            raise InputError(
                f"{target.name} does not say what it predicts. Name its outputs in order with "
                "--classes, or pass --task regression."
            )
        records = replace(records, classes=np.arange(len(names)))
    model = target.fitted(records)
    if isinstance(model, FunctionModel):
        return partial(_from_function, model.predict, names)
    if isinstance(model, MultiOutputModel):
        return partial(_from_multi_output, model, [label.name for label in records.label_columns])
    if records.classes is None and (own := _own_classes(model, expected, records)) is not None:
        records = replace(records, classes=own)
        model = target.fitted(records)
    if isinstance(model, SklearnModel):
        return partial(_from_estimator, model, _shown(model.classes, names))
    shown = records.classes if records.label_columns else _shown(records.classes, names)
    return partial(_from_outputs, model, records, shown)


def _with_labels(records: Records, names: Sequence[str], expected: InputSpec) -> Records:
    if len(names) != expected.label_count:
        raise InputError(
            f"The model predicts {expected.label_count} labels. Give as many names in --classes."
        )
    classes = None if expected.task == "regression" else np.arange(2)
    labels = tuple(LabelColumn(name=name, y=records.y, classes=classes) for name in names)
    return replace(records, classes=classes, label_columns=labels)


def _own_classes(model: Model, expected: InputSpec, records: Records) -> Values | None:
    """Return the classes of a classifier that does not declare them, or None for a regression."""
    if expected.task != "classification" or getattr(model, "classes", None) is not None:
        return None
    if isinstance(model, OnnxModel):
        return np.arange(model.graph.log_probabilities(records.take(np.arange(1)).x).shape[1])
    if config := getattr(getattr(model, "network", None), "config", None):
        labels = [config.id2label[at] for at in range(config.num_labels)]
        unnamed = labels == [f"LABEL_{at}" for at in range(len(labels))] or len(labels) < 2
        return np.arange(max(len(labels), 2)) if unnamed else np.array(labels)
    # One number that the user says is a probability.
    return np.arange(2)


def _shown(classes: Values | None, names: Sequence[str]) -> Values | None:
    """Return what to call each class: its own label, or the name that the user gave its number."""
    if not names:
        return classes
    if classes is None:
        raise InputError("The model predicts a number. Leave out --classes, or check --task.")
    if classes.tolist() != list(range(len(classes))):
        raise InputError(f"The model names its classes: {listing(classes)}. Leave out --classes.")
    if len(names) != len(classes):
        raise InputError(f"The model has {len(classes):,} classes. Name each in --classes.")
    return np.array(names)


def _probabilities(chances: Any, classes: Values, prefix: str = "") -> Columns:
    matrix = np.asarray(chances, np.float64).reshape(len(chances), -1)
    if matrix.shape[1] < len(classes) == 2:
        matrix = np.hstack([1 - matrix, matrix])
    columns = zip(classes.tolist(), matrix.T, strict=True)
    return {f"probability_{prefix}{label}": column for label, column in columns}


def _from_outputs(model: Model, like: Records, shown: Values | None, batch: Records) -> Columns:
    labels = tuple(replace(label, y=batch.y) for label in like.label_columns)
    batch, columns = replace(batch, classes=like.classes, label_columns=labels), Columns()
    parts = batch.split_outputs(predict_outputs(model, batch))
    for name, outputs in zip([label.name for label in labels] or [""], parts, strict=True):
        predicted = outputs[:, 0] if shown is None else shown[outputs.argmax(axis=1)]
        columns[f"prediction_{name}" if name else "prediction"] = predicted
        if shown is not None:
            columns |= _probabilities(np.exp(outputs), shown, name and f"{name}_")
    return columns


def _from_estimator(model: SklearnModel, shown: Values | None, batch: Records) -> Columns:
    """Use its own `predict`, which may have a tuned threshold, and make up no probabilities."""

    def ask(method: Callable[[Any], Any]) -> Any:
        # A copy each time, since a step may work in place.
        own = batch.take(np.arange(len(batch)))
        return method(own.x_as_given if model.wants_polars else own.x)

    predicted = np.asarray(ask(model.estimator.predict)).reshape(-1)
    if shown is not None and shown is not model.classes:
        predicted = shown[predicted.astype(int)]
    if shown is None or not hasattr(model.estimator, "predict_proba"):
        return {"prediction": predicted}
    return {"prediction": predicted, **_probabilities(ask(model.estimator.predict_proba), shown)}


def _from_multi_output(model: MultiOutputModel, labels: Sequence[str], batch: Records) -> Columns:
    estimator, x = model.estimator, batch.x_as_given if model.wants_polars else batch.x
    answer = estimator.predict(x)
    predicted = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)
    columns = {f"prediction_{name}": own for name, own in zip(labels, predicted.T, strict=True)}
    if hasattr(estimator, "predict_proba"):
        chances = estimator.predict_proba(x)
        is_list = isinstance(chances, list)
        for at, name in enumerate(labels):
            classes = np.asarray(estimator.classes_[at]) if is_list else np.arange(2)
            columns |= _probabilities(
                chances[at] if is_list else chances[:, at], classes, f"{name}_"
            )
    return columns


def _from_function(predict: Callable[[Any], Any], names: Sequence[str], batch: Records) -> Columns:
    """Pass on a single column as it is. Several are the probabilities of classes."""
    answer = to_pandas(predict(batch.x_as_given))
    values = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer)
    values = values.reshape(len(values), -1)
    if values.shape[1] == 1 and not names:
        return {"prediction": values[:, 0]}
    if values.shape[1] == 1:
        values = np.hstack([1 - values.astype(np.float64), values])
    if not (values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=0.1)):
        raise ValueError("it must return one column, or probabilities that sum to 1")
    is_named = isinstance(answer, pd.DataFrame) and answer.shape[1] > 1
    shown = _shown(answer.columns.to_numpy() if is_named else np.arange(values.shape[1]), names)
    assert shown is not None
    return {"prediction": shown[values.argmax(axis=1)], **_probabilities(values, shown)}

"""A model that is a plain function from features to predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from leakgauge.data.labels import UNSEEN_SHARE, label_key
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.records import Records
from leakgauge.messages import Message
from leakgauge.models.adapter import ModelAdapter
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.user_code import name_of, required_arguments
from leakgauge.stats.arrays import Floats, Ints, Values

# Rounding may take a probability this far out of range.
_ROUNDING = 1e-6


class FunctionAdapter(ModelAdapter):
    """`predict(x)`, which returns probabilities, labels or a regression's numbers."""

    def accepts(self, source: object) -> bool:
        is_function = callable(source) and not isinstance(source, type)
        return is_function and not hasattr(source, "fit") and required_arguments(source) != 0  # type: ignore[arg-type]

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        return TargetModel(
            name=name_of(source),
            fitted=partial(FunctionModel.of, source),
            recipe=None,
            why_no_recipe=Message("models.no_recipe.fit"),
        )


@dataclass(frozen=True)
class FunctionModel:
    """A function that predicts, with what is needed to tell which class each column stands for.

    Attributes:
        counts: For each label, how many of the records that it was loaded for are in each class.
    """

    predict: Callable[[Any], Any]
    counts: Sequence[Ints]
    why_unreadable: ClassVar[str] = Message("models.unreadable.function")

    @classmethod
    def of(cls, predict: Callable[[Any], Any], records: Records) -> Self:
        return cls(predict, [np.bincount(label.strata) for label in records.per_label()])

    def outputs(self, records: Records) -> Floats:
        answer, labels = to_pandas(self.predict(records.x_as_given)), records.per_label()
        answers = answers_by_label(answer) if records.label_columns else [answer]
        if len(answers) != len(labels):
            raise ValueError(f"it predicts {len(answers):,} labels, not {len(labels):,}")
        return np.hstack(
            [
                read_answer(each, own, _column_classes(each, own.classes, counts), counts)
                for each, own, counts in zip(answers, labels, self.counts, strict=True)
            ]
        )


def answers_by_label(answer: Any) -> list[Values]:
    """Split a list with an array for each label, or a matrix with a column for each."""
    if isinstance(answer, list | tuple) and hasattr(answer[0], "shape"):
        return [_array(each) for each in answer]
    matrix = _array(answer)
    return list(matrix.reshape(len(matrix), -1).T)


def read_answer(
    answer: Any, records: Records, columns: Values | None, counts: Ints | None = None
) -> Floats:
    """Turn predictions of one label into `Model.outputs`.

    They are numbers, labels, the probability of the later of two classes, or the probabilities of
    the classes in `columns`. `counts` says which two classes a model met, where there are more.
    """
    values, classes = _array(answer), records.classes
    if values.ndim not in (1, 2) or len(values) != len(records):
        raise ValueError(f"it returned shape {values.shape} for {len(records):,} records")
    values = values.reshape(len(values), -1)
    if classes is None:
        numbers = values.astype(np.float64)
        if numbers.shape[1] != 1 or not np.isfinite(numbers).all():
            raise ValueError("it must predict one finite number for each record")
        return numbers
    if columns is None:
        if _are_labels(values, classes):
            return _from_labels(values[:, 0], classes)
        columns = _sorted_classes(
            classes, 2, np.ones(len(classes), int) if counts is None else counts
        )
        values = np.hstack([1 - values.astype(np.float64), values])
    positions = _positions(np.asarray(columns).tolist(), classes)
    if (positions < 0).any():
        raise ValueError("it has classes that the records do not have")
    aligned = np.zeros((len(records), len(classes)))
    aligned[:, positions] = _checked_probabilities(values)
    with np.errstate(divide="ignore"):
        return np.log(aligned)


def _array(answer: Any) -> Values:
    if hasattr(answer, "detach"):
        answer = answer.detach().cpu()
    return np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)


def _column_classes(answer: Any, classes: Values | None, counts: Ints) -> Values | None:
    """Each column's class: the one that it is named after, or else the next in sorted order.

    None for a single column, unless that is all that the model met.
    """
    shape = _array(answer).shape
    width = shape[1] if len(shape) == 2 else 1
    if classes is None or (width == 1 and (len(shape) != 2 or np.count_nonzero(counts) > 1)):
        return None
    names: list[Any] = list(answer.columns) if isinstance(answer, pd.DataFrame) else []
    named = _positions(names, classes)
    if names != list(range(width)) and len(set(named)) == width and (named >= 0).all():
        return classes[named]
    return _sorted_classes(classes, width, counts)


def _sorted_classes(classes: Values, width: int, counts: Ints) -> Values:
    """The `width` classes that a model met, in sorted order."""
    known = np.flatnonzero(counts)
    if width != len(known):
        # The rare classes that only the holdout has come last.
        if width > len(classes) or counts[width:].sum() > UNSEEN_SHARE * counts.sum():
            raise ValueError(f"it gave {width:,} probabilities for {len(classes):,} classes")
        known = np.arange(width)
    return np.sort(classes[known])


def _positions(labels: list[Any], classes: Values) -> Ints:
    position = {label_key(label): i for i, label in enumerate(classes.tolist())}
    return np.array([position.get(label_key(label), -1) for label in labels], dtype=np.int64)


def _are_labels(values: Values, classes: Values) -> bool:
    """Say whether one column holds predicted labels, and not the second class's probability."""
    if values.dtype.kind != "f":
        return True
    are_classes = bool((_positions(np.unique(values).tolist(), classes) >= 0).all())
    could_be_probabilities = len(classes) == 2 and values.min() >= 0 and values.max() <= 1
    return are_classes and (classes.dtype.kind == "f" or not could_be_probabilities)


def _from_labels(predicted: Values, classes: Values) -> Floats:
    codes, distinct = pd.factorize(predicted, use_na_sentinel=False)
    positions = _positions(distinct.tolist(), classes)
    if (positions < 0).any():
        raise ValueError("it predicts labels that the records do not have")
    return np.where(positions[codes, None] == np.arange(len(classes)), 0.0, -np.inf)


def _checked_probabilities(values: Values) -> Floats:
    p = values.astype(np.float64)
    # Probabilities rounded to one decimal can each be 0.05 off.
    slack = min(0.05 * p.shape[1], 0.9) + _ROUNDING
    if not (p.min() >= -_ROUNDING and np.abs(p.sum(axis=1) - 1).max() <= slack):
        raise ValueError("it must return labels, or probabilities that sum to 1")
    return p.clip(0, 1)

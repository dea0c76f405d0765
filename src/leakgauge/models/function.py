"""A model that is a plain function from features to predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from leakgauge.data.labels import UNSEEN_SHARE, label_key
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
        counts: How many of the records that it was loaded for are in each class.
    """

    predict: Callable[[Any], Any]
    counts: Ints
    why_unreadable: ClassVar[str] = Message("models.unreadable.function")

    @classmethod
    def of(cls, predict: Callable[[Any], Any], records: Records) -> Self:
        return cls(predict, np.bincount(records.strata))

    def outputs(self, records: Records) -> Floats:
        answer = self.predict(records.x)
        values = np.asarray(answer.detach().cpu() if hasattr(answer, "detach") else answer)
        if values.ndim not in (1, 2) or len(values) != len(records):
            raise ValueError(f"it returned shape {values.shape} for {len(records):,} records")
        values = values.reshape(len(values), -1)
        if records.classes is None:
            numbers = values.astype(np.float64)
            if numbers.shape[1] != 1 or not np.isfinite(numbers).all():
                raise ValueError("it must predict one finite number for each record")
            return numbers
        if values.shape[1] == 1 and _are_labels(values, records.classes):
            return _from_labels(values[:, 0], records.classes)
        probabilities = _checked_probabilities(values)
        names = list(answer.columns) if isinstance(answer, pd.DataFrame) else []
        aligned = np.zeros((len(records), len(records.classes)))
        aligned[:, self._columns(names, probabilities.shape[1], records.classes)] = probabilities
        with np.errstate(divide="ignore"):
            return np.log(aligned)

    def _columns(self, names: list[Any], width: int, classes: Values) -> Ints:
        """Each column's class: the one that it is named after, or else the next in sorted order."""
        named = _positions(names, classes)
        is_numbered = names == list(range(width))
        if not is_numbered and len(set(named)) == width and (named >= 0).all():
            return named
        known = np.flatnonzero(self.counts)
        if width != len(known):
            # The rare classes that only the holdout has come last.
            if width > len(classes) or self.counts[width:].sum() > UNSEEN_SHARE * self.counts.sum():
                raise ValueError(f"it gave {width:,} probabilities for {len(classes):,} classes")
            known = np.arange(width)
        return known[np.argsort(classes[known])]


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
    if p.shape[1] == 1:
        p = np.hstack([1 - p, p])
    # Probabilities rounded to one decimal can each be 0.05 off.
    slack = min(0.05 * p.shape[1], 0.9) + _ROUNDING
    if not (p.min() >= -_ROUNDING and np.abs(p.sum(axis=1) - 1).max() <= slack):
        raise ValueError("it must return labels, or probabilities that sum to 1")
    return p.clip(0, 1)

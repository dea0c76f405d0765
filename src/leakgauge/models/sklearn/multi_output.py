"""Estimators that predict several labels at once: multi-label classifiers and multi-output ones."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn import linear_model
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.candidates import Candidates, UnreadableModelError
from leakgauge.models.function import answers_by_label, read_answer
from leakgauge.models.sklearn.model import (
    SklearnModel,
    SklearnRecipe,
    final_step,
    fit_estimator,
    library_of,
    walk_estimators,
)
from leakgauge.stats.arrays import Floats, Mask

# Each of their outputs is fitted as it would be alone.
_SEPARABLE = (
    linear_model.LinearRegression,
    linear_model.Ridge,
    linear_model.Lasso,
    linear_model.ElasticNet,
)


@dataclass(frozen=True)
class MultiOutputModel:
    """A fitted estimator with an output for each label.

    Attributes:
        coded: It was fitted on each label's positions among its classes, not on the labels.
    """

    estimator: Any
    wants_polars: bool = False
    coded: bool = False

    @classmethod
    def of(cls, estimator: Any, records: Records, wants_polars: bool) -> Self:
        """Refuse an estimator of one label, whose classes' probabilities could pass for several."""
        probe = records.take(np.arange(min(len(records), 2)))
        shape = np.shape(estimator.predict(probe.x_as_given if wants_polars else probe.x))
        if shape[1:] != (len(records.label_columns),):
            raise InputError(
                f"{len(records.label_columns):,} labels were given, and the model predicts "
                f"{math.prod(shape[1:]):,}. Give those that it was fitted on."
            )
        return cls(estimator, wants_polars)

    def outputs(self, records: Records) -> Floats:
        answers = answers_by_label(self._predict(records))
        labels = self._as_fitted(records).per_label()
        if len(answers) != len(labels):
            raise ValueError(f"it predicts {len(answers):,} labels, not {len(labels):,}")
        classes = getattr(self.estimator, "classes_", None)
        parts = []
        for at, (answer, own) in enumerate(zip(answers, labels, strict=True)):
            met = classes[at] if answer.ndim == 2 and classes is not None else None
            parts.append(read_answer(answer, own, met))
        return np.hstack(parts)

    def components(self, records: Records, declared: Mask) -> Iterator[tuple[Any, Candidates, Any]]:
        """Yield the parts that the attacks on a file can read: those that serve one label."""
        from leakgauge.models.inspection.components import find_components, other_tree_holders

        found = []
        records = self._as_fitted(records)
        parts = list(_per_label(self.estimator))
        for part, own in zip(parts, records.per_label(), strict=False):
            model = SklearnModel(part, getattr(final_step(part), "classes_", None))
            for each in find_components(model, own, declared):
                found.append(each.estimator)
                yield each.estimator, each.candidates, each.reader
        is_linear = any(hasattr(part, "coef_") for part in walk_estimators(self.estimator))
        if (is_linear and not parts) or other_tree_holders(
            SklearnModel(self.estimator, None), found
        ):
            raise UnreadableModelError(Message("models.unreadable.multi_output"))

    def _as_fitted(self, records: Records) -> Records:
        return _with_coded_labels(records) if self.coded else records

    def _predict(self, records: Records) -> Any:
        x = records.x_as_given if self.wants_polars else records.x
        if records.classes is not None and hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(x)
        if records.classes is not None and hasattr(self.estimator, "decision_function"):
            return expit(self.estimator.decision_function(x))
        return self.estimator.predict(x)


@dataclass(frozen=True)
class MultiOutputRecipe:
    """Trains copies of an estimator on all the labels together."""

    single: SklearnRecipe

    def describe(self) -> str:
        return self.single.describe()

    def fit(self, records: Records, seed: int) -> MultiOutputModel:
        estimator = self.single.fresh_copy(seed)
        # XGBoost wants 0, 1, 2, and scikit-learn cannot take text beside numbers.
        kinds = {own.labels.dtype.kind in "biuf" for own in records.per_label()}
        is_xgboost = any(library_of(part) == "xgboost" for part in walk_estimators(estimator))
        coded = records.classes is not None and (is_xgboost or len(kinds) > 1)
        y = (_with_coded_labels(records) if coded else records).label_matrix
        x = records.x_as_given if self.single.wants_polars else records.x
        fit_estimator(estimator, x, y, records.weight)
        return MultiOutputModel(estimator, self.single.wants_polars, coded)


def _with_coded_labels(records: Records) -> Records:
    columns = tuple(
        replace(each, classes=np.arange(len(each.classes)))
        for each in records.label_columns
        if each.classes is not None
    )
    return replace(records, classes=columns[0].classes, label_columns=columns)


def one_copy_per_label(estimator: Any, *, regression: bool) -> Any:
    """Make a built-in model predict several labels, with a copy for each if it cannot itself."""
    last = final_step(estimator)
    if get_tags(last).target_tags.multi_output:
        return estimator
    wrapped = (MultiOutputRegressor if regression else MultiOutputClassifier)(last)
    return wrapped if last is estimator else estimator.set_params(model=wrapped)


def _per_label(estimator: Any) -> Iterator[Any]:
    """Yield a single-output model for each label, if the estimator is only a set of those."""
    if hasattr(estimator, "best_estimator_"):
        yield from _per_label(estimator.best_estimator_)
    elif isinstance(estimator, Pipeline):
        *before, (name, last) = estimator.steps
        yield from (type(estimator)([*before, (name, part)]) for part in _per_label(last))
    elif isinstance(estimator, MultiOutputClassifier | MultiOutputRegressor | OneVsRestClassifier):
        yield from estimator.estimators_
    elif type(estimator) in _SEPARABLE and np.ndim(getattr(estimator, "alpha", 0)) == 0:
        intercepts = np.broadcast_to(estimator.intercept_, len(estimator.coef_))
        for coefficients, intercept in zip(estimator.coef_, intercepts, strict=True):
            part = copy.copy(estimator)
            part.coef_, part.intercept_ = coefficients, intercept
            yield part

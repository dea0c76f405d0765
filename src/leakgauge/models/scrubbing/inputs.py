"""Following the training rows through a composite estimator to each part that predicts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RANSACRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.tree import BaseDecisionTree
from sklearn.utils import _safe_indexing

from leakgauge.data.records import Features, Records
from leakgauge.models.formats.booster import NativeBooster
from leakgauge.models.sklearn.model import library_of

BAGGING = (BaggingClassifier, BaggingRegressor)
ADABOOST = (AdaBoostClassifier, AdaBoostRegressor)
_STACKING = (StackingClassifier, StackingRegressor)
# These hand their input, as it is, to each of `estimators_`, or to `estimator_`.
_SEVERAL = (
    *(VotingClassifier, VotingRegressor, *_STACKING, *ADABOOST),
    *(OneVsRestClassifier, OneVsOneClassifier, OutputCodeClassifier),
)
_ONE = (FixedThresholdClassifier, TunedThresholdClassifierCV, RANSACRegressor)


@dataclass(frozen=True)
class PartInput:
    """A fitted part, and the training rows as they reach it.

    Attributes:
        predicts: False for a transformer, whose trees and weights are not the model's answers.
    """

    part: Any
    x: Features
    predicts: bool


def trace_part_inputs(model: Any, training: Records) -> Iterator[PartInput]:
    """`model` and each part that its predictions run through, in the order in which they do."""
    # A transformer may work in place.
    return _trace(model, training.take(np.arange(len(training))).x, predicts=True)


def _trace(model: Any, x: Features, *, predicts: bool) -> Iterator[PartInput]:
    if not hasattr(model, "get_params"):
        return
    yield PartInput(model, model.encode(x) if isinstance(model, NativeBooster) else x, predicts)
    if isinstance(model, Pipeline):
        for at, (_, step) in enumerate(model.steps, 1):
            if is_sampler(step) or not hasattr(step, "get_params"):
                continue
            last = at == len(model.steps)
            yield from _trace(step, x, predicts=predicts and last)
            x = x if last else step.transform(x)
    else:
        for part, own in _inner(model, x):
            yield from _trace(part, own, predicts=predicts)


def booster_library(part: Any) -> str:
    """The library of a part's class or, for a booster in its own format, that booster's."""
    return part.library if isinstance(part, NativeBooster) else library_of(part)


def is_sampler(step: Any) -> bool:
    """Whether this is a step of imbalanced-learn that only training runs."""
    return hasattr(step, "fit_resample")


def holds_plain_trees(model: Any) -> bool:
    """Whether this is bagging or AdaBoost over single trees, which are scrubbed together."""
    return isinstance(model, BAGGING + ADABOOST) and all(
        isinstance(tree, BaseDecisionTree) for tree in model.estimators_
    )


def _inner(model: Any, x: Features) -> Iterator[tuple[Any, Features]]:
    if holds_plain_trees(model):
        return
    if hasattr(model, "best_estimator_") and not isinstance(model, FrozenEstimator):
        yield model.best_estimator_, x
    elif isinstance(model, FrozenEstimator):
        yield model.estimator, x
    elif isinstance(model, CalibratedClassifierCV):
        yield from ((each.estimator, x) for each in model.calibrated_classifiers_)
    elif isinstance(model, BAGGING):
        for part, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            yield part, _safe_indexing(x, columns, axis=1)
    elif isinstance(model, _SEVERAL):
        yield from ((part, x) for part in model.estimators_)
        if isinstance(model, _STACKING):
            yield model.final_estimator_, model.transform(x)
    elif isinstance(model, _ONE):
        yield model.estimator_, x
    elif isinstance(model, TransformedTargetRegressor):
        yield model.regressor_, x
    elif isinstance(model, RFE):
        yield model.estimator_, model.transform(x)
    elif isinstance(model, FeatureUnion):
        yield from ((part, x) for _, part in model.transformer_list)
    elif isinstance(model, ColumnTransformer):
        for name, part, columns in model.transformers_:
            if model.output_indices_[name].stop > model.output_indices_[name].start:
                yield part, _safe_indexing(x, columns, axis=1)
    elif getattr(model, "_preprocessor", None) is not None:
        # Histogram boosting encodes its own categories.
        yield model._preprocessor, x

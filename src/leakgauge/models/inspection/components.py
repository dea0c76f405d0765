"""Finding the trees and linear models inside a model, with the records as each meets them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import BaseDecisionTree
from sklearn.utils import _safe_indexing

from leakgauge.data.records import Records
from leakgauge.models.base import Model
from leakgauge.models.candidates import Candidates, complete_weights
from leakgauge.models.formats.booster import NativeBooster
from leakgauge.models.inspection import linear
from leakgauge.models.inspection.linear import Stationarity
from leakgauge.models.sklearn.model import SklearnModel, library_of, walk_estimators
from leakgauge.models.trees import cart, catboost, gradient_boosting, lightgbm, xgboost
from leakgauge.models.trees.ensemble import Ensemble
from leakgauge.stats.arrays import Mask

ComponentReader = Callable[[Any, Candidates], Ensemble | Stationarity | None]

_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BAGGING = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)
_ADABOOST = (ensemble.AdaBoostClassifier, ensemble.AdaBoostRegressor)
_VOTING = (ensemble.VotingClassifier, ensemble.VotingRegressor)
_STACKING = (ensemble.StackingClassifier, ensemble.StackingRegressor)
_READERS: dict[tuple[type, ...], ComponentReader] = {
    (BaseDecisionTree,): cart.read_tree,
    _FORESTS: cart.read_forest,
    (
        ensemble.GradientBoostingClassifier,
        ensemble.GradientBoostingRegressor,
    ): gradient_boosting.read_exact,
    (
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
    ): gradient_boosting.read_histogram,
    linear.KINDS: linear.read_linear,
}
_NATIVE_READERS: dict[str, ComponentReader] = {
    "lightgbm": lightgbm.read,
    "xgboost": xgboost.read_native,
    "catboost": catboost.read,
}
# The classes in which libraries keep fitted trees, by package.
_TREE_STORES = {
    "sklearn": ("Tree", "TreePredictor"),
    "xgboost": ("Booster",),
    "lightgbm": ("Booster",),
    "catboost": ("_CatBoost",),
}


@dataclass(frozen=True)
class Component:
    """A tree model or a linear model inside a file."""

    estimator: Any
    candidates: Candidates
    reader: ComponentReader

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def read(self) -> Ensemble | Stationarity | None:
        return self.reader(self.estimator, self.candidates)


def find_components(model: Model | None, records: Records, declared: Mask) -> Iterator[Component]:
    """Each part of `model` that can be read. `declared` marks its training rows in `records`."""
    yield from starmap(Component, getattr(model, "components", lambda *_: ())(records, declared))
    if not isinstance(model, SklearnModel):
        return
    y = records.y
    if model.classes is not None and records.classes is not None:
        position = {label: i for i, label in enumerate(model.classes.tolist())}
        y = np.array([position.get(label, -1) for label in records.classes.tolist()])[y]
    # A transformer may work in place.
    x = records.take(np.arange(len(records))).x
    given = Candidates(x=x, y=y, weight=complete_weights(records), _declared=declared)
    yield from _inside(model.estimator, given)


def _inside(model: Any, given: Candidates) -> Iterator[Component]:
    if isinstance(model, NativeBooster):
        own = replace(given, x=model.encode(given.x), y=model.class_numbers(given.y))
        yield Component(model, own, _NATIVE_READERS[model.library])
    elif reader := _reader(model):
        # A subclass with a `fit` of its own, such as a balanced forest, may draw other rows.
        stock = type(model).fit.__module__.partition(".")[0] in _TREE_STORES
        yield Component(model, given if stock else given.resampled(), reader)
        yield from _inside(getattr(model, "init_", None), replace(given, subset=True))
    elif isinstance(model, Pipeline):
        yield from _inside_pipeline(model, given)
    elif hasattr(model, "best_estimator_"):
        yield from _inside(model.best_estimator_, given)
    elif isinstance(model, FrozenEstimator):
        yield from _inside(model.estimator, replace(given, subset=True))
    elif isinstance(model, CalibratedClassifierCV):
        folds = model.calibrated_classifiers_
        subset = given.subset or len(folds) > 1 or model.cv == "prefit"
        even = len(folds) > 1 and (model.cv is None or isinstance(model.cv, int))
        most = given.most * (1 - even / len(folds))
        for fold in folds:
            yield from _inside(fold.estimator, replace(given, subset=subset, most=most))
    elif isinstance(model, (*_VOTING, *_STACKING)):
        subset = given.subset or getattr(model, "cv", None) == "prefit"
        for each in model.estimators_:
            yield from _inside(each, replace(given, subset=subset))
        if isinstance(model, _STACKING):
            # It was fitted on cross-validated predictions, which are not kept.
            stacked = replace(given, x=model.transform(given.x), altered=True)
            yield from _inside(model.final_estimator_, stacked)
    elif isinstance(model, _BAGGING):
        for each, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            x = np.asarray(_safe_indexing(given.x, columns, axis=1))
            yield from _inside(each, replace(given, x=x, weight=None).resampled())
    elif isinstance(model, _ADABOOST):
        for each in model.estimators_:
            yield from _inside(each, replace(given, altered=True))
    elif isinstance(model, OneVsRestClassifier):
        for k, each in enumerate(model.estimators_, int(len(model.classes_) == 2)):
            yield from _inside(each, replace(given, y=(given.y == k).astype(int)))
    elif isinstance(model, TransformedTargetRegressor):
        y = np.ravel(model.transformer_.transform(given.y[:, None]))
        yield from _inside(model.regressor_, replace(given, y=y))
    elif isinstance(model, RFE):
        yield from _inside(model.estimator_, given.with_features(model.transform(given.x)))
    elif isinstance(model, SelectFromModel | FixedThresholdClassifier | TunedThresholdClassifierCV):
        subset = (
            given.subset or getattr(model, "prefit", False) or not getattr(model, "refit", True)
        )
        yield from _inside(getattr(model, "estimator_", None), replace(given, subset=subset))


def _inside_pipeline(pipeline: Pipeline, given: Candidates) -> Iterator[Component]:
    steps = [step for _, step in pipeline.steps if step not in (None, "passthrough")]
    for at, step in enumerate(steps):
        # Sample weights go to the final step.
        yield from _inside(step, given if at == len(steps) - 1 else replace(given, weight=None))
        if hasattr(step, "fit_resample"):
            removes = getattr(step, "_sampling_type", "") in _ONLY_REMOVE
            given = replace(given, subset=True) if removes else given.resampled()
        elif at < len(steps) - 1:
            altered = given.altered or not all(
                map(_transforms_as_in_training, walk_estimators(step))
            )
            given = replace(given, x=step.transform(given.x), altered=altered)


_ONLY_REMOVE = ("under-sampling", "clean-sampling")
_REPEATABLE = (
    "sklearn.base",
    "sklearn.compose",
    "sklearn.feature_extraction",
    "sklearn.impute._base",
    "sklearn.pipeline",
    "sklearn.preprocessing",
)


def _transforms_as_in_training(step: Any) -> bool:
    """Whether `transform` gives the training rows what `fit_transform` gave, unlike PCA's."""
    method = getattr(type(step), "fit_transform", None)
    known = method is None or method.__module__.startswith(_REPEATABLE)
    return known and not isinstance(step, TargetEncoder)


def _reader(model: Any) -> ComponentReader | None:
    if isinstance(model, (*_BAGGING, *_ADABOOST)):
        if not all(isinstance(each, BaseDecisionTree) for each in model.estimators_):
            return None
        return cart.read_bagging if isinstance(model, _BAGGING) else cart.read_adaboost
    bases = {f"{base.__module__}.{base.__name__}" for base in type(model).__mro__}
    if "xgboost.sklearn.XGBModel" in bases:
        return xgboost.read
    if "lightgbm.sklearn.LGBMModel" in bases:
        return lightgbm.read
    if "catboost.core.CatBoost" in bases:
        return catboost.read
    return next((reader for kinds, reader in _READERS.items() if isinstance(model, kinds)), None)


def other_tree_holders(model: Model | None, found: list[Any]) -> list[str]:
    """The classes of the objects in `model` that hold trees, apart from those in `found`."""
    if not isinstance(model, SklearnModel):
        return []
    seen, holders = {id(each) for each in found}, []
    # A booster's starting model is not among its own trees.
    roots = [model.estimator, *(getattr(each, "init_", None) for each in found)]
    pending = [(root, type(root).__name__) for root in roots]
    while pending:
        item, holder = pending.pop()
        if id(item) in seen or isinstance(item, type | str | bytes | int | float):
            continue
        seen.add(id(item))
        if type(item).__name__ in _TREE_STORES.get(library_of(item).lstrip("_"), ()):
            holders.append(holder)
            continue
        if hasattr(item, "fit") and not isinstance(item, BaseDecisionTree):
            holder = type(item).__name__
        pending += [(inner, holder) for inner in _held(item)]
    return sorted(set(holders))


def _held(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return list(item.values())
    if isinstance(item, np.ndarray):
        return list(item.flat) if item.dtype == object else []
    if isinstance(item, list | tuple | set):
        return list(item)
    if type(item).__name__ == "module":
        return []
    bound = [getattr(item, "__self__", None)] if callable(item) else []
    return [*getattr(item, "__dict__", {}).values(), *bound]

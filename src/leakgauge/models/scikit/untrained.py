"""Turning a fitted estimator back into a recipe that trains on any part of the data."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from leakgauge.models.scikit.parts import library_of, parts


def untrained(model: Any) -> Any:
    """An unfitted copy of `model`, changed only where a plain clone would fail or mislead."""
    fresh = _thawed(model)
    for fitted, part in paired_parts(model, fresh):
        if isinstance(part, ColumnTransformer) and hasattr(fitted, "transformers_"):
            # A selector by dtype could pick other columns from a file than it did in training.
            chosen = {name: columns for name, _, columns in fitted.transformers_}
            part.transformers = [(name, step, chosen[name]) for name, step, _ in part.transformers]
        elif _refuses_unknown(part) and hasattr(fitted, "categories_"):
            # The target answers for every record, so it knows every category: the list says
            # nothing about membership.
            part.categories = [known.copy() for known in fitted.categories_]
        elif (rounds := _rounds_before_stopping(fitted)) is not None:
            # The validation set that stopped it is not at hand.
            stopping = {name: None for name in part.get_params() if "early_stopping" in name}
            part.set_params(n_estimators=rounds, **stopping)

    for part in parts(fresh):
        if isinstance(part, Pipeline):
            part.memory = None
        elif _refuses_unknown(part) and isinstance(part.categories, str):
            if isinstance(part, OneHotEncoder):
                part.set_params(handle_unknown="ignore")
            else:
                part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return fresh


def _thawed(model: Any) -> Any:
    """A clone whose frozen predictors train again; otherwise each reference is the target."""
    if _is_frozen_predictor(model):
        return _thawed(model.estimator)
    fresh = clone(model)
    frozen = {k: v for k, v in fresh.get_params().items() if _is_frozen_predictor(v)}
    return fresh.set_params(**{name: _thawed(part) for name, part in frozen.items()})


def _is_frozen_predictor(part: Any) -> bool:
    return isinstance(part, FrozenEstimator) and hasattr(part, "predict")


def paired_parts(fitted: Any, fresh: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of the fitted model beside its twin in the clone, where the two can be matched."""
    if fitted is fresh or type(fitted) is not type(fresh):
        return
    yield fitted, fresh
    if isinstance(fresh, Pipeline):
        for (_, before), (_, after) in zip(fitted.steps, fresh.steps, strict=True):
            yield from paired_parts(before, after)
    elif isinstance(fresh, ColumnTransformer) and hasattr(fitted, "transformers_"):
        for name, after, _ in fresh.transformers:
            yield from paired_parts(fitted.named_transformers_[name], after)
    elif hasattr(fitted, "best_estimator_"):
        yield from paired_parts(fitted.best_estimator_, fresh.estimator)


def _refuses_unknown(part: Any) -> bool:
    return isinstance(part, OneHotEncoder | OrdinalEncoder) and part.handle_unknown == "error"


def _rounds_before_stopping(fitted: Any) -> int | None:
    if library_of(fitted) == "xgboost" and hasattr(fitted, "best_iteration"):
        return int(fitted.best_iteration) + 1
    if library_of(fitted) == "lightgbm" and getattr(fitted, "best_iteration_", None):
        return int(fitted.best_iteration_)
    return None

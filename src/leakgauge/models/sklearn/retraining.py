"""Make an unfitted copy of a fitted estimator, in which nothing that was learned is left."""

import inspect
from collections.abc import Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer


def clone_unfrozen(item: Any) -> Any:
    """Clone an estimator, or a container of them, so that its frozen parts train again.

    `clone` leaves those fitted. Every reference would then hold what the target learned from its
    members, and the attacks would take that for a property of the records.
    """
    if type(item) in (list, tuple):
        return type(item)(map(clone_unfrozen, item))
    if type(item) is dict:
        return {key: clone_unfrozen(value) for key, value in item.items()}
    if not _is_estimator(item):
        return item
    if (inner := frozen_content(item)) is not None:
        return clone_unfrozen(inner)
    fresh = clone(item)
    if fresh is item or _learned_attributes(fresh):
        fresh = type(item)(**clone(item.get_params(deep=False), safe=False))
    for name, value in fresh.get_params(deep=False).items():
        if next(_estimators_among(value), None) is not None:
            fresh.set_params(**{name: clone_unfrozen(value)})
        elif name == "prefit" and value is True:
            fresh.set_params(prefit=False)
        elif name == "cv" and isinstance(value, str) and value == "prefit":
            fresh.set_params(cv=None)
            if "refit" in fresh.get_params(deep=False):
                fresh.set_params(refit=True)
    return fresh


def frozen_content(part: Any) -> Any:
    """Return the fitted estimator that `part` only wraps to keep it from training, or None."""
    if isinstance(part, FrozenEstimator):
        return part.estimator
    if isinstance(part, FunctionTransformer) and isinstance(part.func, MethodType):
        owner = part.func.__self__
        return owner if _is_estimator(owner) and part.func.__name__ == "transform" else None
    if _is_estimator(part) and _clones_itself(part):
        settings = list(part.get_params(deep=False).values())
        if len(settings) == 1 and _is_estimator(settings[0]):
            return settings[0]
    return None


def fitted_leftovers(parts: Iterator[Any]) -> list[str]:
    """Name the fitted estimators that the unfitted `parts` still reach, as through a function."""
    settings = (value for part in parts for value in part.get_params(deep=False).values())
    found = {
        type(held).__name__
        for value in settings
        for held in _estimators_among(_held_by(value))
        if _has_learned(held)
    }
    return sorted(found)


def _held_by(value: Any) -> list[Any]:
    """What a setting holds that `clone` does not reset."""
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, partial):
        return [*_held_by(value.func), *value.args, value.keywords]
    if isinstance(value, FunctionType):
        try:
            used = inspect.getclosurevars(value)
        except ValueError:
            return []
        return [dict(used.nonlocals), dict(used.globals), value.__defaults__]
    return [] if _is_estimator(value) else list(getattr(value, "__dict__", {}).values())


def _estimators_among(value: Any) -> Iterator[Any]:
    if _is_estimator(value):
        yield value
    elif type(value) in (list, tuple, dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _estimators_among(each)


def _is_estimator(item: Any) -> bool:
    return hasattr(item, "get_params") and not isinstance(item, type)


def _clones_itself(part: Any) -> bool:
    method = getattr(type(part), "__sklearn_clone__", None)
    return (
        method is not None and not method.__module__.startswith("sklearn.") and clone(part) is part
    )


def _learned_attributes(estimator: Any) -> list[str]:
    names = getattr(estimator, "__dict__", ())
    return [name for name in names if name.endswith("_") and not name.startswith("_")]


def _has_learned(estimator: Any) -> bool:
    parts = _estimators_among(estimator.get_params(deep=False))
    return bool(_learned_attributes(estimator)) or any(map(_has_learned, parts))

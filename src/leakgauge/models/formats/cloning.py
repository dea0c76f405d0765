"""Letting `sklearn.base.clone` copy CatBoost's estimators.

`clone` checks that each setting comes back as the very object that was given, and CatBoost hands
back a deep copy. So one with a list, such as `cat_features`, is refused.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any, Self


class _SharedList(list[Any]):
    def __deepcopy__(self, memo: object) -> Self:
        return self


class _SharedDict(dict[Any, Any]):
    def __deepcopy__(self, memo: object) -> Self:
        return self


def clonable(model: Any, walk: Callable[[Any], Iterable[Any]]) -> Any:
    """`model` or, if `walk` finds CatBoost's estimators in it, a copy that `clone` accepts."""
    if not any(map(_is_catboost, walk(model))):
        return model
    model = copy.deepcopy(model)
    for part in filter(_is_catboost, walk(model)):
        part._init_params = {name: _shared(value) for name, value in part._init_params.items()}
    return model


def _is_catboost(part: Any) -> bool:
    return any(base.__module__ == "catboost.core" for base in type(part).__mro__)


def _shared(value: Any) -> Any:
    if isinstance(value, dict):
        return _SharedDict(value)
    is_array = getattr(value, "ndim", 0) > 0
    return (
        _SharedList(value.tolist() if is_array else value)
        if is_array or isinstance(value, list)
        else value
    )

"""Looking inside a composite estimator."""

from collections.abc import Iterator
from typing import Any

# Attributes in which scikit-learn keeps training rows, or a reversible transform of them.
_ROW_STORES = ("_fit_X", "support_vectors_", "X_train_", "X_fit_", "X_", "component_indices_")


def parts(root: Any) -> Iterator[Any]:
    """`root` and every estimator that it holds, however deep, each once and in a fixed order."""
    seen: set[int] = set()
    pending = [root]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, type):
            continue
        seen.add(id(item))
        if hasattr(item, "get_params"):
            yield item
        if isinstance(item, list | tuple):
            pending.extend(reversed(item))
        elif isinstance(item, dict):
            pending.extend(reversed(item.values()))
        elif hasattr(item, "get_params") or library_of(item) == "sklearn":
            pending.extend(reversed(getattr(item, "__dict__", {}).values()))


def final_step(model: Any) -> Any:
    """The estimator that makes the prediction, inside any Pipeline or search."""
    if hasattr(model, "best_estimator_"):
        return final_step(model.best_estimator_)
    return final_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def library_of(item: object) -> str:
    return type(item).__module__.partition(".")[0]


def row_stores(fitted: Any) -> list[str]:
    """The kinds of estimator inside `fitted` that hold training rows."""
    holders = (
        type(part).__name__
        for part in parts(fitted)
        if any(vars(part).get(name) is not None for name in _ROW_STORES)
    )
    return sorted(set(holders))

"""Looking inside a composite estimator."""

from collections.abc import Iterator
from typing import Any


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

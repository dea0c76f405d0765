"""Measure what a model gives away about its training data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leakgauge.api.audit import audit
    from leakgauge.api.report import Report
    from leakgauge.core.errors import InputError

__all__ = ["InputError", "Report", "audit"]

# Each is imported on first use, so that `leakgauge --help` does not wait for scikit-learn.
_HOMES = {"InputError": "core.errors", "Report": "api.report", "audit": "api.audit"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

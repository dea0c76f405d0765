"""Measure what a model gives away about its training data."""

import ast
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leakgauge.attacks.membership.custom import AttackView as AttackView
    from leakgauge.commands.registry import *  # noqa: F403
    from leakgauge.errors import InputError as InputError
    from leakgauge.report.result import Report as Report


@cache
def _homes() -> dict[str, tuple[str, str]]:
    """The module and name behind each public name, from the imports that type checkers read."""
    here = Path(__file__)
    return {
        alias.asname: (node.module, alias.name)
        for file in (here, here.parent / "commands" / "registry.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
        if alias.asname
    }


# Each is imported on first use, so that `leakgauge --help` does not wait for scikit-learn.
def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "__all__":
        return sorted(_homes())
    if name in _homes():
        module, attribute = _homes()[name]
        return getattr(import_module(module), attribute)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*sorted(_homes()), "__version__"]

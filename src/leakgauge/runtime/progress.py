"""Progress reports from long steps, to whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class ProgressStep:
    """How far one named step has come."""

    name: str
    done: int = 0
    total: int = 1
    seconds_left: float | None = None


Progress: TypeAlias = Callable[[ProgressStep], None]


def silent(step: ProgressStep) -> None:
    """Show no progress."""

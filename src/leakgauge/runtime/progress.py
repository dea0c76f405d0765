"""How long steps tell whoever is watching how far they are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class ProgressStep:
    name: str
    done: int = 0
    total: int = 1
    seconds_left: float | None = None


Progress: TypeAlias = Callable[[ProgressStep], None]


def silent(step: ProgressStep) -> None:
    """Show no progress."""

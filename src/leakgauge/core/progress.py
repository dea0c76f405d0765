"""How long steps tell whoever is watching how far they are."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with a step's name, the parts done and the parts in all."""


def silent(step: str, done: int, total: int) -> None:
    """Show no progress."""

"""What the user asked to have tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from leakgauge.errors import InputError
from leakgauge.models.target import LoadOptions
from leakgauge.models.torch.hardening import NONE, Hardening
from leakgauge.runtime import validation

MAX_DEFENCES = 32
MAX_RECORDS = 100_000
MAX_ITERATIONS = 10_000
# Below this, float32 cannot tell a step from no step.
_LEAST_RADIUS = 1e-4


@dataclass(frozen=True, kw_only=True)
class RobustnessRequest:
    """See `leakgauge.robustness` for each field. The first of `defences` is always none."""

    model: Any
    options: LoadOptions
    radius: float
    defences: tuple[Hardening, ...]
    records: int
    iterations: int
    seed: int
    jobs: int | None


def checked_radius(radius: Any) -> float:
    if isinstance(radius, int | float) and 1 < radius <= 255:
        raise InputError(
            f"--radius is on a scale from 0 to 1, not {radius:g}. For {radius:g} levels of 255, "
            f"write {radius / 255:.4f}."
        )
    if validation.positive("--radius", radius, 1) < _LEAST_RADIUS:
        raise InputError(f"--radius must be at least {_LEAST_RADIUS:g}, not {radius:g}.")
    return float(radius)


def defences_of(texts: Sequence[str], radius: float) -> tuple[Hardening, ...]:
    defences = tuple(dict.fromkeys(Hardening.parse(text, radius) for text in (NONE, *texts)))
    validation.whole("The number of defences", len(defences), 1, MAX_DEFENCES)
    return defences

"""Checks on settings, with messages that name the flag."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from leakgauge.errors import InputError, quote, suggestion


def whole(flag: str, value: object, low: int, high: int | None = None) -> int:
    """Return `value` if it is a whole number from `low` to `high`, or raise InputError."""
    if not isinstance(value, Integral) or int(value) < low or (high and int(value) > high):
        span = f"from {low:,} to {high:,}" if high else f"of {low:,} or more"
        raise InputError(f"{flag} must be a whole number {span}, not {value!r}.")
    return int(value)


def positive(flag: str, value: object, high: float = math.inf) -> float:
    """Return `value` if it is finite, above 0 and at most `high`, or raise InputError."""
    if not (isinstance(value, Real) and 0 < float(value) <= high and math.isfinite(value)):
        span = f"above 0 and at most {high:,g}" if high < math.inf else "above 0"
        raise InputError(f"{flag} must be a finite number {span}, not {value!r}.")
    return float(value)


def fraction(flag: str, value: object, *, zero: bool = False) -> float:
    """Return `value` if it is between 0 and 1, or raise InputError. `zero` allows 0 too."""
    if not (isinstance(value, Real) and (0 < float(value) < 1 or (zero and value == 0))):
        raise InputError(
            f"{flag} must be a fraction between 0 and 1, not {value}: write 0.01 for 1%."
        )
    return float(value)


def one_of(flag: str, value: object, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{flag} cannot be {quote(value)}. {suggestion(value, known)}")
    return value


def running(seed: object, jobs: object = None) -> None:
    """Check --seed and --jobs, which every command shares."""
    whole("--seed", seed, 0)
    if jobs not in (None, -1):
        whole("--jobs", jobs, 1, 1024)

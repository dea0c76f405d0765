"""What the attacker is asked."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

from leakgauge.errors import InputError
from leakgauge.runtime import validation

TARGETS = ("attribute", "property", "distribution", "membership")
MAX_ROUNDS = 200
FEWEST_TRIALS, MAX_TRIALS = 100, 100_000


@dataclass(frozen=True, kw_only=True)
class InferenceQuestion:
    """The user's flags, checked as far as they can be without the data.

    Attributes:
        value: The one value of the secret that counts, against all others.
        trials: The plays to score. None leaves it to their cost.
    """

    target: str
    secret: str | None = None
    value: str | None = None
    threshold: float | None = None
    rounds: int = 1
    trials: int | None = None

    @classmethod
    def of(
        cls,
        *,
        target: object,
        secret: str | None,
        value: object,
        threshold: object,
        rounds: object,
        trials: object,
    ) -> Self:
        asked = validation.one_of("--target", target, TARGETS)
        if isinstance(secret, list | tuple):
            raise InputError("--secret takes one column here. Run it once for each secret.")
        if asked != "membership" and secret is None:
            raise InputError(f"--target {asked} needs the column to infer. Name it with --secret.")
        if asked == "membership" and (value is not None or threshold is not None):
            raise InputError("--target membership takes no --value or --threshold. Leave them out.")
        if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
            raise InputError(f"--threshold must be a finite number, not {threshold!r}.")
        if asked == "distribution" and threshold is not None:
            raise InputError("--threshold asks yes or no, so it goes with --target property.")
        if trials is not None:
            trials = validation.whole("--trials", trials, FEWEST_TRIALS, MAX_TRIALS)
        return cls(
            target=asked,
            secret=None if asked == "membership" else secret,
            value=None if value is None else str(value),
            threshold=None if threshold is None else float(threshold),
            rounds=validation.whole("--rounds", rounds, 1, MAX_ROUNDS),
            trials=trials,
        )

    @property
    def mixed(self) -> bool:
        """Whether it is about a statistic of a client's records, which differ in the secret."""
        past = self.target == "property" and self.threshold is not None
        return past or self.target == "distribution"

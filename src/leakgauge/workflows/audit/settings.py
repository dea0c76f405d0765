"""The choices that shape an audit."""

from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path

from leakgauge.core.errors import InputError, quote, suggestion
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress
from leakgauge.models.references.layout import check_count

MAX_REPEATS = 100
RELEASES = ("model", "predictions")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """See `leakgauge.audit` for each field."""

    references: int
    repeats: int
    prior: float
    by: tuple[str, ...]
    release: str
    policy: Policy
    include_records: bool
    sample: int
    cache: Path | None
    scheduler: str | None
    device: str
    seed: int
    jobs: int | None
    progress: Progress

    def __post_init__(self) -> None:
        _whole("--references", self.references, 0, None)
        check_count(self.references)
        _whole("--repeats", self.repeats, 1, MAX_REPEATS)
        _whole("--sample", self.sample, 1000, None)
        _whole("--seed", self.seed, 0, None)
        if self.jobs not in (None, -1):
            _whole("--jobs", self.jobs, 1, 1024)
        if not (isinstance(self.prior, Real) and 0 < self.prior < 1):
            raise InputError(
                f"--prior must be a fraction between 0 and 1, not {self.prior}: write 0.01 for 1%."
            )
        if self.release not in RELEASES:
            remedy = suggestion(self.release, RELEASES)
            raise InputError(f"--release cannot be {quote(self.release)}. {remedy}")

    @property
    def file_released(self) -> bool:
        return self.release == "model"


def _whole(flag: str, value: object, low: int, high: int | None) -> None:
    if not isinstance(value, Integral) or int(value) < low or (high and int(value) > high):
        span = f"from {low} to {high}" if high else f"of {low} or more"
        raise InputError(f"{flag} must be a whole number {span}, not {value!r}.")

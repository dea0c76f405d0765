"""A figure together with how well it is known."""

from collections.abc import Callable
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidatorFunctionWrapHandler, WrapValidator

from leakgauge.messages import Message


def _keep_message(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    return value if isinstance(value, Message) else validate(value)


KEEP_MESSAGE = WrapValidator(_keep_message)
Text = Annotated[str, KEEP_MESSAGE]
"""A field of text for people. pydantic would turn a `Message` in a `str` field into a string."""


def is_none(value: object) -> bool:
    return value is None


class FrozenModel(BaseModel):
    """Base of everything in a report: immutable, and free of NaN so that the JSON is strict."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Estimate(FrozenModel):
    """A figure, its 95% interval and its sample size."""

    value: float | None
    """Null when the figure could not be measured."""
    low: float | None
    """Null, like `high`, when the figure is exact or is itself a bound."""
    high: float | None
    n: int | None
    needed: int | None = Field(default=None, exclude_if=is_none)
    """The sample size that would give a figure, where there was too little data."""
    note: Text | None = Field(default=None, exclude_if=is_none)

    @classmethod
    def exact(cls, value: float, n: int | None = None, *, note: str | None = None) -> Self:
        return cls(value=value, low=None, high=None, n=n, note=note)

    @classmethod
    def missing(cls, note: str, *, n: int | None = None, needed: int | None = None) -> Self:
        return cls(value=None, low=None, high=None, n=n, needed=needed, note=note)

    def above(self, limit: float) -> bool:
        """Whether the whole interval lies above `limit`. A missing figure lies nowhere."""
        low = self.value if self.low is None else self.low
        return low is not None and low > limit

    def below(self, limit: float) -> bool:
        """Whether the whole interval lies below `limit`."""
        high = self.value if self.high is None else self.high
        return high is not None and high < limit

    def within(self, low: float | None, high: float | None) -> bool:
        """Whether the whole interval lies between the given ends, which count as inside."""
        ends = [end for end in (self.value, self.low, self.high) if end is not None]
        return (
            self.value is not None
            and (low is None or min(ends) >= low)
            and (high is None or max(ends) <= high)
        )

    def through(self, increasing: Callable[[float], float]) -> Self:
        """The estimate of an increasing function of this figure, with the same coverage."""
        ends = {"value": self.value, "low": self.low, "high": self.high}
        return self.model_copy(
            update={key: float(increasing(end)) for key, end in ends.items() if end is not None}
        )

"""Holding an estimate to a limit, with three outcomes: pass, fail or inconclusive."""

from dataclasses import dataclass
from typing import Literal

from leakgauge.stats.estimate import Estimate, FrozenModel

Verdict = Literal["pass", "fail", "inconclusive"]


class Limit(FrozenModel):
    """A bound on a metric, and how the metric fared against it."""

    metric: str
    min: float | None
    max: float | None
    source: Literal["default", "policy"]
    status: Verdict


@dataclass(frozen=True, kw_only=True)
class Bound:
    """The range that a metric must stay in, and whether it is a default or the user's own."""

    min: float | None = None
    max: float | None = None
    source: Literal["default", "policy"] = "policy"

    def judge(self, estimate: Estimate) -> Verdict:
        """Fail when the interval lies beyond the bound, pass when it lies inside."""
        if self.max is not None and estimate.above(self.max):
            return "fail"
        if self.min is not None and estimate.below(self.min):
            return "fail"
        return "pass" if estimate.within(self.min, self.max) else "inconclusive"

    def record(self, metric: str, status: Verdict) -> Limit:
        """Return the bound and its outcome for `metric`, as a report stores them."""
        return Limit(metric=metric, min=self.min, max=self.max, source=self.source, status=status)

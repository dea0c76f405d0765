"""A scan's options, together with its limits and progress display."""

import math
from dataclasses import dataclass
from typing import Self

from leakgauge.commands.context import RunContext
from leakgauge.commands.scan.command import ScanOptions
from leakgauge.data.tables import limits
from leakgauge.report.policy import Policy
from leakgauge.runtime.progress import Progress
from leakgauge.runtime.validation import whole
from leakgauge.stats.limits import Bound

_K = ("anonymity", "k")


@dataclass(frozen=True, kw_only=True)
class ScanSettings:
    """The options, limits and progress display of one scan."""

    options: ScanOptions
    policy: Policy
    progress: Progress

    @classmethod
    def of(cls, options: ScanOptions, run: RunContext) -> Self:
        """Build the settings, with `--k` as the limit on k. It cannot loosen a policy's limit."""
        policy = run.policy
        if options.k is not None:
            k, before = whole("--k", options.k, 1, limits.MAX_ROWS), policy.bounds[_K]
            least = max(k, before.min or 1) if before.source == "policy" else k
            policy = Policy({**policy.bounds, _K: Bound(min=least, max=before.max)})
        return cls(options=options, policy=policy, progress=run.progress)

    @property
    def k(self) -> int:
        """The smallest group that passes."""
        return max(1, math.ceil(self.policy.bounds[_K].min or 1))

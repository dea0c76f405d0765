"""The limits that findings are held to."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from leakgauge.errors import InputError, quote, suggestion
from leakgauge.evaluation.metric_names import TPR_1, WORST_GROUP
from leakgauge.report.metrics import METRICS
from leakgauge.runtime.files import read_toml
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound, Limit

_EXAMPLE = f"A limit reads: membership.{TPR_1}.max = 0.05"
_MAX_DEPTH = 6


def _default_bounds() -> dict[tuple[str, str], Bound]:
    return {
        (finding, name): Bound(
            min=metric.default if metric.bound == "min" else None,
            max=metric.default if metric.bound == "max" else None,
            source="default",
        )
        for finding, metrics in METRICS.items()
        for name, metric in metrics.items()
        if metric.default is not None
    }


@dataclass(frozen=True)
class Policy:
    """Bounds by finding and metric: the defaults, and whatever the user's policy changes."""

    bounds: Mapping[tuple[str, str], Bound]

    @classmethod
    def load(cls, source: str | Path | Mapping[str, object] | None) -> Self:
        """Read a TOML file, or a mapping of the same shape. None gives the defaults."""
        if source is None or isinstance(source, Mapping):
            name, content = "policy", source or {}
        else:
            name, content = Path(source).name, read_toml(Path(source), "--policy", _EXAMPLE)
        bounds = _default_bounds()
        for key, value in _flatten(content, name):
            if key == "format":
                if value != 1:
                    raise InputError(f"{name}: format {quote(value)} needs a newer leakgauge.")
                continue
            finding, metric, end, limit = _parse(key, value, name)
            before = bounds.get((finding, metric), Bound())
            low, high = (limit, before.max) if end == "min" else (before.min, limit)
            if low is not None and high is not None and low > high:
                raise InputError(f"{name}: {finding}.{metric} has a min above its max. Change one.")
            bounds[finding, metric] = Bound(min=low, max=high)
        return cls(bounds)

    @property
    def given(self) -> dict[tuple[str, str], Bound]:
        """The bounds that are not defaults."""
        return {key: bound for key, bound in self.bounds.items() if bound.source == "policy"}

    @property
    def for_groups(self) -> Bound:
        """The limit for a group's TPR: by default, the one that holds for everyone together."""
        bounds = self.of("membership")
        return bounds.get(WORST_GROUP) or Bound(max=bounds[TPR_1].max, source="default")

    def as_mapping(self) -> dict[str, object]:
        """What `load` would read as this policy."""
        return {
            ".".join((*key, end)): limit
            for key, bound in self.given.items()
            for end, limit in (("min", bound.min), ("max", bound.max))
            if limit is not None
        }

    def under(self, other: Self) -> Self:
        """With each limit that `other` gives in place of this one's."""
        return self.load(self.as_mapping() | other.as_mapping())

    def tightened(self, finding: str, most: Mapping[str, float]) -> Self:
        """With these maximums, wherever this policy has no lower one."""
        now = {metric: bound.max for metric, bound in self.of(finding).items()}
        lower = {
            f"{finding}.{metric}.max": limit
            for metric, limit in most.items()
            if (before := now.get(metric)) is None or limit < before
        }
        return self.under(self.load(lower))

    def without_defaults(self, finding: str, *metrics: str) -> Self:
        """Drop the default limits of metrics that only another command gives this finding."""
        dropped = {(finding, metric) for metric in metrics} - self.given.keys()
        return type(self)({key: each for key, each in self.bounds.items() if key not in dropped})

    def of(self, finding: str) -> dict[str, Bound]:
        return {metric: bound for (name, metric), bound in self.bounds.items() if name == finding}

    def judge(self, finding: str, metrics: Mapping[str, Estimate]) -> list[Limit]:
        """Hold each bounded metric to its bound. One that was not measured never passes."""
        return [
            bound.record(name, bound.judge(metrics[name]) if name in metrics else "inconclusive")
            for name, bound in self.of(finding).items()
        ]


def _flatten(
    table: Mapping[str, object], name: str, path: tuple[str, ...] = ()
) -> Iterator[tuple[str, object]]:
    """Join nested keys with dots, so that it makes no odds whether `0.01` in a name is quoted."""
    if len(path) > _MAX_DEPTH:
        raise InputError(f"{name}: {quote('.'.join(path))} is nested too deeply to be a limit.")
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, name, (*path, str(key)))
        else:
            yield ".".join((*path, str(key))), value


def _parse(key: str, value: object, name: str) -> tuple[str, str, str, float]:
    finding, _, rest = key.partition(".")
    if finding not in METRICS:
        raise InputError(
            f"{name}: {quote(key)} does not start with a finding. {suggestion(finding, METRICS)}"
        )
    known = {metric: about for metric, about in METRICS[finding].items() if about.bound}
    metric, _, end = rest.rpartition(".")
    if end not in ("min", "max"):
        metric, end = rest, ""
    if metric not in known:
        raise InputError(
            f"{name}: {finding} has no metric {quote(metric)}. {suggestion(metric, known)}"
        )
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(f"{name}: {key} must be a number such as 0.05, not {quote(value)}.")
    if value > known[metric].top:
        raise InputError(f"{name}: {key} is {value:g}, but rates are fractions: write 0.05 for 5%.")
    return finding, metric, end or str(known[metric].bound), float(value)

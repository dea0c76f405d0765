"""Laying out a finding's figures, the same way for every renderer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from leakgauge.report.formatting import bounds, figure, interval
from leakgauge.report.schema import Finding, Legend, ReportData, Row
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit


@dataclass(frozen=True)
class Cell:
    """A figure as text, with its interval or the reason that it is missing."""

    value: str
    detail: str = ""


def legend_of(finding: Finding, metric: str) -> Legend:
    return finding.legend.get(metric) or Legend(label=metric, unit="number")


def cell(finding: Finding, metric: str, estimate: Estimate | None) -> Cell:
    if estimate is None:
        return Cell("")
    if estimate.value is None:
        return Cell("–", f"needs {estimate.needed:,}" if estimate.needed else "")
    unit = legend_of(finding, metric).unit
    return Cell(figure(estimate.value, unit), interval(estimate, unit))


def columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(metric for row in rows for metric in row.metrics))


def bound(finding: Finding, limit: Limit) -> str:
    return bounds(limit, legend_of(finding, limit.metric).unit)


def next_steps(report: ReportData) -> list[str]:
    return list(dict.fromkeys(step for f in report.findings.values() for step in f.next_steps))


def provenance_lines(tree: Mapping[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Provenance as pairs of a name and a text. Versions and settings take one line each."""
    for key, value in tree.items():
        name = prefix + (key if "." in key else key.replace("_", " "))
        if isinstance(value, dict) and key in ("versions", "settings"):
            yield name, "; ".join(f"{inner} {text}" for inner, text in provenance_lines(value))
        elif isinstance(value, dict):
            yield from provenance_lines(value, "" if key == "parts" else f"{name} ")
        elif isinstance(value, bool):
            yield name, "yes" if value else "no"
        elif value not in (None, []):
            yield name, ", ".join(map(str, value)) if isinstance(value, list) else str(value)

"""The finding builder: the only code that sets a finding's status.

`judge` turns figures, limits and controls into a status, and `build_finding` adds the words, which
may depend on it. Evidence that comes later goes through `revise_finding`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from leakgauge.report.metrics import legend
from leakgauge.report.policy import Policy
from leakgauge.report.schema import (
    Control,
    Finding,
    FindingTable,
    Gallery,
    Legend,
    Plot,
    ProtectedUnit,
    ReportWarning,
    Row,
    Status,
    worst,
)
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """A finding's evidence and the status that follows from it. Only `judge` makes one.

    Attributes:
        blockers: The controls that rule out a pass, shared ones included.
    """

    finding_id: str
    status: Status
    metrics: dict[str, Estimate]
    limits: list[Limit]
    controls: list[Control]
    blockers: list[Control]


class FindingContent(TypedDict, total=False):
    """The fields of a `Finding` that have no bearing on its status."""

    title: str
    summary: str
    meaning: str
    next_steps: list[str]
    protected_unit: ProtectedUnit | None
    threat_model: dict[str, str]
    rows: list[Row]
    rows_title: str
    rows_note: str
    tables: list[FindingTable]
    plots: list[Plot]
    galleries: list[Gallery]
    not_tested: list[str]
    legend: dict[str, Legend]


def judge(
    finding_id: str,
    metrics: Mapping[str, Estimate],
    limits: Policy | Sequence[Limit],
    *,
    controls: Iterable[Control] = (),
    shared_controls: Iterable[Control] = (),
    violated: bool = False,
    unsettled: bool = False,
    skipped: bool = False,
    one_sided: bool = False,
    limits_decide: bool = True,
) -> Judgement:
    """Decide a finding's status.

    It takes the worst outcome of its limits, and cannot pass while a control is raised. With no
    limit it is only "measured".

    Args:
        limits: The policy, or the limits if they were judged on more than these metrics, such as
            on every attack tried.
        shared_controls: Controls that another finding shows, but that this one rests on too.
        violated: A fault was found that needs no limit, such as a stored training row: a fail.
        unsettled: A verdict is owed and the evidence cannot give a pass: at best inconclusive.
        skipped: The check did not run. A limit that it should have met is left inconclusive.
        one_sided: The test can only find faults, so short of a fail it is "measured".
        limits_decide: False where the limits are only shown, as for a candidate that was rejected.
    """
    judged = limits.judge(finding_id, metrics) if isinstance(limits, Policy) else list(limits)
    own = list(controls)
    blockers = raised_controls([*own, *shared_controls])
    outcomes: list[str] = [limit.status for limit in judged if limits_decide]
    outcomes += ["fail"] * violated + ["inconclusive"] * unsettled
    status: Status = worst(outcomes) or ("skipped" if skipped else "measured")
    if status == "pass" and (blockers or skipped):
        status = "inconclusive"
    if one_sided and status != "fail":
        status = "measured"
    return Judgement(
        finding_id=finding_id,
        status=status,
        metrics=dict(metrics),
        limits=judged,
        controls=own,
        blockers=blockers,
    )


def build_finding(
    judgement: Judgement,
    *,
    steps: Mapping[Status, Sequence[str]] | None = None,
    **content: Unpack[FindingContent],
) -> Finding:
    """Make the finding, with a label and a unit for each metric that it shows or is held to.

    Args:
        steps: By status, what to do before the content's own `next_steps`.
        content: It needs at least a title and a summary. A `legend` replaces the usual labels.
    """
    first = (steps or {}).get(judgement.status, ())
    content["next_steps"] = [*first, *content.get("next_steps", ())]
    finding = Finding(
        status=judgement.status,
        metrics=judgement.metrics,
        limits=judgement.limits,
        controls=judgement.controls,
        **content,
    )
    if "legend" in content:
        return finding
    return finding.model_copy(update={"legend": _legend(judgement.finding_id, finding)})


def revise_finding(
    finding: Finding,
    *,
    finding_id: str | None = None,
    controls: Iterable[Control] = (),
    violated: bool = False,
    unsettled: bool = False,
    **content: Unpack[FindingContent],
) -> Finding:
    """Add later evidence to a finding, which can only make its status worse.

    Args:
        finding_id: Needed for a new table, whose metrics must be labelled.
        controls: Further controls. One that is raised takes a pass away.
        violated: As for `judge`, like `unsettled`.
        content: Fields to replace.
    """
    added = list(controls)
    unsettled = unsettled or (finding.status == "pass" and bool(raised_controls(added)))
    outcomes = [finding.status, *["fail"] * violated, *["inconclusive"] * unsettled]
    status = worst(outcomes) or finding.status
    update = {**content, "status": status, "controls": [*finding.controls, *added]}
    revised = finding.model_copy(update=update)
    if finding_id is None:
        return revised
    return revised.model_copy(update={"legend": _legend(finding_id, revised)})


def _legend(finding_id: str, finding: Finding) -> dict[str, Legend]:
    """A label and a unit for each metric that the finding shows or is held to."""
    rows = [*finding.rows, *(row for table in finding.tables for row in table.rows)]
    bounded = {limit.metric: Estimate.missing("") for limit in finding.limits}
    return legend(finding_id, bounded | finding.metrics, rows)


def raised_controls(controls: Iterable[Control]) -> list[Control]:
    """The controls that rule out a pass."""
    return [control for control in controls if control.outcome == "raised"]


def report_warnings(warnings: Iterable[tuple[str, str]]) -> list[ReportWarning]:
    """Put warnings from the layers below, each a code and a message, in the report's form."""
    return [ReportWarning(code=code, message=message) for code, message in warnings]

"""Checking a claimed differential-privacy ε against audits of the same model."""

from collections.abc import Iterator, Sequence

from leakgauge.messages import Message, sentences
from leakgauge.report.builder import raised_controls, revise_finding
from leakgauge.report.schema import Control, Finding, ReportData
from leakgauge.runtime.versions import flatten_provenance
from leakgauge.stats.limits import Verdict

_NOT_FOR_PEOPLE = Control(
    code="record_level_epsilon",
    title=Message("guarantee.record_level.title"),
    outcome="raised",
    message=Message("guarantee.record_level.message"),
    remedy=Message("guarantee.record_level.remedy"),
)


def check_dp_claim(claim: ReportData, audits: Sequence[ReportData], *, people: bool) -> ReportData:
    """Return `claim` with a raised control for each reason to doubt its ε.

    The reasons are an ε for one record where `people` are to be protected, a described run that
    does not fit the audited data, and an attack whose lower bound on ε is above the claim.
    """
    finding = claim.findings["guarantee"]
    proven = finding.metrics.get("epsilon_person") or finding.metrics.get("epsilon")
    if proven is None or proven.value is None:
        return claim
    by_record = "epsilon_person" not in finding.metrics and finding.protected_unit == "record"
    if people and by_record:
        finding = _add_doubt(finding, _NOT_FOR_PEOPLE, "inconclusive" if finding.limits else None)
    if mismatch := next(_mismatches(claim, audits), None):
        control = Control(
            code="wrong_run",
            title=Message("guarantee.wrong_run.title"),
            outcome="raised",
            message=mismatch,
            remedy=Message("guarantee.wrong_run.remedy"),
        )
        finding = _add_doubt(finding, control, "inconclusive")
    # What an attack on people shows does not refute an ε for one record.
    bounds = [
        audit.findings["membership"].metrics.get("epsilon_lower")
        for audit in audits
        if not (by_record and "settings person" in dict(flatten_provenance(audit.provenance)))
    ]
    shown = max((bound.value or 0 for bound in bounds if bound), default=0)
    if shown > proven.value:
        control = Control(
            code="claim_refuted",
            title=Message("guarantee.refuted.title"),
            outcome="raised",
            message=Message("guarantee.refuted.message", epsilon=shown),
            remedy=Message("guarantee.refuted.remedy"),
        )
        finding = _add_doubt(finding, control, "fail")
    findings = claim.findings | {"guarantee": finding}
    again = ReportData.of(claim.title, findings, provenance=claim.provenance)
    warnings = list(dict.fromkeys([*again.warnings, *claim.warnings]))
    changed = {"verdict": again.verdict, "findings": findings, "warnings": warnings}
    return claim.model_copy(update=changed)


def _mismatches(claim: ReportData, audits: Sequence[ReportData]) -> Iterator[str]:
    """Yield each way in which a described run gives a lower ε than the audited data would."""
    run = dict(flatten_provenance(claim.provenance))
    if "model name" in run:
        return
    stated, each = run.get("settings records"), run.get("settings per_person")
    for made in (dict(flatten_provenance(audit.provenance)) for audit in audits):
        records, people = made.get("data train records"), made.get("data train people")
        if not isinstance(records, int):
            continue
        if isinstance(stated, int) and stated > records:
            yield (Message("guarantee.wrong_run.records", stated=stated, records=records))
        if isinstance(each, int) and isinstance(people, int) and each * people < records:
            yield (
                Message(
                    "guarantee.wrong_run.per_person", stated=each, records=records, people=people
                )
            )


def _add_doubt(finding: Finding, control: Control, status: Verdict | None) -> Finding:
    """Add a raised control, and drop the sentence on what the accountant's ε would mean."""
    if control in finding.controls:
        return finding
    earlier = [each.message for each in raised_controls(finding.controls)]
    return revise_finding(
        finding,
        controls=[control],
        violated=status == "fail",
        unsettled=status == "inconclusive",
        summary=sentences(control.message, *earlier),
        meaning="",
        next_steps=[*finding.next_steps, control.remedy],
    )

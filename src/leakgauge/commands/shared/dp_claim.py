"""A proven ε, held against what audits of the same model saw."""

from collections.abc import Iterator, Sequence

from leakgauge.messages import sentences
from leakgauge.report.builder import raised_controls, revise_finding
from leakgauge.report.schema import Control, Finding, ReportData
from leakgauge.runtime.versions import flatten_provenance
from leakgauge.stats.limits import Verdict

_NOT_FOR_PEOPLE = Control(
    code="record_level_epsilon",
    title="Does ε cover a person?",
    outcome="raised",
    message="The release protects people, but this ε is for one record.",
    remedy="Train with --person, or give per_person for a run that you describe.",
)


def check_dp_claim(claim: ReportData, audits: Sequence[ReportData], *, people: bool) -> ReportData:
    """Hold a report's ε against the protected unit, and against audits of the same model."""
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
            title="Does the run describe this data?",
            outcome="raised",
            message=mismatch,
            remedy="Correct the run under [dp].",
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
            title="Do the attacks stay within the claim?",
            outcome="raised",
            message=f"The audit shows that ε is at least {shown:.3f}, so the claim is wrong.",
            remedy="Check that this model was trained as stated, and that it clips and adds noise.",
        )
        finding = _add_doubt(finding, control, "fail")
    findings = claim.findings | {"guarantee": finding}
    again = ReportData.of(claim.title, findings, provenance=claim.provenance)
    warnings = list(dict.fromkeys([*again.warnings, *claim.warnings]))
    changed = {"verdict": again.verdict, "findings": findings, "warnings": warnings}
    return claim.model_copy(update=changed)


def _mismatches(claim: ReportData, audits: Sequence[ReportData]) -> Iterator[str]:
    """How a described run flatters itself, next to the data that was audited."""
    run = dict(flatten_provenance(claim.provenance))
    if "model name" in run:
        return
    stated, each = run.get("settings records"), run.get("settings per_person")
    for made in (dict(flatten_provenance(audit.provenance)) for audit in audits):
        records, people = made.get("data train records"), made.get("data train people")
        if not isinstance(records, int):
            continue
        if isinstance(stated, int) and stated > records:
            yield (
                f"The run is described with {stated:,} records, but the training data has "
                f"{records:,}. Fewer records give a larger ε."
            )
        if isinstance(each, int) and isinstance(people, int) and each * people < records:
            yield (
                f"The run is described with per_person = {each:,}, but the training data has "
                f"{records:,} records of {people:,} people. More records each give a larger ε."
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

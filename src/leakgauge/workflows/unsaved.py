"""What a private run shows to whoever ran it, and keeps out of the model's folder."""

from collections.abc import Sequence

from leakgauge.core.findings import Caution, Finding, ReportData
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy

LABELS_NOTE = (
    "Figures from the true labels are outside ε. They are printed, and saved only by "
    "--full-report, never beside the model."
)


def with_unsaved(report: ReportData, unsaved: Sequence[Caution]) -> ReportData:
    """Add warnings that are outside ε. Each replaces one with its code, which says less."""
    codes = {caution.code for caution in unsaved}
    note = "This warning is not saved, since ε does not cover it."
    warnings = [
        *(each.model_copy(update={"message": f"{each.message} {note}"}) for each in unsaved),
        *(each for each in report.warnings if each.code not in codes),
    ]
    return report.model_copy(update={"warnings": warnings})


def withheld(name: str, title: str, policy: Policy) -> Finding:
    """Stand in for a finding that was measured without noise. No limit on it can pass."""
    finding = Finding(
        status="skipped",
        title=title,
        summary="Not saved: it is measured on the data without noise, which ε would not cover.",
        next_steps=["Read it in the run's own output, or in the folder of --full-report."],
        metrics={},
    )
    return judged(name, finding, policy)

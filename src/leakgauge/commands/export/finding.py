"""The finding `export`: what the scrubbed file leaks, and what scrubbing cost in utility."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.commands.tradeoff.scrubbing import unfixable_controls
from leakgauge.commands.tradeoff.selection import AuditedCandidate, SelectionSplit
from leakgauge.commands.tradeoff.usefulness import paired_change
from leakgauge.errors import listing
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.messages import Message, sentences
from leakgauge.report.builder import build_finding, judge, raised_controls
from leakgauge.report.formatting import described, status_word
from leakgauge.report.metrics import METRICS
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, Row, Status
from leakgauge.stats.arrays import Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound, Limit

_COSTS = {"auc_change": "export.cost.auc", "r2_change": "export.cost.r2"}


@dataclass(frozen=True, kw_only=True)
class ExportDecision:
    """What came of the search for steps.

    Attributes:
        tried: The last audit of each strength, the mildest first.
        shown: The one that passed or, if none did, the strongest.
        on_half: Whether it was chosen on one half of the records, so that only the other counts.
    """

    original: AuditedCandidate
    tried: Sequence[AuditedCandidate]
    shown: AuditedCandidate
    on_half: bool
    passed: bool


def export_finding(
    decision: ExportDecision, ground: SelectionSplit, limit: Bound, policy: Policy
) -> Finding:
    shown, original = decision.shown, decision.original
    counted = ground.confirming if decision.on_half else np.ones_like(ground.half)
    rows = [_row(each, decision, counted) for each in (original, *decision.tried)]
    metrics = {TPR_1: shown.leak(counted), **_utility_changes(shown, original)}
    others = [each for each in policy.judge("export", metrics) if each.metric != TPR_1]
    limits = [limit.record(TPR_1, limit.judge(metrics[TPR_1])), *others]
    failed = "fail" in (*(each.status for each in limits), shown.audit.verdict)
    if shown.on_copies and shown.audit.verdict != "fail" and unfixable_controls(shown):
        # Copies that may be unlike the model cannot fail it.
        failed = False
    judgement = judge(
        "export",
        metrics,
        limits,
        controls=[] if decision.passed else unfixable_controls(shown),
        violated=not decision.passed and failed,
        unsettled=not decision.passed,
        limits_decide=decision.passed,
    )
    status = judgement.status
    return build_finding(
        judgement,
        title=Message("export.title"),
        summary=_summary(decision, status, metrics, original.leak(counted)),
        meaning=_removed(shown) if status == "pass" else "",
        next_steps=_next_steps(decision, status, others),
        protected_unit=shown.membership.protected_unit,
        threat_model=shown.membership.threat_model,
        rows=rows,
        rows_title=Message("export.rows_title"),
        rows_note=sentences(
            Message("export.rows_note.on_half" if decision.on_half else "export.rows_note.on_all"),
            None if ground.halved else Message("export.rows_note.widened"),
            Message("export.rows_note.copies") if shown.on_copies else None,
            Message(
                "export.rows_note.holdout" if ground.held.any() else "export.rows_note.out_of_fold"
            ),
            Message("export.rows_note.quick") if ground.holdout_usable else None,
        ),
        not_tested=[
            Message("export.not_tested.several"),
            Message("export.not_tested.split_columns"),
        ],
    )


def _row(each: AuditedCandidate, decision: ExportDecision, counted: Mask) -> Row:
    metrics = {TPR_1: each.leak(counted)}
    if each is not decision.original:
        metrics |= _utility_changes(each, decision.original)
    note = Message("export.row.quick")
    if each.product.files or each.on_copies:
        codes = [control.code for control in raised_controls(each.membership.controls)]
        verdict = status_word(each.audit.verdict or "measured")
        note = (
            Message("export.row.whole_with_controls", verdict=verdict, codes=codes)
            if codes
            else Message("export.row.whole", verdict=verdict)
        )
        written = decision.passed and each is decision.shown
        if each.steps and each.audit.verdict == "pass" and not written:
            note = sentences(note, Message("export.row.unconfirmed"))
    return Row(
        name=each.steps.name if each.steps else Message("export.row.original"),
        metrics=metrics,
        note=note,
        headline=decision.passed and each is decision.shown,
    )


def _summary(
    decision: ExportDecision,
    status: Status,
    metrics: dict[str, Estimate],
    before: Estimate,
) -> str:
    name = next(name for name in _COSTS if name in metrics)
    cost = Message(_COSTS[name], change=_signed(metrics[name]))
    leak = described(metrics[TPR_1])
    if status == "pass":
        return sentences(
            Message("export.summary.passes", leak=leak, before=described(before)), cost
        )
    if decision.passed:
        return sentences(Message("export.summary.breaks_limit"), cost)
    if faults := unfixable_controls(decision.shown):
        return sentences(Message("export.summary.not_written"), *(each.message for each in faults))
    if metrics[TPR_1].value is None:
        return Message("export.summary.unmeasured")
    outcome = Message("export.summary.fails" if status == "fail" else "export.summary.inconclusive")
    return sentences(outcome, Message("export.summary.strongest", leak=leak), cost)


def _signed(change: Estimate) -> Message:
    if change.value is None or change.low is None or change.high is None:
        return Message("export.cost.unmeasured")
    return Message("export.cost.change", value=change.value, low=change.low, high=change.high)


def _removed(shown: AuditedCandidate) -> Message:
    """Say what scrubbing took out of the file."""
    assert shown.steps is not None
    return sentences(
        Message("export.removed.but_rare", parts=listing(shown.vocabulary.kept_in))
        if shown.vocabulary.kept_in
        else Message("export.removed.all"),
        Message("export.removed.retrained") if shown.vocabulary.retrained else None,
        Message("export.removed.trees") if shown.coarsens else None,
        Message("export.removed.rounded") if shown.steps.coarseness else None,
    )


def _next_steps(decision: ExportDecision, status: Status, others: Sequence[Limit]) -> list[str]:
    if status == "pass":
        return [Message("export.next.hand_over"), Message("export.next.explanations")]
    tune = Message("export.next.tune")
    if decision.passed:
        labels = (METRICS["export"][each.metric].label for each in others if each.status != "pass")
        return [*(Message("export.next.relax", metric=label) for label in labels), tune]
    if faults := unfixable_controls(decision.shown):
        return [fault.remedy for fault in faults]
    if decision.shown.membership.metrics[TPR_1].value is None:
        return list(decision.shown.membership.next_steps)
    steps: list[str] = [tune, Message("export.next.keep_private")]
    if status == "inconclusive":
        on_copies = decision.shown.on_copies
        steps.append(
            Message("export.next.more_records" if on_copies else "export.next.larger_holdout")
        )
    return steps


def _utility_changes(new: AuditedCandidate, old: AuditedCandidate) -> dict[str, Estimate]:
    """Return the changes in usefulness, the main one first.

    They are measured on everyone who was left out, since usefulness has no say in the choice.
    """
    names = ["r2"] if new.records.classes is None else ["auc", "accuracy"]
    tested = new.tested & old.tested
    return {
        f"{name}_change": paired_change(name, new.outputs, old.outputs, new.records, tested)
        for name in names
    }

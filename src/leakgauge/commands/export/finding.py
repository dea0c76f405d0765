"""The finding `export`: what the scrubbed file leaks, and what scrubbing cost in utility."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.commands.tradeoff.scrubbing import unfixable_controls
from leakgauge.commands.tradeoff.selection import AuditedCandidate
from leakgauge.errors import listing
from leakgauge.evaluation import utility
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.report.builder import build_finding, judge, raised_controls
from leakgauge.report.formatting import described
from leakgauge.report.metrics import METRICS
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, Row, Status
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound, Limit
from leakgauge.stats.units import Units

_QUALITIES = {"auc_change": "Task AUC", "r2_change": "R²"}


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
    decision: ExportDecision, confirming: Mask, limit: Bound, policy: Policy
) -> Finding:
    shown, original = decision.shown, decision.original
    counted = confirming if decision.on_half else np.ones_like(confirming)
    rows = [_row(each, decision, counted) for each in (original, *decision.tried)]
    metrics = {TPR_1: shown.leak(counted), **_utility_changes(shown, original)}
    others = [each for each in policy.judge("export", metrics) if each.metric != TPR_1]
    limits = [limit.record(TPR_1, limit.judge(metrics[TPR_1])), *others]
    failed = "fail" in (*(each.status for each in limits), shown.audit.verdict)
    judgement = judge(
        "export",
        metrics,
        limits,
        controls=[] if decision.passed else unfixable_controls(shown),
        violated=not decision.passed and failed and not _too_small(decision, confirming),
        unsettled=not decision.passed,
        limits_decide=decision.passed,
    )
    status = judgement.status
    return build_finding(
        judgement,
        title="Export",
        summary=_summary(decision, status, metrics, original.leak(counted), confirming),
        meaning=_removed(shown) if status == "pass" else "",
        next_steps=_next_steps(decision, status, others, confirming),
        protected_unit=shown.membership.protected_unit,
        threat_model=shown.membership.threat_model,
        rows=rows,
        rows_title="Steps tried",
        rows_note=(
            "The leak is measured on the half of the records that played no part in the choice."
            if decision.on_half
            else "The leak is measured on all records."
        )
        + " Usefulness is measured on the whole holdout. A quick audit has no reference models, "
        "so it may understate the leak.",
        not_tested=[
            "Releasing the original as well, or several exports of it, which reveals more than "
            "any one.",
            "What the choice of columns to split on reveals, beyond what these attacks find.",
        ],
    )


def _too_small(decision: ExportDecision, confirming: Mask) -> bool:
    """Whether the search stopped only because half of the holdout cannot measure a leak."""
    shown = decision.shown
    unmeasured = any(shown.leak(half).value is None for half in (confirming, ~confirming))
    return unmeasured and shown.coarsens and not unfixable_controls(shown)


def _row(each: AuditedCandidate, decision: ExportDecision, counted: Mask) -> Row:
    metrics = {TPR_1: each.leak(counted)}
    if each is not decision.original:
        metrics |= _utility_changes(each, decision.original)
    note = "Quick audit."
    if each.product.files:
        codes = ", ".join(control.code for control in raised_controls(each.membership.controls))
        note = f"Whole audit: {each.audit.verdict}" + (f" ({codes})." if codes else ".")
        if each.audit.verdict == "pass" and not (decision.passed and each is decision.shown):
            note += " Not shown to be within the limit on each half."
    return Row(
        name=each.steps.name if each.steps else "original",
        metrics=metrics,
        note=note,
        headline=decision.passed and each is decision.shown,
    )


def _summary(
    decision: ExportDecision,
    status: Status,
    metrics: dict[str, Estimate],
    before: Estimate,
    confirming: Mask,
) -> str:
    name = next(name for name in _QUALITIES if name in metrics)
    cost = f"{_QUALITIES[name]} changes by {_signed(metrics[name])}."
    leak = metrics[TPR_1]
    identified = f"an attacker identifies {described(leak)} of the members at 1% false alarms"
    if status == "pass":
        was = f"against at least {described(before)} in the original"
        return f"The exported file passes: from it, {identified}, {was}. {cost}"
    if decision.passed:
        return f"No model was written: the file that passes breaks, or may break, a limit. {cost}"
    if faults := unfixable_controls(decision.shown):
        return " ".join(["No model was written.", *(fault.message for fault in faults)])
    if leak.value is None:
        return "No model was written: the holdout has too few records to measure the leak."
    if _too_small(decision, confirming):
        return (
            "No model was written: the mildest steps were not shown to pass, and the holdout is "
            f"too small to choose stronger ones. With the mildest, {identified}."
        )
    outcome = "No steps make this model pass" if status == "fail" else "No steps were shown to pass"
    return f"{outcome}, so none was written. With the strongest tried, {identified}. {cost}"


def _signed(change: Estimate) -> str:
    if change.value is None:
        return "an amount that could not be measured"
    return f"{change.value:+z.4f} ({change.low:+z.4f} to {change.high:+z.4f})"


def _removed(shown: AuditedCandidate) -> str:
    assert shown.steps is not None
    kept_in = listing(shown.vocabulary.kept_in)
    sentences = [
        f"Seeds and training scores were removed. The rare categories or words in {kept_in} "
        "could not be."
        if shown.vocabulary.kept_in
        else "Seeds, training scores and any rare categories or words that it learned were removed."
    ]
    if shown.vocabulary.retrained:
        sentences.append(
            "So many categories or words were rare that the model was trained again without them."
        )
    if shown.coarsens:
        sentences.append("Any trees lost their counts and gains, and split at round numbers.")
    if shown.steps.coarseness:
        sentences.append("Leaves and weights were rounded.")
    return " ".join(sentences)


def _next_steps(
    decision: ExportDecision, status: Status, others: Sequence[Limit], confirming: Mask
) -> list[str]:
    if status == "pass":
        return [
            "Hand over the exported file, and keep the original private.",
            "Explanations that need the counts or gains, such as feature importances and "
            "TreeSHAP, must be made from the original.",
        ]
    tune = "Make the model remember less: `leakgauge tradeoff` tries that together with export."
    if decision.passed:
        labels = (METRICS["export"][each.metric].label for each in others if each.status != "pass")
        return [*(f"Relax the policy's limit on: {label}." for label in labels), tune]
    if faults := unfixable_controls(decision.shown):
        return [fault.remedy for fault in faults]
    halves = (decision.shown.leak(half) for half in (confirming, ~confirming))
    if needed := max(half.needed or 0 for half in halves):
        return [
            f"Give a holdout of at least {2 * needed:,} records, and better a few thousand: "
            "half of it chooses the steps and half confirms them."
        ]
    steps = [tune, "Or keep the file private, and audit with --release predictions."]
    if status == "inconclusive":
        steps.append("A larger holdout helps: half of it chooses and half confirms.")
    return steps


_GROUPS = 30

Measure = Callable[[Floats, Ints, Units], Estimate]

_OF_CLASSES: dict[str, Measure] = {
    "auc_change": utility.auc,
    "accuracy_change": lambda outputs, y, units: utility.accuracy(outputs.argmax(1) == y, units),
}
_OF_NUMBERS: dict[str, Callable[..., Estimate]] = {
    "r2_change": lambda outputs, y, units: utility.r2(outputs[:, 0], y, units)
}


def _utility_changes(new: AuditedCandidate, old: AuditedCandidate) -> dict[str, Estimate]:
    """On the whole holdout, since usefulness has no say in the choice. The main one comes first."""
    measures = _OF_NUMBERS if new.records.classes is None else _OF_CLASSES
    return {name: _jackknife_change(measure, new, old) for name, measure in measures.items()}


def _jackknife_change(measure: Measure, new: AuditedCandidate, old: AuditedCandidate) -> Estimate:
    """With the interval of a jackknife that leaves out one group of people at a time."""
    rows = np.flatnonzero(new.tested & old.tested)
    units = Units.of(new.records.units.codes[rows], len(rows))
    groups = min(_GROUPS, len(units))

    def difference(some: Ints) -> float:
        y, each = new.records.y[some], Units.of(None, len(some))
        after, before = (measure(model.outputs[some], y, each).value for model in (new, old))
        return np.nan if after is None or before is None else after - before

    if groups < 3:
        return Estimate.missing("Needs three records in the holdout.", n=len(units), needed=3)
    value = difference(rows)
    without = np.array([difference(rows[units.codes % groups != at]) for at in range(groups)])
    half = intervals.student_quantile(groups - 1) * float(np.sqrt((groups - 1) * without.var()))
    if np.isnan(value + half):
        return Estimate.missing("The holdout has too few different labels.", n=len(units))
    return Estimate(value=value, low=value - half, high=value + half, n=len(units))

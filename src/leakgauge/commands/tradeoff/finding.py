"""The finding `tradeoff`."""

from collections.abc import Sequence

import numpy as np

from leakgauge.commands.tradeoff.selection import AuditedCandidate, CandidateSelection, leak_limit
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.report.builder import build_finding, judge, raised_controls
from leakgauge.report.formatting import described
from leakgauge.report.metrics import METRICS
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Axis, Curve, Finding, FindingTable, Plot, Row, Status
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.units import Units

_MOST_NAMED = 14


def tradeoff_finding(
    attempts: Sequence[AuditedCandidate],
    choice: CandidateSelection,
    confirming: Mask,
    policy: Policy,
) -> Finding:
    """The first of `attempts` is the baseline."""
    baseline, chosen, limit = attempts[0], choice.chosen, leak_limit(policy)
    rows = [
        _row(each, baseline, confirming, _note(each, choice), each is chosen) for each in attempts
    ]
    choosing = [_row(each, baseline, ~confirming, "", False) for each in attempts]
    shown = rows[next((at for at, each in enumerate(attempts) if each is chosen), 0)]
    quality = next(iter(shown.metrics))
    limits = [
        limit.record(TPR_1, limit.judge(shown.metrics[TPR_1])),
        *(each for each in policy.judge("tradeoff", shown.metrics) if each.metric != TPR_1),
    ]
    judgement = judge(
        "tradeoff",
        shown.metrics,
        limits,
        violated=not chosen and all(each.membership.status == "fail" for each in attempts),
        unsettled=not chosen,
        limits_decide=chosen is not None,
    )
    status = judgement.status
    return build_finding(
        judgement,
        title="Trade-off",
        summary=_summary(shown, rows[0], quality, chosen)
        if chosen
        else _summary_without_choice(status, rows[0]),
        meaning="Choosing among settings uses the private data, which one run's ε does not cover.",
        next_steps=_next_steps(status, attempts, shown.metrics[TPR_1]) if not chosen else [],
        protected_unit=(chosen or baseline).membership.protected_unit,
        threat_model=(chosen or baseline).membership.threat_model,
        rows=rows,
        rows_title="Settings, on the half that confirms",
        rows_note="Each was audited with references that have the same fix. These records played "
        "no part in the choice. data=0.5 trains on half of the records: if it leaks more, more "
        "data would leak less.",
        tables=[
            FindingTable(id="choosing", title="The same, on the half that chose", rows=choosing)
        ],
        plots=_plots(rows, quality, limit.max),
        not_tested=[
            "Settings other than these, and fixes that change the columns.",
            "Only the recommended model is saved. Releasing several reveals more than any one.",
        ],
    )


def _row(
    each: AuditedCandidate, baseline: AuditedCandidate, half: Mask, note: str, headline: bool
) -> Row:
    metrics = {**each.usefulness(half), TPR_1: each.leak(half)}
    if each.records.classes is not None:
        metrics["accuracy_change"] = _change(each, baseline, half)
    if each.epsilon is not None:
        metrics["epsilon"] = Estimate.exact(each.epsilon)
    return Row(name=each.name, metrics=metrics, note=note, headline=headline)


def _change(each: AuditedCandidate, baseline: AuditedCandidate, half: Mask) -> Estimate:
    """Record by record, which is far more precise than the two accuracies suggest."""
    rows, y = half & each.tested & baseline.tested, each.records.y
    if each is baseline or not rows.any():
        return Estimate.exact(0.0, int(rows.sum()))
    new, old = (model.outputs[rows].argmax(axis=1) == y[rows] for model in (each, baseline))
    units = Units.of(each.records.units.codes[rows], int(rows.sum()))
    gains = new.astype(float) - old
    residuals = units.total(gains - gains.mean()) / units.sizes.mean()
    return intervals.mean(np.asarray(gains.mean() + residuals))


def _note(each: AuditedCandidate, choice: CandidateSelection) -> str:
    codes = [control.code for control in raised_controls(each.membership.controls)]
    note = f"Audit on all records: {each.membership.status}"
    note += f" ({', '.join(codes)})." if codes else "."
    if each.steps:
        note = f"Exported with {each.steps.name}. {note}"
    if each is choice.chosen:
        return f"Recommended. {note}"
    return f"Not confirmed. {note}" if any(each is other for other in choice.rejected) else note


def _summary(chosen: Row, baseline: Row, quality: str, attempt: AuditedCandidate) -> str:
    about = METRICS["tradeoff"][quality]
    name = "accuracy" if quality == "accuracy" else about.label

    def figures(row: Row) -> str:
        leak, useful = described(row.metrics[TPR_1]), described(row.metrics[quality], about.unit)
        return f"an attacker identifies {leak} at 1% false alarms, and {name} is {useful}"

    if chosen is baseline:
        return f"The unchanged model is the most useful one that passes: {figures(chosen)}."
    advice = chosen.name
    if attempt.steps:
        exported = f"{advice} and hand over the exported file"
        advice = exported if attempt.fix.changes else "the exported file of the same model"
    return f"Use {advice}. With it, {figures(chosen)}. Unchanged, {figures(baseline)}."


def _summary_without_choice(status: Status, baseline: Row) -> str:
    outcome = "Every setting fails" if status == "fail" else "No setting could be shown to pass"
    leak = baseline.metrics[TPR_1]
    why = (
        "Half of the holdout is too few records to measure its leak."
        if leak.value is None
        else f"An attacker identifies {described(leak)} of its training records."
    )
    return f"{outcome}, so no model was saved. The figures are the unchanged model's. {why}"


def _next_steps(status: Status, attempts: Sequence[AuditedCandidate], leak: Estimate) -> list[str]:
    if status == "inconclusive" and leak.value is None and leak.needed:
        return [
            f"Give a holdout of at least {2 * leak.needed:,} records, and better a few thousand: "
            "half of it chooses and half confirms. With fewer, no setting can pass."
        ]
    steps = ["Try stronger settings with --sweep, or train a network with --epsilon."]
    if status == "inconclusive":
        undecided = (a.membership for a in attempts if a.membership.status == "inconclusive")
        steps += next((finding.next_steps for finding in undecided), [])
        steps.append("A larger holdout helps: half of it chooses and half confirms.")
    return steps


def _plots(rows: Sequence[Row], quality: str, limit: float | None) -> list[Plot]:
    curves = []
    for at, row in enumerate(rows):
        leak, useful = row.metrics[TPR_1], row.metrics[quality]
        if leak.value is not None and useful.value is not None:
            named = at == 0 or row.headline or len(rows) <= _MOST_NAMED
            curves.append(
                Curve(
                    name=row.name if named else "",
                    role="headline" if row.headline else "comparison" if at else "control",
                    x=[leak.value],
                    y=[useful.value],
                )
            )
    about = METRICS["tradeoff"][quality]
    plot = Plot(
        title="Usefulness against leakage",
        kind="scatter",
        x_label="Identified at 1% false alarms",
        y_label=about.label,
        x=Axis(unit="rate", limit=limit),
        y=Axis(unit=about.unit),
        curves=curves,
    )
    return [plot] if curves else []

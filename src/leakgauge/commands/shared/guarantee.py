"""The finding `guarantee`, and the results that ε does not cover and that are never saved."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from leakgauge.dp.accounting import Ledger
from leakgauge.dp.guarantee import Guarantee
from leakgauge.dp.spending import SpendingAccount
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import percent, setting
from leakgauge.report.policy import Policy
from leakgauge.report.schema import (
    Control,
    Curve,
    Finding,
    FindingTable,
    Plot,
    ReportData,
    ReportWarning,
    Row,
)
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate

PRIOR = 0.01
_FPRS = np.geomspace(1e-4, 1, 41)
_WELL_BELOW = 0.1
_PLURAL = {
    "record": "records",
    "person": "people",
    "person at one client": "people at one client",
    "client": "clients",
}
_WHOLE = {
    "record": "one record",
    "person": "one person with all of their records",
    "person at one client": "one person at one client, with all of their records there",
    "client": "one client with all of its data",
}


def bound_estimate(value: float, note: str | None = None) -> Estimate:
    if math.isfinite(value):
        return Estimate.exact(value, note=note)
    return Estimate.missing("Too large to compute.")


def guarantee_finding(
    guarantee: Guarantee,
    policy: Policy,
    *,
    prior: float = PRIOR,
    metrics: Mapping[str, Estimate] | None = None,
    rows: Sequence[Row] = (),
    caveats: Sequence[str] = (),
    account: SpendingAccount | None = None,
) -> Finding:
    """ε is computed afresh from the ledger. `metrics`, `rows` and `caveats` add to the usual.

    With the settled `account` of the run, the finding also gives the folder's total.
    """
    ledger, unit, fpr = guarantee.ledger, guarantee.unit, FPR_OF[TPR_1]
    epsilon, renyi = ledger.epsilon(), ledger.renyi_epsilon()
    *curve, tpr = ledger.highest_tpr(np.append(_FPRS, fpr)).tolist()
    precision = intervals.precision(tpr, fpr=fpr, prior=prior)
    figures = {
        "epsilon": bound_estimate(epsilon, "A proven upper bound."),
        "delta": Estimate.exact(ledger.delta),
        TPR_1: Estimate.exact(tpr),
        "precision": Estimate.exact(precision, note=f"At a prior of {setting(prior)}."),
        **(_entry(ledger, -1) if ledger.entries else {}),
        **(total_metrics(account) if account else {}),
        **(metrics or {}),
    }
    accountants = [
        Row(
            name="pld",
            metrics={"epsilon": bound_estimate(epsilon)},
            note="Privacy loss distribution, rounded pessimistically."
            if epsilon < renyi or not ledger.entries
            else "The Rényi bound: these settings are too extreme for the distribution to beat it.",
            headline=True,
        ),
        Row(name="rdp", metrics={"epsilon": bound_estimate(renyi)}, note="Rényi DP."),
        *rows,
    ]
    parts = _parts(ledger)
    tighten = ["Use more noise, or fewer steps."]
    return build_finding(
        judge(
            "guarantee",
            figures,
            policy,
            controls=[
                *([] if guarantee.units is None else [_delta(ledger.delta, guarantee.units)]),
                *(earlier_run_controls(account) if account else []),
            ],
        ),
        steps={"fail": tighten, "inconclusive": tighten},
        title="Guarantee",
        summary=f"Differential privacy holds with ε = {epsilon:,.3f} and δ = "
        f"{ledger.delta:g} for {_WHOLE[unit]}. {_customary(epsilon)}",
        meaning=f"No attacker, whatever they know, can identify more than {percent(tpr)} of the "
        f"{_PLURAL[unit]} that took part while wrongly flagging 1% of the others. If "
        f"{setting(prior)} of those checked took part, at most {percent(precision)} of these "
        "flags are right.",
        protected_unit=unit,
        threat_model=_threat_model(guarantee),
        rows=accountants,
        rows_title="Ways of counting",
        tables=[FindingTable(id="parts", title="What was spent", rows=parts)]
        if len(parts) > 1
        else [],
        plots=[
            Plot(
                title="The most that any attack can do",
                kind="roc",
                x_label="Others wrongly flagged",
                y_label="Identified",
                curves=[Curve(name="proven bound", role="headline", x=_FPRS.tolist(), y=curve)],
            )
        ],
        not_tested=[
            *caveats,
            *(["A person with several records is protected less."] if unit == "record" else []),
            "Relatives and others whose records are correlated are not covered: what their "
            "records reveal about someone can still be learned, as can any fact about the "
            "population.",
            "Every other run on the same data, including those made to choose settings, spends "
            "its own ε on top of this one.",
        ],
    )


def total_metrics(account: SpendingAccount) -> dict[str, Estimate]:
    """What all private runs into the folder have spent together, this one included."""
    epsilon, delta = account.total
    return {"epsilon_total": bound_estimate(epsilon), "delta_total": Estimate.exact(delta)}


def earlier_run_controls(account: SpendingAccount) -> list[Control]:
    """The control that raises `earlier_run`, if the folder has had other private runs."""
    if not (count := len(account.earlier)):
        return []
    before, (epsilon, delta) = sum(run.epsilon for run in account.earlier), account.total
    runs = "An earlier run" if count == 1 else f"{count:,} earlier runs"
    control = Control(
        code="earlier_run",
        title="Is this the folder's only private run?",
        outcome="noted",
        message=f"{runs} behind this folder spent ε = {before:,.3f}, which with this one makes "
        f"ε = {epsilon:,.3f} and δ = {delta:.3g}.",
        remedy="Quote that total if the runs were on the same people, and you released an earlier "
        "model or chose settings by it.",
    )
    return [control]


def _customary(epsilon: float) -> str:
    kind = "strong" if epsilon <= 1 else "usual" if epsilon <= 10 else "weak"
    return (
        f"That is {kind}: by custom, not by law, an ε up to 1 is strong, one up to 10 is usual in "
        "machine learning, and a larger one is weak."
    )


def _entry(ledger: Ledger, at: int) -> dict[str, Estimate]:
    entry = ledger.entries[at]
    figures = {"noise": entry.noise, "sample_rate": entry.rate, "steps": entry.steps}
    return {name: Estimate.exact(value) for name, value in figures.items()}


def _parts(ledger: Ledger) -> list[Row]:
    count = Row(
        name="count", metrics={"epsilon": bound_estimate(ledger.pure)}, note="It adds to the rest."
    )
    if len(ledger.entries) + bool(ledger.pure) < 2:
        return []
    return [count] * bool(ledger.pure) + [
        Row(
            name=entry.name,
            metrics={
                "epsilon": bound_estimate(Ledger(entries=(entry,), delta=ledger.delta).epsilon()),
                **_entry(ledger, at),
            },
            note="Its ε on its own.",
        )
        for at, entry in enumerate(ledger.entries)
    ]


def _threat_model(guarantee: Guarantee) -> dict[str, str]:
    unit = guarantee.unit
    sampled = any(entry.rate < 1 for entry in guarantee.ledger.entries)
    model = {
        "attacker": f"Anyone, even one who knows all other {_PLURAL[unit]}.",
        "sees": "The model and every step that led to it.",
        "wants": f"Whether a given {unit} took part.",
        "unit": f"{_WHOLE[unit].capitalize()}.",
        "adjacency": f"Adding or removing one {unit}. Replacing one is two such changes.",
        "sampling": f"Poisson: each step takes each {unit} independently and in secret. The bound "
        "does not hold for shuffled batches of a fixed size."
        if sampled
        else "None is relied on.",
        "trusted": guarantee.trusted,
    }
    return model | ({"public": "; ".join(guarantee.public) + "."} if guarantee.public else {})


def _delta(delta: float, units: int) -> Control:
    small = delta * units <= _WELL_BELOW * (1 + 1e-9)
    advice = 10 ** math.floor(math.log10(_WELL_BELOW / units))
    return Control(
        code="large_delta",
        title="Is δ well below 1/n?",
        outcome="holds" if small else "noted",
        message=f"δ = {delta:g} is {delta * units:.2g} times 1/n, for n ≈ {units:,}."
        + ("" if small else " On its own, such a δ would allow a few records to be published."),
        remedy="" if small else f"Use --delta {advice:g}.",
    )


def model_guarantee_findings(
    guarantee: Guarantee | None,
    policy: Policy,
    prior: float = PRIOR,
    account: SpendingAccount | None = None,
) -> dict[str, Finding]:
    """The finding for a model's own claim. A policy that bounds ε is not met by having none."""
    if guarantee is not None:
        caveat = "That training went as the model's file says. Its ledger was taken on trust."
        finding = guarantee_finding(
            guarantee, policy, prior=prior, caveats=[caveat], account=account
        )
        return {"guarantee": finding}
    if not policy.of("guarantee"):
        return {}
    return {
        "guarantee": build_finding(
            judge("guarantee", {}, policy, unsettled=True),
            title="Guarantee",
            summary="The policy bounds the guarantee, but this model carries none.",
            next_steps=["Train it with --epsilon."],
        )
    }


LABELS_NOTE = (
    "Figures from the true labels are outside ε. They are printed, and saved only by "
    "--full-report, never beside the model."
)


def add_unsaved_warnings(report: ReportData, unsaved: Sequence[ReportWarning]) -> ReportData:
    """Add warnings that are outside ε. Each replaces one with its code, which says less."""
    codes = {caution.code for caution in unsaved}
    note = "This warning is not saved, since ε does not cover it."
    warnings = [
        *(each.model_copy(update={"message": f"{each.message} {note}"}) for each in unsaved),
        *(each for each in report.warnings if each.code not in codes),
    ]
    return report.model_copy(update={"warnings": warnings})


def withheld_finding(name: str, title: str, policy: Policy) -> Finding:
    """Stand in for a finding that was measured without noise. No limit on it can pass."""
    return build_finding(
        judge(name, {}, policy, skipped=True),
        title=title,
        summary="Not saved: it is measured on the data without noise, which ε would not cover.",
        next_steps=["Read it in the run's own output, or in the folder of --full-report."],
    )

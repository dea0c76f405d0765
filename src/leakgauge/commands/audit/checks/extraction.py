"""The finding `extraction_finding`: can a caller copy the model, and what does the copy still
tell?
"""

from collections.abc import Mapping

import numpy as np

from leakgauge.attacks import extraction
from leakgauge.commands.audit import scope
from leakgauge.commands.audit.checks import surrogates
from leakgauge.commands.audit.checks.context import (
    TITLES,
    CheckContext,
    attack_control,
    check_finding,
    judge_every_attack,
    skipped_check,
)
from leakgauge.commands.audit.checks.surrogates import (
    CachedOracle,
    ExtractionExperiment,
    ExtractionResult,
)
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.models.output_filter import FULL
from leakgauge.report.builder import judge
from leakgauge.report.formatting import described
from leakgauge.report.schema import Axis, Curve, Finding, FindingTable, Plot, Row, Status
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats.estimate import Estimate

COPY_TPR = f"copy_{TPR_1}"
_FEWEST = 10
_STEPS: dict[Status, list[str]] = {
    "fail": ["Give each caller a smaller --budget, or filter the outputs."]
}


def extraction_finding(context: CheckContext) -> Finding:
    subject, settings, space = context.subject, context.settings, context.subject.space
    if space is None or not space.width:
        reason = "It needs a table or images that vary, and cannot make up texts or sparse rows."
        return skipped_check("extraction", reason, settings.policy)
    if (~subject.cohort.truth).sum() < _FEWEST:
        return skipped_check(
            "extraction", f"It needs at least {_FEWEST} non-members.", settings.policy
        )

    bench, served, shown = (
        ExtractionExperiment.of(context, space),
        CachedOracle(context.caller()),
        settings.outputs,
    )
    allowed = subject.allowance
    theft, spent = bench.steal(
        served.through(FULL), allowed, [extraction.fit_linear, extraction.fit_trees]
    )
    thefts = {shown.name: theft}
    # On a service, each further filter would use up as much of the budget again.
    for further in [] if context.plan.remote else bench.coarser(shown):
        settings.progress(ProgressStep(f"Copying through {further.name}"))
        learners = (
            [extraction.fit_linear]
            if theft.exact
            else [extraction.fit_linear, extraction.fit_trees]
        )
        thefts[further.name] = bench.steal(served.through(further), allowed, learners)[0]

    settings.progress(ProgressStep("Attacking the copy"))
    best, control, trivial = theft.best, bench.without_queries(), _constant_fidelity(bench)
    members = surrogates.surrogate_membership(context, best, bench.owned)
    inverted = surrogates.surrogate_inversion(context, best)
    metrics = {
        "fidelity": best.fidelity,
        "queries": Estimate.exact(best.queries, note=f"{spent:,} for both attacks together."),
        "inputs": Estimate.exact(
            space.width, note="A category counts once for each further value."
        ),
        "control_fidelity": control,
    }
    if members:
        metrics[COPY_TPR] = next(row.metrics[TPR_1] for row in members if row.headline)
    if inverted:
        metrics["copy_match_rate"] = inverted["match_rate"]
    rows = _attack_rows(theft)
    onwards = [Row(name=row.name, metrics={COPY_TPR: row.metrics[TPR_1]}) for row in members]
    limits = judge_every_attack("extraction", metrics, [*rows, *onwards], settings.policy)
    works = attack_control(
        (best.fidelity.value or 0) > (trivial.value or 0),
        f"The copy agrees on {described(best.fidelity)} of the records, and always giving the "
        f"same answer on {described(trivial)}.",
        "Do not take this check's low figures as evidence.",
        gated=bool(limits),
    )
    controls = [subject.underfit, works]
    if any(limit.metric == COPY_TPR for limit in limits):
        controls += surrogates.surrogate_controls(context, theft)
        if context.shifted:
            unsettled = {"status": "inconclusive"}
            limits = [a.model_copy(update=unsettled) if a.metric == COPY_TPR else a for a in limits]
    inverting = [Row(name="inversion", metrics=inverted)] if inverted else []
    return check_finding(
        judge("extraction", metrics, limits, controls=controls),
        steps=_STEPS,
        title=TITLES["extraction"],
        summary=_summary(metrics),
        meaning="That is a risk to the model rather than to people, except for what the copy "
        "tells about them.",
        protected_unit="model",
        threat_model=scope.attacker_access(context.plan, settings)
        | {
            "attacker": "Anyone who can query the model.",
            "knows": f"Each input's range or categories, and {len(bench.own):,} records of the "
            "same kind that the model never saw, without their labels.",
            "wants": "A model of their own that answers as this one does.",
            "unit": "The model. Fidelity is the share of other held-out records on which the copy "
            "gives its class or, in a regression, comes within a tenth of a standard deviation.",
        },
        rows=[*rows, *_control_rows(control, trivial)],
        rows_title="Attacks and controls",
        rows_note="The solved copy is the headline if it gives the very answers for two more "
        "queries. The test records have no say.",
        tables=[
            _filter_table(thefts),
            FindingTable(
                id="copy",
                title="The risk to people: attacks on the copy",
                note="Whoever has the copy needs no more queries. The references are those of the "
                "model, so against a stand-in these figures are a low floor.",
                rows=[*members, *inverting],
            ),
        ],
        plots=[_plot(thefts, control)],
        not_tested=[
            "Callers who pool their budgets, or who have more records of their own.",
            "Copies by other means, such as a network trained on the answers.",
        ],
    )


def _constant_fidelity(bench: ExtractionExperiment) -> Estimate:
    answers = bench.answers
    if answers.shape[1] == 1:
        return bench.fidelity(np.full_like(answers, np.median(answers)))
    counts = np.bincount(answers.argmax(axis=1), minlength=answers.shape[1])
    return bench.fidelity(np.broadcast_to(counts.astype(float), answers.shape))


def _summary(metrics: Mapping[str, Estimate]) -> str:
    text = (
        f"With {metrics['queries'].value:,.0f} queries, a caller gets a copy that agrees with the "
        f"model on {described(metrics['fidelity'])} of new records. Without queries, a model of "
        f"their own agrees on {described(metrics['control_fidelity'])}."
    )
    if COPY_TPR in metrics and metrics[COPY_TPR].value is not None:
        text += f" From the copy, {described(metrics[COPY_TPR])} of the members are identified"
        text += " at 1% false alarms."
    return text


def _attack_rows(theft: ExtractionResult) -> list[Row]:
    made = {
        "equations": ("Solves for a linear model's weights", theft.solved),
        "stand-in": ("Trains a model on the answers", theft.trained[-1] if theft.trained else None),
    }
    return [
        Row(
            name=name,
            note=note,
            headline=copy is theft.best,
            metrics={"fidelity": copy.fidelity, "queries": Estimate.exact(copy.queries)},
        )
        for name, (note, copy) in made.items()
        if copy
    ]


def _control_rows(control: Estimate, trivial: Estimate) -> list[Row]:
    controls = {
        "no queries": ("Fitted to the true labels of the attacker's records", control),
        "constant": ("Always the same answer", trivial),
    }
    return [
        Row(
            name=name,
            note=f"Control. {note}",
            metrics={"fidelity": found, "queries": Estimate.exact(0)},
        )
        for name, (note, found) in controls.items()
    ]


def _filter_table(thefts: Mapping[str, ExtractionResult]) -> FindingTable:
    rows = [
        Row(
            name=name,
            metrics={
                **({"equations_fidelity": theft.solved.fidelity} if theft.solved else {}),
                "fidelity": theft.best.fidelity,
                "queries": Estimate.exact(theft.best.queries),
                "queries_for_99": theft.cost_of(0.99),
            },
        )
        for name, theft in thefts.items()
    ]
    note = "The attacker knows the filter, and trains a stand-in where the equations fail."
    return FindingTable(
        id="filters", title="What each filter costs the attacker", note=note, rows=rows
    )


def _plot(thefts: Mapping[str, ExtractionResult], control: Estimate) -> Plot:
    curves = []
    for at, (name, theft) in enumerate(thefts.items()):
        made = list(theft.trained)
        if theft.solved and (theft.exact or not made):
            made = [*(copy for copy in made if copy.queries < theft.solved.queries), theft.solved]
        found = [copy.fidelity for copy in made]
        curves.append(
            Curve(
                name=name,
                role="comparison" if at else "headline",
                x=[copy.queries for copy in made],
                y=[estimate.value or 0 for estimate in found],
                low=None if at else [estimate.low or 0 for estimate in found],
                high=None if at else [estimate.high or 0 for estimate in found],
            )
        )
    ends = [end(x for curve in curves for x in curve.x) for end in (min, max)]
    flat = Curve(name="no queries", role="control", x=ends, y=[control.value or 0] * 2)
    return Plot(
        title="Fidelity against queries, by filter",
        kind="line",
        x_label="Queries",
        y_label="Records on which the copy agrees",
        curves=[*curves, flat],
        x=Axis(unit="count", log=True),
        y=Axis(unit="rate"),
    )

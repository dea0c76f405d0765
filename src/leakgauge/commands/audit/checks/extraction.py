"""The finding `extraction`: can a caller copy the model, and what does the copy leak?"""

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
from leakgauge.messages import Message, sentences
from leakgauge.models.output_filter import FULL
from leakgauge.report.builder import judge
from leakgauge.report.formatting import described
from leakgauge.report.schema import Axis, Curve, Finding, FindingTable, Plot, Row, Status
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats.estimate import Estimate

COPY_TPR = f"copy_{TPR_1}"
_FEWEST = 10
_STEPS: dict[Status, list[str]] = {"fail": [Message("extraction_check.step")]}


def extraction_finding(context: CheckContext) -> Finding:
    """Run model extraction through the output filter and coarser ones, then attack the copy."""
    subject, settings, space = context.subject, context.settings, context.subject.space
    if space is None or not space.width:
        reason = Message("further_checks.needs_varying_inputs")
        return skipped_check("extraction", reason, settings.policy)
    if (~subject.cohort.truth).sum() < _FEWEST:
        return skipped_check(
            "extraction", Message("extraction_check.too_few", fewest=_FEWEST), settings.policy
        )

    experiment, served, shown = (
        ExtractionExperiment.of(context, space),
        CachedOracle(context.caller()),
        settings.outputs,
    )
    allowed = subject.allowance
    result, spent = experiment.extract(
        served.through(FULL), allowed, [extraction.fit_linear, extraction.fit_trees]
    )
    by_filter = {shown.name: result}
    # On a service, each further filter would use up as much of the budget again.
    for further in [] if context.plan.remote else experiment.coarser(shown):
        settings.progress(ProgressStep(f"Copying through {further.name}"))
        learners = (
            [extraction.fit_linear]
            if result.exact
            else [extraction.fit_linear, extraction.fit_trees]
        )
        by_filter[further.name] = experiment.extract(served.through(further), allowed, learners)[0]

    settings.progress(ProgressStep("Attacking the copy"))
    best, control, trivial = (
        result.best,
        experiment.without_queries(),
        _constant_fidelity(experiment),
    )
    members = surrogates.surrogate_membership(context, best, experiment.owned)
    inverted = surrogates.surrogate_inversion(context, best)
    metrics = {
        "fidelity": best.fidelity,
        "queries": Estimate.exact(
            best.queries, note=Message("extraction_check.metric.queries", queries=spent)
        ),
        "inputs": Estimate.exact(space.width, note=Message("extraction_check.metric.inputs")),
        "control_fidelity": control,
    }
    if members:
        metrics[COPY_TPR] = next(row.metrics[TPR_1] for row in members if row.headline)
    if inverted:
        metrics["copy_match_rate"] = inverted["match_rate"]
    rows = _attack_rows(result)
    leaks = [Row(name=row.name, metrics={COPY_TPR: row.metrics[TPR_1]}) for row in members]
    limits = judge_every_attack("extraction", metrics, [*rows, *leaks], settings.policy)
    works = attack_control(
        (best.fidelity.value or 0) > (trivial.value or 0),
        Message(
            "extraction_check.works", fidelity=described(best.fidelity), constant=described(trivial)
        ),
        Message("further_checks.attack_failed.remedy"),
        gated=bool(limits),
    )
    controls = [subject.underfit, works]
    if any(limit.metric == COPY_TPR for limit in limits):
        controls += surrogates.surrogate_controls(context, result)
        if context.shifted:
            unsettled = {"status": "inconclusive"}
            limits = [a.model_copy(update=unsettled) if a.metric == COPY_TPR else a for a in limits]
    inverting = (
        [Row(name=Message("extraction_check.copy.inversion"), metrics=inverted)] if inverted else []
    )
    return check_finding(
        judge("extraction", metrics, limits, controls=controls),
        steps=_STEPS,
        title=TITLES["extraction"],
        summary=_summary(metrics),
        meaning=Message("extraction_check.meaning"),
        protected_unit="model",
        threat_model=scope.attacker_access(context.plan, settings)
        | {
            Message("further_checks.threat_key.attacker"): Message(
                "extraction_check.threat.attacker"
            ),
            Message("further_checks.threat_key.knows"): Message(
                "extraction_check.threat.knows", records=len(experiment.own)
            ),
            Message("further_checks.threat_key.wants"): Message("extraction_check.threat.wants"),
            Message("further_checks.threat_key.unit"): Message("extraction_check.threat.unit"),
        },
        rows=[*rows, *_control_rows(control, trivial)],
        rows_title=Message("further_checks.rows_title"),
        rows_note=Message("extraction_check.rows.note"),
        tables=[
            _filter_table(by_filter),
            FindingTable(
                id="copy",
                title=Message("extraction_check.copy.title"),
                note=Message("extraction_check.copy.note"),
                rows=[*members, *inverting],
            ),
        ],
        plots=[_plot(by_filter, control)],
        not_tested=[
            Message("extraction_check.not_tested.pooling"),
            Message("extraction_check.not_tested.other_means"),
        ],
    )


def _constant_fidelity(experiment: ExtractionExperiment) -> Estimate:
    answers = experiment.answers
    if answers.shape[1] == 1:
        return experiment.fidelity(np.full_like(answers, np.median(answers)))
    counts = np.bincount(answers.argmax(axis=1), minlength=answers.shape[1])
    return experiment.fidelity(np.broadcast_to(counts.astype(float), answers.shape))


def _summary(metrics: Mapping[str, Estimate]) -> str:
    copied = Message(
        "extraction_check.summary.fidelity",
        queries=metrics["queries"].value or 0,
        fidelity=described(metrics["fidelity"]),
        control=described(metrics["control_fidelity"]),
    )
    if COPY_TPR not in metrics or metrics[COPY_TPR].value is None:
        return copied
    return sentences(
        copied, Message("extraction_check.summary.membership", tpr=described(metrics[COPY_TPR]))
    )


def _attack_rows(result: ExtractionResult) -> list[Row]:
    made = {
        Message("extraction_check.rows.equations"): (
            Message("extraction_check.rows.equations_note"),
            result.solved,
        ),
        Message("extraction_check.rows.stand_in"): (
            Message("extraction_check.rows.stand_in_note"),
            result.trained[-1] if result.trained else None,
        ),
    }
    return [
        Row(
            name=name,
            note=note,
            headline=copy is result.best,
            metrics={"fidelity": copy.fidelity, "queries": Estimate.exact(copy.queries)},
        )
        for name, (note, copy) in made.items()
        if copy
    ]


def _control_rows(control: Estimate, trivial: Estimate) -> list[Row]:
    controls = {
        Message("extraction_check.rows.no_queries"): (
            Message("extraction_check.rows.no_queries_note"),
            control,
        ),
        Message("extraction_check.rows.constant"): (
            Message("extraction_check.rows.constant_note"),
            trivial,
        ),
    }
    return [
        Row(
            name=name,
            note=note,
            metrics={"fidelity": found, "queries": Estimate.exact(0)},
        )
        for name, (note, found) in controls.items()
    ]


def _filter_table(by_filter: Mapping[str, ExtractionResult]) -> FindingTable:
    rows = [
        Row(
            name=name,
            metrics={
                **({"equations_fidelity": result.solved.fidelity} if result.solved else {}),
                "fidelity": result.best.fidelity,
                "queries": Estimate.exact(result.best.queries),
                "queries_for_99": result.cost_of(0.99),
            },
        )
        for name, result in by_filter.items()
    ]
    note = Message("extraction_check.filters.note")
    return FindingTable(
        id="filters", title=Message("extraction_check.filters.title"), note=note, rows=rows
    )


def _plot(by_filter: Mapping[str, ExtractionResult], control: Estimate) -> Plot:
    curves = []
    for at, (name, result) in enumerate(by_filter.items()):
        made = list(result.trained)
        if result.solved and (result.exact or not made):
            made = [*(copy for copy in made if copy.queries < result.solved.queries), result.solved]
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
    flat = Curve(
        name=Message("extraction_check.rows.no_queries"),
        role="control",
        x=ends,
        y=[control.value or 0] * 2,
    )
    return Plot(
        title=Message("extraction_check.plot.title"),
        kind="line",
        x_label=Message("extraction_check.plot.x"),
        y_label=Message("extraction_check.plot.y"),
        curves=[*curves, flat],
        x=Axis(unit="count", log=True),
        y=Axis(unit="rate"),
    )

"""Assembling the finding `membership_finding` from one trial or several."""

from collections.abc import Mapping, Sequence
from functools import partial

from leakgauge.attacks.membership.joined import FILE_SIGNALS, JOINED
from leakgauge.commands.audit import figures, scope
from leakgauge.commands.audit.inputs import AuditInputs
from leakgauge.commands.audit.membership import MembershipAudit
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.shared import membership
from leakgauge.models.scrubbing.scrub import ScrubbingRecipe
from leakgauge.report.builder import labelled
from leakgauge.report.formatting import percent
from leakgauge.report.metrics import EXCESS, FPR_OF, TPR_01, TPR_1
from leakgauge.report.schema import Control, Finding, FindingTable, ReportWarning, Row
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate


def membership_finding(
    trial: MembershipAudit, seeds: Sequence[Row], plan: AuditInputs, settings: AuditConfig
) -> Finding:
    """`trial` gives the figures. The rows in `seeds` can only take a pass away."""
    attacked, experiment = trial.attacked, trial.attacked.experiment
    status, controls, blockers = trial.status, list(trial.controls), list(trial.blockers)
    tables = (
        [part.table(experiment.headline.scores, trial.cohort.truth) for part in attacked.breakdowns]
        if experiment
        else []
    )
    if len(seeds) > 1:
        stable, table = _spread(seeds)
        tables.append(table)
        controls.append(stable)
        if status == "pass" and stable.outcome == "raised":
            status, blockers = "inconclusive", [stable]

    # The words follow the attack that decided, which is not always the headline.
    decider = next((r.attack for r in attacked.rulings if r.limit.status == status), None)
    other = decider if experiment and decider != experiment.headline.name else None
    told = attacked.metrics
    if other:
        told = {metric: attacked.curves[other].measure(metric) for metric in (TPR_1, EXCESS)}
    excess = told[EXCESS] if attacked.shifted else None

    rows = figures.attack_rows(experiment, attacked.curves) if experiment else []
    if attacked.file and attacked.file.signals:
        rows.append(figures.half_list_row(attacked.file, trial.cohort))
    queries = len(trial.cohort.scored) * (1 + trial.subject.copies)
    metrics = attacked.metrics | {"queries": Estimate.exact(queries)}
    metrics["candidates"] = Estimate.exact(len(trial.cohort.pool.units))
    limit = settings.policy.of("membership")[TPR_1].max
    people = plan.data.records.person is not None
    steps = membership.next_steps(status, attacked.rulings, blockers, plan.target.settings)
    if _only_the_file_leaks(trial, plan, limit):
        # After the warning not to release it, if there is one.
        steps.insert(int(status == "fail"), membership.offer_export(fitted_here=plan.fitted_here))
    finding = Finding(
        status=status,
        title="Membership",
        summary=membership.summary(
            status,
            told[TPR_1],
            attacked.rulings,
            blockers,
            auc=attacked.metrics["auc"],
            excess=excess,
            attack=other,
            people=people,
        )
        + membership.describe_groups(attacked.worst),
        meaning=""
        if attacked.shifted
        else membership.in_people(told[TPR_1], settings.options.prior),
        next_steps=steps,
        protected_unit="record" if plan.data.records.person is None else "person",
        threat_model=scope.threat_model(plan, trial, settings),
        metrics=metrics,
        rows=rows,
        rows_title="Attacks compared",
        rows_note="The headline attack was chosen on the reference models, where the attacker "
        "knows the answers, and never on this model. A control model did not train on the record "
        "scored, so about 1% is expected there."
        if plan.basis in ("retrained", "supplied", "stand_in")
        else "The headline attack was fixed in advance.",
        tables=tables,
        plots=figures.roc_plots(experiment, limit) if experiment else [],
        limits=[ruling.limit for ruling in attacked.rulings],
        controls=controls,
        not_tested=scope.not_tested(plan, trial, settings),
    )
    return labelled("membership", finding)


def _only_the_file_leaks(trial: MembershipAudit, plan: AuditInputs, limit: float | None) -> bool:
    """Whether the attacks on the file keep a model from passing, and export may yet help."""
    attacked = trial.attacked
    if limit is None or plan.basis != "retrained" or isinstance(plan.recipe, ScrubbingRecipe):
        return False
    if JOINED not in attacked.curves or attacked.shifted:
        return False
    leaking = attacked.undecided or any(r.limit.status == "fail" for r in attacked.rulings)
    return bool(leaking) and all(
        curves.target.tpr(FPR_OF[TPR_1]) <= limit
        for name, curves in attacked.curves.items()
        if name not in (JOINED, *FILE_SIGNALS)
    )


def seed_row(trial: MembershipAudit) -> Row:
    """What is kept of a trial for the table of repeats. Its note is the trial's status."""
    metrics = {metric: trial.attacked.metrics[metric] for metric in (TPR_1, TPR_01, "auc")}
    return Row(name=f"seed {trial.subject.seed}", note=trial.status, metrics=metrics)


def exposed_groups(finding: Finding, settings: AuditConfig) -> list[ReportWarning]:
    """Groups that are clearly above the limit, where the average hides them."""
    limit = settings.policy.of("membership")[TPR_1].max
    if finding.status != "pass" or limit is None:
        return []

    def exposed(metrics: Mapping[str, Estimate]) -> bool:
        # A group's members and outsiders may both score high, which identifies nobody.
        excess = intervals.difference(metrics["identified"], metrics["false_alarms"])
        return metrics[TPR_1].above(limit) or excess.above(limit)

    return [
        ReportWarning(code="exposed_group", message=membership.exposed(table.title, names, limit))
        for table in finding.tables
        if table.id != "repeats" and (names := [r.name for r in table.rows if exposed(r.metrics)])
    ]


def _spread(seeds: Sequence[Row]) -> tuple[Control, FindingTable]:
    rates = [rate for row in seeds if (rate := row.metrics[TPR_1].value) is not None]
    note = f"Over {len(seeds)} seeds" + (
        f", {percent(min(rates))} to {percent(max(rates))} of members are identified, "
        f"{percent(sum(rates) / len(rates))} on average."
        if rates
        else " nothing could be measured."
    )
    control = partial(Control, code="unstable", title="Do other seeds agree?")
    if len(statuses := sorted({row.note for row in seeds})) == 1:
        stable = control(outcome="holds", message=note)
    else:
        stable = control(
            outcome="raised",
            message=f"{note} Their outcomes differ: {', '.join(statuses)}.",
            remedy="Reduce the leak, or audit with more records or more --references.",
        )
    return stable, FindingTable(id="repeats", title="Repeats", note=note, rows=list(seeds))

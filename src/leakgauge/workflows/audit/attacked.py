"""Attacking a target, checking the attack against its controls, and ruling on the limits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from leakgauge.core.arrays import Floats
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control
from leakgauge.core.judging import raised
from leakgauge.core.metrics import FPR_OF, TPR_1, WORST_GROUP
from leakgauge.core.progress import Step
from leakgauge.core.records import take
from leakgauge.core.roc import negatives_needed
from leakgauge.data.overlap import near_copies
from leakgauge.models.references.trainer import Trainer
from leakgauge.workflows.audit import (
    controls,
    experiment,
    figures,
    file_controls,
    gate,
    groups,
    mismatch,
    model_file,
    shift,
)
from leakgauge.workflows.audit.categories import unfamiliar
from leakgauge.workflows.audit.cohort import FEWEST, Cohort
from leakgauge.workflows.audit.experiment import Experiment
from leakgauge.workflows.audit.plan import Plan
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.subject import Subject


@dataclass(frozen=True, kw_only=True)
class Attacked:
    """The attacks' results. With too few records there is no experiment."""

    metrics: dict[str, Estimate]
    rulings: Sequence[gate.Ruling]
    controls: Sequence[Control]
    experiment: Experiment | None = None
    curves: dict[str, gate.Curves] = field(default_factory=dict)
    shifted: bool = False
    file: model_file.FileAttack | None = None
    breakdowns: Sequence[groups.Breakdown] = ()
    worst: groups.WorstGroup | None = None

    @property
    def undecided(self) -> tuple[Estimate, float] | None:
        """A TPR whose interval spans its limit, with that limit."""
        for ruling in self.rulings:
            limit = ruling.limit
            open_ = limit.status == "inconclusive" and limit.metric in FPR_OF
            if open_ and ruling.attack and limit.max is not None:
                return self.curves[ruling.attack].measure(limit.metric), limit.max
        return None


def too_few(plan: Plan, cohort: Cohort, settings: Settings) -> Attacked | None:
    """The result of not attacking, where there are too few units to try."""
    if (fewest := cohort.fewest) >= FEWEST:
        return None
    reason = f"No attack is run with under {FEWEST} members or non-members."
    needed = dict.fromkeys((*figures.HEADLINE_METRICS, WORST_GROUP), FEWEST)
    needed |= {metric: negatives_needed(fpr) for metric, fpr in FPR_OF.items()}
    metrics = {name: Estimate.missing(reason, n=fewest, needed=n) for name, n in needed.items()}
    bounds = settings.policy.of("membership")
    overlap = controls.check_overlap(plan, cohort, 0)
    return Attacked(
        metrics=metrics,
        rulings=gate.rulings(bounds, metrics, [], headline="", shifted=False),
        controls=[shift.not_tested(reason), mismatch.not_tested(reason), overlap],
    )


def attack(subject: Subject, plan: Plan, trainer: Trainer | None, settings: Settings) -> Attacked:
    cohort, seed, file = subject.cohort, subject.seed, None
    if settings.file_released:
        settings.progress(Step("Reading the model's file"))
        file = model_file.attack_target(subject.model, cohort, seed=seed, jobs=settings.jobs)
    if trainer:
        read_files = bool(file and file.signals) and plan.basis == "retrained"
        evidence = experiment.trained(
            cohort, trainer, references=settings.references, seed=seed, read_files=read_files
        )
    else:
        evidence = experiment.given(cohort, plan.supplied)
    settings.progress(Step("Attacking"))
    run = experiment.run_experiment(
        subject.signals, evidence, cohort, seed=seed, jobs=settings.jobs
    )
    if file and file.signals:
        run = experiment.with_file_attacks(run, file.signals, cohort)
    records, member = cohort.records, cohort.record_truth
    blind = {outcome.name: outcome.control for outcome in run.outcomes if outcome.control}
    alike = shift.check_shift(records, member, blind, seed=seed, jobs=settings.jobs)
    shifted = alike.outcome == "raised"
    if shifted and trainer and plan.basis == "retrained":
        run = experiment.with_members_only_control(run, cohort, trainer, seed=seed)

    bounds = settings.policy.of("membership")
    if plan.basis in ("retrained", "supplied"):
        unknown = unfamiliar(take(records.x, np.flatnonzero(member)), plan.target.expected)
        matched = mismatch.check_mismatch(run, member, unknown, bounds[TPR_1].max)
    else:
        matched = mismatch.not_tested("That needs copies of the model trained on these records.")
    near = near_copies(run.view.neighbours, member) if run.view.neighbours else 0
    checks = [alike, matched, controls.check_overlap(plan, cohort, near)]
    checks += file_controls.checks(file) if file else []

    # Under a shift, only a control of the model's own kind, trained on members, can show an excess.
    unfit = shifted and plan.basis != "retrained"
    curves = {
        o.name: gate.Curves(
            name=o.name, target=o.roc, control=None if unfit else o.control, prior=settings.prior
        )
        for o in run.outcomes
    }
    headline = run.headline.name
    trusted = alike.outcome == "holds" and not raised(checks)
    metrics = figures.headline_metrics(run, curves[headline], trusted=trusted, seed=seed)
    overall = {metric: bound for metric, bound in bounds.items() if metric != WORST_GROUP}
    rulings = gate.rulings(overall, metrics, [*curves.values()], headline=headline, shifted=shifted)
    attacked = Attacked(
        metrics=metrics,
        rulings=rulings,
        controls=checks,
        experiment=run,
        curves=curves,
        shifted=shifted,
        file=file,
    )
    return _with_groups(attacked, plan, cohort, trainer, settings, seed)


def _with_groups(
    attacked: Attacked,
    plan: Plan,
    cohort: Cohort,
    trainer: Trainer | None,
    settings: Settings,
    seed: int,
) -> Attacked:
    """Add the worst group's figure and ruling, and raise a shift that only a group shows."""
    run, records = attacked.experiment, cohort.records
    assert run is not None
    failed = any(ruling.limit.status == "fail" for ruling in attacked.rulings)

    def differs(group: groups.Group) -> bool:
        if attacked.shifted or failed:
            return attacked.shifted
        rows = np.flatnonzero(group.inside[records.units.codes])
        own, member = records.take(rows), cohort.record_truth[rows]
        return shift.compare(own, member, {}, seed=seed, jobs=settings.jobs).outcome == "raised"

    @cache
    def shift_controls() -> Sequence[Floats]:
        if trainer is None or plan.basis != "retrained":
            return ()
        if attacked.shifted:
            return run.headline.controls
        fuller = experiment.with_members_only_control(run, cohort, trainer, seed=seed)
        return fuller.headline.controls

    parts = groups.breakdowns(cohort, plan.data, settings.by)
    worst = groups.worst_group(
        parts,
        run.headline.scores,
        cohort.truth,
        settings.policy.for_groups,
        controls=run.headline.controls,
        differs=differs,
        shift_controls=shift_controls,
    )
    checks, metrics = list(attacked.controls), attacked.metrics | {WORST_GROUP: worst.figure}
    if worst.shifted and not attacked.shifted:
        found = shift.within(worst.shifted.title)
        checks = [found if check.code == found.code else check for check in checks]
        metrics["epsilon_lower"] = Estimate.missing("Needs a holdout like the training set.")
    rulings = list(attacked.rulings)
    if limit := worst.limit:
        if attacked.shifted and limit.status == "pass":
            limit = limit.model_copy(update={"status": "inconclusive"})
        rulings.append(gate.Ruling(limit, None))
    return replace(
        attacked, metrics=metrics, rulings=rulings, controls=checks, breakdowns=parts, worst=worst
    )

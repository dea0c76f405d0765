"""One audit under one seed: everything measured, before it is put into words."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from leakgauge.core.arrays import Floats
from leakgauge.core.errors import InputError, first_line
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Verdict, worst
from leakgauge.core.metrics import FPR_OF
from leakgauge.core.records import take
from leakgauge.core.roc import negatives_needed
from leakgauge.core.seeds import subseed
from leakgauge.core.signals import class_signals
from leakgauge.data.sources import Dataset
from leakgauge.models.base import Recipe, outputs_of
from leakgauge.models.references import Trainer
from leakgauge.models.scikit.expectations import unfamiliar
from leakgauge.models.target import Target
from leakgauge.workflows.audit import controls, figures, gate, mismatch, shift
from leakgauge.workflows.audit.cohort import Cohort, assemble
from leakgauge.workflows.audit.experiment import (
    Experiment,
    run_experiment,
    with_members_only_control,
)
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.utility import utility

# With fewer scored records on a side, references cannot be relied on even to train.
FEWEST_TO_ATTACK = 20


@dataclass(frozen=True, kw_only=True)
class Attacked:
    """The attacks' results. With too few records there is no experiment."""

    metrics: dict[str, Estimate]
    rulings: Sequence[gate.Ruling]
    controls: Sequence[Control]
    experiment: Experiment | None = None
    curves: dict[str, gate.Curves] = field(default_factory=dict)
    shifted: bool = False


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Attributes:
    outputs: The target's, for every row of the data.
    blockers: The raised controls that rule out a pass.
    """

    seed: int
    cohort: Cohort
    outputs: Floats
    utility: Finding
    attacked: Attacked
    controls: Sequence[Control]
    blockers: Sequence[Control]

    @property
    def status(self) -> Verdict:
        statuses: list[str] = [ruling.limit.status for ruling in self.attacked.rulings]
        for control in self.blockers:
            statuses.append("fail" if control.code == "stores_training_rows" else "inconclusive")
        return worst(statuses) or "inconclusive"


def run_trial(
    target: Target, recipe: Recipe, data: Dataset, settings: Settings, seed: int
) -> Trial:
    cohort = assemble(data, references=settings.references, seed=seed)
    outputs = _target_outputs(target, recipe, data, cohort, settings, seed)
    holdout = ~cohort.member & ~cohort.overlap.left_out
    useful, underfit = utility(outputs, data.records.y, cohort.member, holdout, settings.policy)

    members, others = int(cohort.truth.sum()), int((~cohort.truth).sum())
    if min(members, others) < FEWEST_TO_ATTACK:
        attacked = _not_attacked(min(members, others), settings)
    else:
        attacked = _attack(target, recipe, outputs, cohort, settings, seed)

    file_released = settings.release == "model"
    bounds = settings.policy.of("membership")
    size = controls.check_size(members, others, bounds, _undecided(attacked))
    overlap, serious = controls.check_overlap(cohort.overlap, int((~cohort.member).sum()))
    stored = controls.check_stored_rows(target.row_stores, file_released=file_released)
    checks = [underfit, *attacked.controls, overlap, size, stored]
    harmless = [*([] if serious else [overlap]), *([] if file_released else [stored])]
    return Trial(
        seed=seed,
        cohort=cohort,
        outputs=outputs,
        utility=useful,
        attacked=attacked,
        controls=checks,
        blockers=[c for c in checks if c.outcome == "raised" and c not in harmless],
    )


def _target_outputs(
    target: Target, recipe: Recipe, data: Dataset, cohort: Cohort, settings: Settings, seed: int
) -> Floats:
    model = target.model
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if model is None:
                settings.progress("Model", 0, 1)
                training = data.records.take(np.flatnonzero(cohort.member))
                model = recipe.fit(training, subseed(seed, "target"))
                settings.progress("Model", 1, 1)
            return outputs_of(model, data.records)
        except Exception as error:
            verb, remedy = (
                ("be trained on", "Check --param and --label.")
                if model is None
                else ("predict on", "Give the columns and values in the form it was trained on.")
            )
            raise InputError(
                f"{target.name} cannot {verb} {' and '.join(data.names)} ({first_line(error)}). "
                + remedy
            ) from error


def _not_attacked(fewest: int, settings: Settings) -> Attacked:
    reason = f"No attack is run with under {FEWEST_TO_ATTACK} records on a side."
    missing = Estimate.missing(reason, n=fewest, needed=FEWEST_TO_ATTACK)
    metrics = dict.fromkeys(figures.HEADLINE_METRICS, missing) | {
        metric: Estimate.missing(reason, n=fewest, needed=negatives_needed(fpr))
        for metric, fpr in FPR_OF.items()
    }
    bounds = settings.policy.of("membership")
    return Attacked(
        metrics=metrics,
        rulings=gate.rulings(bounds, metrics, [], headline="", shifted=False),
        controls=[shift.not_tested(reason), mismatch.not_tested(reason)],
    )


def _attack(
    target: Target, recipe: Recipe, outputs: Floats, cohort: Cohort, settings: Settings, seed: int
) -> Attacked:
    records, truth = cohort.pool.take(cohort.scored), cohort.truth
    trainer = Trainer(recipe=recipe, jobs=settings.jobs, progress=settings.progress)
    signals = class_signals(outputs[cohort.scored_rows], records.y)
    experiment = run_experiment(signals, cohort, trainer, references=settings.references, seed=seed)

    blind = {outcome.name: outcome.control for outcome in experiment.outcomes}
    alike = shift.check_shift(records, truth, blind, seed=seed, jobs=settings.jobs)
    shifted = alike.outcome == "raised"
    if shifted:
        experiment = with_members_only_control(experiment, cohort, trainer, seed=seed)
    unknown = unfamiliar(take(records.x, np.flatnonzero(truth)), target.expected)

    curves = {
        o.name: gate.Curves(name=o.name, target=o.roc, control=o.control, prior=settings.prior)
        for o in experiment.outcomes
    }
    headline = experiment.headline_name
    metrics = figures.headline_metrics(experiment, curves[headline], shifted=shifted, seed=seed)
    bounds = settings.policy.of("membership")
    return Attacked(
        metrics=metrics,
        rulings=gate.rulings(
            bounds, metrics, [*curves.values()], headline=headline, shifted=shifted
        ),
        controls=[alike, mismatch.check_mismatch(experiment.view, truth, unknown)],
        experiment=experiment,
        curves=curves,
        shifted=shifted,
    )


def _undecided(attacked: Attacked) -> tuple[Estimate, float] | None:
    """A TPR whose interval spans its limit, with that limit."""
    for ruling in attacked.rulings:
        limit = ruling.limit
        undecided = limit.status == "inconclusive" and limit.metric in FPR_OF
        if undecided and ruling.attack and limit.max is not None:
            return attacked.curves[ruling.attack].measure(limit.metric), limit.max
    return None

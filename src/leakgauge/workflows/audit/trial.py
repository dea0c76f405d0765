"""One audit under one seed: everything measured, before it is put into words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.core.arrays import Floats
from leakgauge.core.errors import InputError, first_line
from leakgauge.core.findings import Control, Finding, Verdict, worst
from leakgauge.core.metrics import TPR_1
from leakgauge.core.progress import Step
from leakgauge.core.seeds import subseed
from leakgauge.models.base import Model, outputs_of, signals_of
from leakgauge.models.references.trainer import Trainer
from leakgauge.models.references.work import isolated
from leakgauge.models.scikit.expectations import singled_out
from leakgauge.workflows.audit import controls
from leakgauge.workflows.audit.attacked import Attacked, attack, too_few
from leakgauge.workflows.audit.cohort import Cohort, assemble
from leakgauge.workflows.audit.plan import Plan, cannot_predict
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.weaker import weaknesses
from leakgauge.workflows.utility import utility


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The measurements and controls of one seed.

    Attributes:
        outputs: The target's, for every row of the data.
    """

    seed: int
    cohort: Cohort
    outputs: Floats
    utility: Finding
    attacked: Attacked
    controls: Sequence[Control]

    @property
    def blockers(self) -> list[Control]:
        """The controls that rule out a pass."""
        return [control for control in self.controls if control.outcome == "raised"]

    @property
    def status(self) -> Verdict:
        statuses: list[str] = [ruling.limit.status for ruling in self.attacked.rulings]
        for control in self.blockers:
            statuses.append("fail" if control.code == "stores_training_rows" else "inconclusive")
        return worst(statuses) or "inconclusive"


def run_trial(plan: Plan, trainer: Trainer | None, settings: Settings, seed: int) -> Trial:
    records = plan.data.records
    references = settings.references if trainer else 0
    cohort = assemble(plan.data, references=references, sample=settings.sample, seed=seed)
    attacked = too_few(plan, cohort, settings)
    with isolated(subseed(seed, "target")):
        model = _fit(plan, cohort, settings, seed) if plan.fitted_here else plan.model
        try:
            outputs = outputs_of(model, records) if model else plan.outputs
            assert outputs is not None
            weights = settings.file_released and not attacked
            signals = signals_of(
                model, outputs[cohort.scored_rows], cohort.records, weights=weights
            )
        except InputError:
            raise
        except Exception as error:
            raise cannot_predict(plan, error) from error
    del model
    trainer = trainer.for_target(outputs) if trainer else None
    attacked = attacked or attack(signals, plan, cohort, trainer, settings, seed)

    holdout = ~cohort.member & ~cohort.overlap.left_out
    useful, underfit = utility(outputs, records, cohort.member, holdout, settings.policy)
    bounds = settings.policy.of("membership")
    members = records.units.any(cohort.member & ~cohort.overlap.left_out)
    listed = singled_out(records.x, plan.target.expected)
    stored = controls.check_stored_rows(
        plan.target.row_stores if plan.outputs is None else None,
        {name: records.units.any(marked)[members] for name, marked in listed.items()},
        limit=bounds[TPR_1].max,
        file_released=settings.file_released,
    )
    size = controls.check_size(cohort.truth, bounds, attacked.undecided)
    return Trial(
        seed=seed,
        cohort=cohort,
        outputs=outputs,
        utility=useful,
        attacked=attacked,
        controls=[
            *weaknesses(plan, file_released=settings.file_released),
            underfit,
            *attacked.controls,
            size,
            stored,
        ],
    )


def _fit(plan: Plan, cohort: Cohort, settings: Settings, seed: int) -> Model:
    assert plan.recipe is not None
    settings.progress(Step("Fitting the model"))
    try:
        training = plan.data.records.take(np.flatnonzero(cohort.member))
        return plan.recipe.fit(training, subseed(seed, "target"))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{plan.target.name} cannot be trained on {plan.data.names[0]} ({first_line(error)}). "
            "Check --param and --label."
        ) from error

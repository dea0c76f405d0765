"""What the further checks have to work with."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leakgauge.core.arrays import Floats
from leakgauge.core.findings import Control
from leakgauge.core.records import Features, Records
from leakgauge.core.threads import one_thread
from leakgauge.data.overlap import near_copies
from leakgauge.models.base import Model, outputs_of
from leakgauge.models.filters import OutputFilter
from leakgauge.models.references.trainer import Trainer
from leakgauge.workflows.audit import controls, experiment, shift
from leakgauge.workflows.audit.cohort import FEWEST
from leakgauge.workflows.audit.plan import Plan, predicting
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.subject import Subject
from leakgauge.workflows.audit.trial import Trial

# The membership controls that say whether the two sets are what they are said to be.
_OF_THE_SETS = ("shifted_holdout", "overlap", "reference_mismatch", "training_set_mismatch")


@dataclass
class Caller:
    """An attacker's access: filtered answers, counted."""

    plan: Plan
    model: Model
    shown: OutputFilter
    queries: int = 0

    def __call__(self, x: Features) -> Floats:
        count, classes = x.shape[0], self.plan.data.records.classes
        self.queries += count
        if self.plan.data.unflattened:
            x = x.reshape(count, -1)
        with predicting(self.plan, made_up=True):
            outputs = outputs_of(self.model, Records(x=x, y=np.zeros(count, int), classes=classes))
        return self.shown.seen(outputs, regression=classes is None)

    def afresh(self) -> "Caller":
        return replace(self, queries=0)


@dataclass(frozen=True, kw_only=True)
class Context:
    """One seed's audit so far. `trial` is None unless membership was checked."""

    plan: Plan
    settings: Settings
    subject: Subject
    trainer: Trainer | None
    trial: Trial | None

    def caller(self) -> Caller:
        assert self.subject.model is not None
        return Caller(self.plan, self.subject.model, self.settings.outputs)

    @cached_property
    def set_controls(self) -> list[Control]:
        """Whether members and outsiders can fairly be compared."""
        if self.trial:
            return [control for control in self.trial.controls if control.code in _OF_THE_SETS]
        cohort, seed, jobs = self.subject.cohort, self.subject.seed, self.settings.jobs
        if cohort.fewest < FEWEST:
            return [controls.check_overlap(self.plan, cohort, 0)]
        with one_thread():
            neighbours = experiment.neighbours_of(cohort, seed, jobs)
        near = near_copies(neighbours, cohort.record_truth) if neighbours else 0
        return [
            shift.check_shift(cohort.records, cohort.record_truth, {}, seed=seed, jobs=jobs),
            controls.check_overlap(self.plan, cohort, near),
        ]

    @property
    def shifted(self) -> bool:
        return any(c.code == "shifted_holdout" and c.outcome == "raised" for c in self.set_controls)

    @cached_property
    def evidence(self) -> experiment.Evidence:
        """The references: those that the membership check had, or else new ones."""
        if self.trial and self.trial.attacked.experiment:
            return self.trial.attacked.experiment.evidence
        cohort, count, seed = self.subject.cohort, self.settings.references, self.subject.seed
        if self.trainer:
            return experiment.trained(cohort, self.trainer, references=count, seed=seed)
        return experiment.given(cohort, self.plan.supplied)

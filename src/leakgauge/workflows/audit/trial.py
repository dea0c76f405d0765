"""The membership check under one seed: everything measured, before it is put into words."""

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.core.findings import Control, Verdict, worst
from leakgauge.core.judging import raised
from leakgauge.models.references.trainer import Trainer
from leakgauge.workflows.audit import controls
from leakgauge.workflows.audit.attacked import Attacked, attack, too_few
from leakgauge.workflows.audit.cohort import Cohort
from leakgauge.workflows.audit.plan import Plan
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.stored_values import check_stored_values
from leakgauge.workflows.audit.subject import Subject
from leakgauge.workflows.audit.weaker import weaknesses


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The measurements and controls of one seed."""

    subject: Subject
    attacked: Attacked
    controls: Sequence[Control]

    @property
    def cohort(self) -> Cohort:
        return self.subject.cohort

    @property
    def blockers(self) -> list[Control]:
        """The controls that rule out a pass."""
        return raised(self.controls)

    @property
    def status(self) -> Verdict:
        statuses: list[str] = [ruling.limit.status for ruling in self.attacked.rulings]
        for control in self.blockers:
            statuses.append("fail" if control.code == "stores_training_rows" else "inconclusive")
        return worst(statuses) or "inconclusive"


def run_trial(plan: Plan, subject: Subject, trainer: Trainer | None, settings: Settings) -> Trial:
    cohort = subject.cohort
    attacked = too_few(plan, cohort, settings) or attack(subject, plan, trainer, settings)
    return Trial(
        subject=subject,
        attacked=attacked,
        controls=[
            *weaknesses(plan, settings),
            subject.underfit,
            *attacked.controls,
            controls.check_size(cohort.truth, settings.policy.of("membership"), attacked.undecided),
            check_stored_values(plan, subject, settings),
        ],
    )

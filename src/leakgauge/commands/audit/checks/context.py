"""What the attribute, inversion and extraction checks share: queries, controls and findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Unpack

import numpy as np

from leakgauge.commands.audit import attacks, controls
from leakgauge.commands.audit.inputs import AuditInputs, prediction_errors
from leakgauge.commands.audit.membership import MembershipAudit
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.audit.target import MIN_UNITS, TargetOutputs
from leakgauge.commands.shared.shift import shift_control
from leakgauge.data.domain import FeatureDomain
from leakgauge.data.overlap import near_copies
from leakgauge.data.records import Features, Records
from leakgauge.evaluation.inversion import RecordMatcher
from leakgauge.evaluation.shift import detect_shift
from leakgauge.messages import Message, commas, sentences
from leakgauge.models.base import Model, predict_outputs
from leakgauge.models.output_filter import OutputFilter
from leakgauge.models.references.trainer import ReferenceTrainer
from leakgauge.report.builder import (
    FindingContent,
    Judgement,
    build_finding,
    judge,
    revise_finding,
)
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, Row, Status, worst
from leakgauge.runtime.parallel import one_thread
from leakgauge.stats.arrays import Floats
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit

# The membership controls that say whether the two sets are what they are said to be.
_OF_THE_SETS = ("shifted_holdout", "overlap", "reference_mismatch", "training_set_mismatch")
TITLES = {
    "attribute": Message("further_checks.title.attribute"),
    "inversion": Message("further_checks.title.inversion"),
    "extraction": Message("further_checks.title.extraction"),
}


@dataclass
class CountingOracle:
    """Black-box access to a model: it applies the output filter and counts the queries."""

    plan: AuditInputs
    model: Model
    shown: OutputFilter
    queries: int = 0

    def __call__(self, x: Features) -> Floats:
        count, classes = x.shape[0], self.plan.data.records.classes
        self.queries += count
        if self.plan.data.unflattened:
            x = x.reshape(count, -1)
        with prediction_errors(self.plan, made_up=True):
            outputs = predict_outputs(
                self.model, Records(x=x, y=np.zeros(count, int), classes=classes)
            )
        return self.shown.seen(outputs, regression=classes is None)

    def afresh(self) -> "CountingOracle":
        """Return the same oracle with its count at zero."""
        return replace(self, queries=0)


@dataclass(frozen=True, kw_only=True)
class CheckContext:
    """The inputs and results of one seed's audit, on which the further checks build.

    `trial` is None unless membership inference was run.
    """

    plan: AuditInputs
    settings: AuditConfig
    subject: TargetOutputs
    trainer: ReferenceTrainer | None
    trial: MembershipAudit | None

    def caller(self) -> CountingOracle:
        """Return a new oracle for the target model, behind the audit's output filter."""
        assert self.subject.model is not None
        return CountingOracle(self.plan, self.subject.model, self.settings.outputs)

    def record_matcher(self, space: FeatureDomain) -> RecordMatcher:
        """Prepare to match inverted inputs with real members and non-members."""
        cohort = self.subject.cohort
        return RecordMatcher.of(cohort.pool, cohort.member[cohort.rows], space, self.subject.seed)

    @cached_property
    def set_controls(self) -> list[Control]:
        """The controls that say whether members and non-members can fairly be compared."""
        if self.trial:
            return [control for control in self.trial.controls if control.code in _OF_THE_SETS]
        cohort, seed, jobs = self.subject.cohort, self.subject.seed, self.settings.options.jobs
        if cohort.fewest < MIN_UNITS:
            return [controls.check_overlap(self.plan, cohort, 0)]
        with one_thread():
            neighbours = attacks.find_neighbours(cohort, seed, jobs)
        near = near_copies(neighbours, cohort.record_truth) if neighbours else 0
        return [
            shift_control(
                detect_shift(cohort.records, cohort.record_truth, {}, seed=seed, jobs=jobs)
            ),
            controls.check_overlap(self.plan, cohort, near),
        ]

    @property
    def shifted(self) -> bool:
        """Whether the holdout was found to differ in distribution from the training set."""
        return any(c.code == "shifted_holdout" and c.outcome == "raised" for c in self.set_controls)

    @cached_property
    def evidence(self) -> attacks.ReferenceSignals:
        """The reference models' signals: those of the membership check, or else new ones."""
        if self.trial and self.trial.attacked.experiment:
            return self.trial.attacked.experiment.evidence
        cohort, count, seed = (
            self.subject.cohort,
            self.settings.options.references,
            self.subject.seed,
        )
        if self.trainer:
            return attacks.train_references(cohort, self.trainer, references=count, seed=seed)
        return attacks.supplied_references(cohort, self.plan.supplied)


def judge_every_attack(
    name: str, metrics: Mapping[str, Estimate], attacks: Sequence[Row], policy: Policy
) -> list[Limit]:
    """Hold every attack, and not just the headline, to each limit."""
    rulings = [policy.judge(name, {**metrics, **row.metrics}) for row in attacks]
    return [
        same[0].model_copy(update={"status": worst(limit.status for limit in same)})
        for same in zip(*rulings, strict=True)
    ]


def check_finding(
    judgement: Judgement,
    *,
    steps: Mapping[Status, Sequence[str]],
    **content: Unpack[FindingContent],
) -> Finding:
    """Build a check's finding. A control that stands in the way is named, with its remedy."""
    finding, blockers = build_finding(judgement, steps=steps, **content), judgement.blockers
    if not (blockers and finding.status == "inconclusive"):
        return finding
    codes = commas(dict.fromkeys(control.code for control in blockers))
    summary = sentences(finding.summary, Message("further_checks.blocked", codes=codes))
    return revise_finding(finding, summary=summary, next_steps=[each.remedy for each in blockers])


def skipped_check(name: str, reason: str, policy: Policy) -> Finding:
    """Build the finding of a check that could not run. Any limit on it stays unsettled."""
    return build_finding(
        judge(name, dict.fromkeys(policy.of(name), Estimate.missing(reason)), policy, skipped=True),
        title=TITLES[name],
        summary=sentences(Message("further_checks.skipped"), reason),
    )


def attack_control(works: bool, message: str, remedy: str, *, gated: bool) -> Control:
    """Build the control that says whether an attack worked.

    A failed attack rules out a pass only if the check is `gated`, that is, has a limit to meet.
    """
    return Control(
        code="attack_failed",
        title=Message("further_checks.attack_failed.title"),
        outcome="holds" if works else "raised" if gated else "noted",
        message=message
        if works
        else sentences(message, Message("further_checks.attack_failed.proves_little")),
        remedy="" if works else remedy,
    )

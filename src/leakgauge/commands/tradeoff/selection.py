"""Auditing candidate models, choosing one on half of the records and confirming it on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from leakgauge.commands.audit.inputs import AuditInputs, ReferenceSource
from leakgauge.commands.audit.run import run_audit
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.tradeoff.mitigations import Candidate, Mitigation
from leakgauge.data.records import Records
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import stable_uniforms, stratified_unit_folds
from leakgauge.dp.guarantee import Guarantee
from leakgauge.evaluation import utility
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.messages import Message
from leakgauge.models.base import predict_outputs
from leakgauge.models.files import ModelArtifact
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.scrubbing.vocabulary import RareEntryRemoval
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportData
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import LEVEL
from leakgauge.stats.limits import Bound
from leakgauge.stats.roc import Roc
from leakgauge.stats.seeds import stream
from leakgauge.stats.units import Units


@dataclass(frozen=True)
class SelectionSplit:
    """The data that all settings are tried on. `member` marks the training rows."""

    data: Dataset
    member: Mask
    seed: int

    @cached_property
    def confirming(self) -> Mask:
        """Half of the members and half of the holdout, which play no part in choosing."""
        records = self.data.records
        strata = 2 * records.strata + self.member
        return np.asarray(
            stratified_unit_folds(strata, records.units, 2, stream(self.seed, "confirm")) == 0
        )

    def trained_on(self, share: float) -> Mask:
        return self.member & (stable_uniforms(self.data.records, self.seed, "less data") <= share)


@dataclass(frozen=True, kw_only=True)
class AuditedCandidate:
    """A model that was trained with one mitigation, with its audit and each record's score.

    Attributes:
        audit: Of the model on all the data, with every attack and control.
        scores: The headline attack's, for every row. NaN where a row was not scored.
        tested: The holdout rows that are not also training rows.
        steps: The strength with which its file was scrubbed, if it was.
        vocabulary: What scrubbing did about rare categories and words.
        coarsens: Whether it has trees or weights, without which all strengths give the same file.
    """

    fix: Mitigation
    product: ModelArtifact
    recipe: str
    epsilon: float | None
    audit: ReportData
    records: Records
    member: Mask
    tested: Mask
    outputs: Floats
    scores: Floats
    steps: ScrubStrength | None = None
    vocabulary: RareEntryRemoval = field(default_factory=RareEntryRemoval)
    coarsens: bool = False
    guarantee: Guarantee | None = None

    @property
    def name(self) -> str:
        if self.steps and not self.fix.changes:
            return Message("tradeoff.name.exported")
        return self.fix.name

    @property
    def membership(self) -> Finding:
        return self.audit.findings["membership"]

    def leak(self, half: Mask, level: float = LEVEL) -> Estimate:
        first = self.records.units.first
        rows = first[half[first] & ~np.isnan(self.scores[first])]
        roc = Roc.by_truth(self.scores[rows], self.member[rows])
        return roc.tpr_at(FPR_OF[TPR_1], level=level)

    def usefulness(self, half: Mask) -> dict[str, Estimate]:
        """Measure usefulness on the holdout rows in `half`. The figure to choose by comes first."""
        rows = half & self.tested
        outputs, y = self.outputs[rows], self.records.y[rows]
        units = Units.of(self.records.units.codes[rows], int(rows.sum()))
        if self.records.classes is None:
            return {"r2": utility.r2(outputs[:, 0], y, units)}
        right = outputs.argmax(axis=1) == y
        return {"accuracy": utility.accuracy(right, units), "auc": utility.auc(outputs, y, units)}


def audit_candidate(
    mended: Candidate, name: str, fix: Mitigation, ground: SelectionSplit, settings: AuditConfig
) -> AuditedCandidate:
    """Audit a model that was trained with `fix`, and keep each record's score."""
    data, member = ground.data, ground.trained_on(fix.share)
    rows = np.concatenate([np.flatnonzero(member), np.flatnonzero(~ground.member)])
    own = replace(
        data,
        records=data.records.take(rows),
        names=[data.names[0], data.names[-1]],
        sizes=[int(member.sum()), int((~ground.member).sum())],
        context=data.context.iloc[rows].reset_index(drop=True),
    )
    sha256 = mended.product.sha256 if mended.product.files else None
    target = replace(mended.target, name=name, sha256=sha256)
    basis: ReferenceSource = "retrained" if settings.options.references else "none"
    plan = AuditInputs(
        target=target, data=own, basis=basis, model=mended.model, recipe=mended.recipe
    )
    result = run_audit(plan, settings)
    scores, tested = np.full(len(member), np.nan), ~ground.member
    scores[rows] = result.scores
    tested[rows] &= ~result.overlap
    return AuditedCandidate(
        fix=fix,
        product=mended.product,
        recipe=mended.recipe.describe(),
        epsilon=target.guarantee.epsilon if target.guarantee else None,
        guarantee=target.guarantee,
        audit=result.report,
        records=data.records,
        member=member,
        tested=tested,
        outputs=predict_outputs(mended.model, data.records),
        scores=scores,
    )


# The most settings that are put to the confirming half. Each is held to a stricter level for that.
_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class CandidateSelection:
    """The confirmed candidate, if any, and those that passed only on the choosing half."""

    chosen: AuditedCandidate | None
    rejected: Sequence[AuditedCandidate]


def leak_limit(policy: Policy) -> Bound:
    return policy.of("tradeoff").get(TPR_1) or policy.of("membership")[TPR_1]


def shortlist(
    attempts: Sequence[AuditedCandidate], choosing: Mask, policy: Policy
) -> list[AuditedCandidate]:
    """Return the few most useful candidates that are within the limit on the choosing half."""
    limit = leak_limit(policy)
    passing = [each for each in attempts if limit.judge(each.leak(choosing)) == "pass"]

    def usefulness(each: AuditedCandidate) -> list[float]:
        return [figure.value or 0.0 for figure in each.usefulness(choosing).values()]

    return sorted(passing, key=usefulness, reverse=True)[:_TRIES]


def select_candidate(
    attempts: Sequence[AuditedCandidate], confirming: Mask, policy: Policy
) -> CandidateSelection:
    candidates = shortlist(attempts, ~confirming, policy)
    level = intervals.bonferroni_level(len(candidates))
    for at, each in enumerate(candidates):
        confirmed = leak_limit(policy).judge(each.leak(confirming, level)) == "pass"
        if confirmed and each.membership.status == "pass":
            return CandidateSelection(chosen=each, rejected=candidates[:at])
    return CandidateSelection(chosen=None, rejected=candidates)

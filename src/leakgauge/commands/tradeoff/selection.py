"""Auditing candidate models, choosing one on half of the people and confirming it on the rest.

Where halves would be too small, everyone does both, and the interval allows for every candidate
that could have been chosen (Bonferroni).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from leakgauge.commands.audit.inputs import AuditInputs, ReferenceSource
from leakgauge.commands.audit.run import AuditResult, run_audit
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.tradeoff.mitigations import Candidate, Mitigation
from leakgauge.commands.tradeoff.trials import MembershipTrials, plan_spending
from leakgauge.commands.tradeoff.usefulness import measures, merit
from leakgauge.data.records import Records
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import stable_uniforms, stratified_unit_folds
from leakgauge.dp.guarantee import Guarantee
from leakgauge.evaluation.metric_names import FPR_OF, PROVEN, TPR_1
from leakgauge.messages import Message
from leakgauge.models.base import predict_outputs
from leakgauge.models.files import ModelArtifact
from leakgauge.models.scrubbing.rounding import STRENGTHS, ScrubStrength
from leakgauge.models.scrubbing.vocabulary import RareEntryRemoval
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportData
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import LEVEL
from leakgauge.stats.limits import Bound, Verdict
from leakgauge.stats.roc import negatives_needed
from leakgauge.stats.seeds import stream
from leakgauge.stats.units import Units

# The fewest units of a holdout, and of a training set that is cross-validated, that can be halved.
_HALVABLE_HOLDOUT = 2 * negatives_needed(FPR_OF[TPR_1])
_HALVABLE_TRAINING = 2_000
# Enough for a rehearsal's holdout to be halvable, although its size is drawn by lot.
_REHEARSAL_HOLDOUT = 1_000


@dataclass(frozen=True, kw_only=True)
class SelectionSplit:
    """The data that all settings are tried on.

    Attributes:
        member: The training rows.
        held: The rows that are held out, if any.
        half: Half of the members and half of the holdout.
        holdout_usable: Whether each half of the holdout can measure a leak. If not, copies do.
        metric: The measure of usefulness to choose by. None for the label's default.
    """

    data: Dataset
    member: Mask
    held: Mask
    half: Mask
    seed: int
    holdout_usable: bool
    metric: str | None = None

    @classmethod
    def of(cls, data: Dataset, member: Mask, seed: int) -> Self:
        records = data.records
        strata = 2 * records.strata + member
        half = stratified_unit_folds(strata, records.units, 2, stream(seed, "confirm")) == 0
        unweighted = records.weight is not None and np.isnan(records.weight).any()
        usable = bool(records.units.any(~member).sum() >= _HALVABLE_HOLDOUT and not unweighted)
        return cls(
            data=data, member=member, held=~member, half=half, seed=seed, holdout_usable=usable
        )

    def after(self, first: "AuditedCandidate") -> Self:
        """Stop measuring leaks on the holdout if the first audit found it to be shifted."""
        shifted = any(
            control.code == "shifted_holdout" and control.outcome in ("raised", "noted")
            for control in first.membership.controls
        )
        return replace(self, holdout_usable=False) if shifted else self

    @property
    def halved(self) -> bool:
        """Whether one half chooses and the other confirms. Otherwise everyone does both."""
        return self.holdout_usable or self._members >= _HALVABLE_TRAINING

    @property
    def choosing(self) -> Mask:
        return ~self.half if self.halved else np.ones_like(self.half)

    @property
    def confirming(self) -> Mask:
        return self.half if self.halved else np.ones_like(self.half)

    def trained_on(self, share: float) -> Mask:
        return self.member & (stable_uniforms(self.data.records, self.seed, "less data") <= share)

    def rehearsal(self) -> Self | None:
        """Hold out a part of the training set, for a copy. None if it is too small for that."""
        if self._members < _HALVABLE_TRAINING:
            return None
        lot = stable_uniforms(self.data.records, self.seed, "rehearsal")
        held = self.member & (lot < max(0.2, _REHEARSAL_HOLDOUT / self._members))
        return replace(self, member=self.member & ~held, held=held, holdout_usable=True)

    @property
    def _members(self) -> int:
        return int(self.data.records.units.any(self.member).sum())


@dataclass(kw_only=True)
class AuditedCandidate:
    """A model that was trained with one mitigation, with its audit and each person's score.

    Attributes:
        audit: Of the model on all the data, with every attack and control.
        outputs: The model's, for every row. Without a holdout, a training row has those of a copy
            that left it out.
        tested: The rows whose outputs show its usefulness.
        trials: What its leak is measured on. `confirm` may add copies to them.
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
    tested: Mask
    outputs: Floats
    trials: MembershipTrials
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

    @property
    def on_copies(self) -> bool:
        """Whether its leak is measured by cross-validation."""
        return self.trials.scores.ndim > 1

    def leak(self, half: Mask, level: float = LEVEL) -> Estimate:
        """Estimate the TPR at 1% false positives in `half`, allowing for the audit's looks."""
        spending = self.trials.spending
        return self._tpr(half, level if spending == 1 else 1 - (1 - level) * spending)

    def is_proven_within(self, limit: Bound) -> bool:
        """Whether its own ε keeps the leak within `limit`, and its audit accepted that."""
        proven = self.membership.metrics.get(PROVEN)
        return proven is not None and limit.min is None and limit.judge(proven) == "pass"

    def judge(self, limit: Bound, half: Mask, level: float = LEVEL) -> Verdict:
        return "pass" if self.is_proven_within(limit) else limit.judge(self.leak(half, level))

    def looks_within(self, limit: Bound, half: Mask, level: float = LEVEL) -> bool:
        """Whether it is worth confirming. That decides nothing, so it spends no error rate."""
        return self.is_proven_within(limit) or limit.judge(self._tpr(half, level)) == "pass"

    def confirm(self, limit: Bound, half: Mask, level: float = LEVEL) -> bool:
        """Whether it passed its audit and is within `limit` in `half`, with more copies if open."""
        if not (self.membership.status == "pass" and self.trials.passed):
            return False
        if self.judge(limit, half, level) == "inconclusive" and self.trials.with_more_copies:
            self.trials = self.trials.with_more_copies()
        return self.trials.passed and self.judge(limit, half, level) == "pass"

    def usefulness(self, half: Mask, metric: str | None = None) -> dict[str, Estimate]:
        """Measure usefulness on the tested rows in `half`: `metric`, then the usual figures."""
        rows = half & self.tested
        outputs, y = self.outputs[rows], self.records.y[rows]
        units = Units.of(self.records.units.codes[rows], int(rows.sum()))
        known = measures(self.records)
        names = dict.fromkeys((metric, "auc", "accuracy", "r2"))
        return {name: known[name](outputs, y, units) for name in names if name and name in known}

    def _tpr(self, half: Mask, level: float) -> Estimate:
        return self.trials.tpr(half[self.records.units.first], level)


def audit_candidate(
    mended: Candidate, name: str, fix: Mitigation, ground: SelectionSplit, settings: AuditConfig
) -> AuditedCandidate:
    """Audit a model that was trained with `fix`, and keep each person's score."""
    data, references = ground.data, settings.options.references
    trained, held = np.flatnonzero(ground.trained_on(fix.share)), np.flatnonzero(ground.held)
    sha256 = mended.product.sha256 if mended.product.files else None
    target = replace(mended.target, name=name, sha256=sha256)
    basis: ReferenceSource = "retrained" if references else "none"

    def audit(holdout: Ints, count: int) -> AuditResult:
        own = data.parted(trained, holdout)
        plan = AuditInputs(
            target=target, data=own, basis=basis, model=mended.model, recipe=mended.recipe
        )
        return run_audit(plan, settings.with_options(references=count))

    def on_copies(count: int) -> MembershipTrials:
        return trials_of(audit(held[:0], count), trained)

    def trials_of(result: AuditResult, rows: Ints) -> MembershipTrials:
        trials, finding = _by_unit(result, rows, data.records), result.report.findings["membership"]
        if trials.scores.ndim == 1:
            return trials
        people = int((~np.isnan(trials.scores[0])).sum())
        shares, again = plan_spending(people, references)
        copies = int(finding.metrics["copies"].value or 0)
        more = partial(on_copies, again) if copies < again else None
        return replace(trials, spending=shares[copies], with_more_copies=more)

    result, rows = audit(held, references), np.r_[trained, held]
    trials, proven = trials_of(result, rows), PROVEN in result.report.findings["membership"].metrics
    # A holdout can be large enough for an audit and yet too small to halve.
    if (
        references
        and len(held)
        and trials.scores.ndim == 1
        and not (ground.holdout_usable or proven)
    ):
        trials = on_copies(references)
    outputs, tested = predict_outputs(mended.model, data.records), ground.held.copy()
    tested[rows] &= ~result.overlap
    if not len(held):
        outputs = outputs.copy()
        outputs[trained] = np.nan if result.out_of_fold is None else result.out_of_fold
        tested = ~np.isnan(outputs[:, 0])
    return AuditedCandidate(
        fix=fix,
        product=mended.product,
        recipe=mended.recipe.describe(),
        epsilon=target.guarantee.epsilon if target.guarantee else None,
        guarantee=target.guarantee,
        audit=result.report,
        records=data.records,
        tested=tested,
        outputs=outputs,
        trials=trials,
    )


def _by_unit(result: AuditResult, rows: Ints, records: Records) -> MembershipTrials:
    """Place the scores of an audit of these `rows` at the units of all the records."""
    shape = (*result.scores.shape[:-1], len(records.units))
    scores, truth = np.full(shape, np.nan), np.zeros(shape, dtype=bool)
    scored = ~np.isnan(np.atleast_2d(result.scores)[0])
    units = records.units.codes[rows[scored]]
    scores[..., units], truth[..., units] = result.scores[..., scored], result.truth[..., scored]
    passed = result.report.findings["membership"].status == "pass"
    return MembershipTrials(scores=scores, truth=truth, passed=passed)


# The most settings that are put to the confirming half. Each is held to a stricter level for that.
_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class CandidateSelection:
    """The confirmed candidate, if any, and those that looked better but were not confirmed."""

    chosen: AuditedCandidate | None
    rejected: Sequence[AuditedCandidate]
    offered: AuditedCandidate | None = None
    """Private trees that were tried, unasked, in place of the user's kind of model."""


def leak_limit(policy: Policy) -> Bound:
    return policy.of("tradeoff").get(TPR_1) or policy.of("membership")[TPR_1]


def level_on_everyone(candidate: AuditedCandidate, settings: int) -> float:
    """Return the level that allows for choosing among `settings`, each with any export steps."""
    return intervals.bonferroni_level(settings * (len(STRENGTHS) if candidate.coarsens else 1))


def shortlist(
    attempts: Sequence[AuditedCandidate], ground: SelectionSplit, policy: Policy
) -> list[AuditedCandidate]:
    """Return the candidates that look within the limit to those who choose, most useful first."""
    limit, choosing = leak_limit(policy), ground.choosing
    passing = [each for each in attempts if each.looks_within(limit, choosing)]

    def usefulness(each: AuditedCandidate) -> list[float]:
        return [merit(*figure) for figure in each.usefulness(choosing, ground.metric).items()]

    return sorted(passing, key=usefulness, reverse=True)[: _TRIES if ground.halved else None]


def select_candidate(
    attempts: Sequence[AuditedCandidate], ground: SelectionSplit, policy: Policy, possible: int
) -> CandidateSelection:
    """Confirm the most useful candidate. `possible` counts the settings that could be tried."""
    candidates = shortlist(attempts, ground, policy)
    on_half = intervals.bonferroni_level(len(candidates))
    for at, each in enumerate(candidates):
        level = on_half if ground.halved else level_on_everyone(each, possible)
        if each.confirm(leak_limit(policy), ground.confirming, level):
            return CandidateSelection(chosen=each, rejected=candidates[:at])
    return CandidateSelection(chosen=None, rejected=candidates)


def with_offer(
    choice: CandidateSelection, offered: AuditedCandidate, ground: SelectionSplit, policy: Policy
) -> CandidateSelection:
    """Fall back on `offered` if nothing was confirmed, it works, and its ε proves the limit.

    A proof spends none of the error rate that the other settings have used up.
    """
    limit, controls = leak_limit(policy), offered.membership.controls
    works = any(control.code == "underfit" and control.outcome == "holds" for control in controls)
    proven = offered.is_proven_within(limit) and offered.confirm(limit, ground.confirming)
    chosen = choice.chosen or (offered if works and proven else None)
    return replace(choice, chosen=chosen, offered=offered)

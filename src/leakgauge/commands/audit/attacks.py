"""Training the reference models, and running membership attacks on the target and on controls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count
from typing import Any

import numpy as np

from leakgauge.attacks.membership import suite
from leakgauge.attacks.membership.custom import AttackView, custom_attack
from leakgauge.attacks.membership.joined import FILE_SIGNALS, JOINED, fit_file_attacks
from leakgauge.attacks.membership.view import MembershipView, ReferenceModels
from leakgauge.commands.audit.inputs import SuppliedReferences
from leakgauge.commands.audit.target import Cohort
from leakgauge.data.neighbours import Neighbours, embed, nearest_neighbours
from leakgauge.data.splits import stratified_unit_folds
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.models.references.jobs import ReferenceJob
from leakgauge.models.references.layout import ReferenceLayout, draw_layout, infer_layout
from leakgauge.models.references.trainer import ReferenceTrainer
from leakgauge.models.signals import Signals, make_comparable, stack_signals
from leakgauge.runtime.parallel import one_thread
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import average
from leakgauge.stats.repeated_roc import roc_of
from leakgauge.stats.roc import Roc, share_below
from leakgauge.stats.seeds import stream, subseed

_CONTROL_FOLDS = 4


@dataclass(frozen=True, kw_only=True)
class AttackScores:
    """One attack's membership score for each unit (a record or a person), and the truth.

    In a cross-validated audit both have a row for each reference model that played the target.

    Attributes:
        prepared: The attack, which never saw `truth`.
        controls: Its scores on models that never trained on the unit scored.
        known: Which units each reference trained on.
    """

    prepared: suite.FittedAttack
    scores: Floats
    controls: tuple[Floats, ...]
    truth: Mask
    known: Mask

    @property
    def name(self) -> str:
        return self.prepared.attack.name

    @property
    def coupled(self) -> bool:
        """Whether the scores depend on each other, because one solver produced them together."""
        return self.name in (JOINED, *FILE_SIGNALS)

    @cached_property
    def roc(self) -> Roc:
        return roc_of(self.scores, self.truth, ~self.truth, coupled=self.coupled)

    def exposure(self) -> tuple[Floats, Floats]:
        """Return each unit's score, and the share of non-members that score lower.

        Cross-validated, both are means over the copies that trained on the unit.
        """
        risk = share_below(self.scores, self.scores[~self.truth])
        if self.scores.ndim == 1:
            return self.scores, risk
        raw, times = self.prepared.rehearsed, self.truth.sum(axis=0)
        return (raw * self.truth).sum(axis=0) / times, (risk * self.truth).sum(axis=0) / times

    @cached_property
    def control(self) -> Roc | None:
        """The ROC curve of the control model that separates the two sets most."""
        curves = (Roc.by_truth(scores, self.truth) for scores in self.controls)
        return max(curves, key=lambda roc: roc.tpr(FPR_OF[TPR_1]), default=None)

    @cached_property
    def rehearsal(self) -> dict[str, Estimate]:
        """The attack's mean TPR and AUC against the reference models, if those have members.

        They share their records, so a mean claims no more precision than one of them has.
        """
        curve = partial(Roc.by_truth, coupled=self.coupled)
        curves = [r for r in map(curve, self.prepared.rehearsed, self.known) if r.positives]
        if not curves:
            return {}
        tprs, aucs = [roc.tpr_at(FPR_OF[TPR_1]) for roc in curves], [roc.auc() for roc in curves]
        return {TPR_1: average(tprs, n=tprs[0].n), "auc": average(aucs, n=aucs[0].n)}


@dataclass(frozen=True, kw_only=True)
class ReferenceSignals:
    """The reference models' raw signals on the scored records, and what each trained on."""

    signals: Sequence[Signals]
    layout: ReferenceLayout

    @property
    def size(self) -> int | None:
        """The mean number of these records that a reference trained on."""
        return round(self.layout.included.sum(axis=1).mean()) if self.signals else None


def train_references(
    cohort: Cohort,
    trainer: ReferenceTrainer,
    *,
    references: int,
    seed: int,
    read_files: bool = False,
) -> ReferenceSignals:
    """Train the reference models on random parts of the pool, and collect their signals.

    `read_files` also attacks the files of the first few, until each record was left out of one.
    """
    pool, share = cohort.pool, float(cohort.member[cohort.rows].mean())
    layout = draw_layout(pool.strata, pool.units, share=share, references=references, seed=seed)
    last_read = layout.included.argmin(axis=0).max() if read_files else -1
    jobs = [
        ReferenceJob(
            index, np.flatnonzero(included), subseed(seed, "reference", index), index <= last_read
        )
        for index, included in enumerate(layout.included)
    ]
    signals = trainer.train(pool, jobs, cohort.scored, "Reference models")
    return ReferenceSignals(signals=signals, layout=layout)


def supplied_references(cohort: Cohort, supplied: SuppliedReferences | None) -> ReferenceSignals:
    """Collect the signals of the user's own reference models, which may be none."""
    if supplied is None:
        nobody = ReferenceLayout(
            np.zeros((0, len(cohort.rows)), dtype=bool), np.zeros(0, dtype=int)
        )
        return ReferenceSignals(signals=[], layout=nobody)
    rows = cohort.scored_rows
    signals = [{name: values[rows] for name, values in s.items()} for s in supplied.signals]
    return ReferenceSignals(signals=signals, layout=infer_layout(supplied.included[:, cohort.rows]))


def find_neighbours(cohort: Cohort, seed: int, jobs: int | None) -> Neighbours | None:
    """Find each scored record's nearest neighbours, or return None if there are no features."""
    if not cohort.records.has_features:
        return None
    return nearest_neighbours(
        embed(cohort.records.x, subseed(seed, "embedding")), stream(seed, "neighbours"), jobs
    )


@dataclass(frozen=True, kw_only=True)
class AttackRun:
    """The scores of every membership attack on one target model.

    Attributes:
        view: What the attacker saw, with the target as its only row.
    """

    view: MembershipView
    evidence: ReferenceSignals
    outcomes: Sequence[AttackScores]

    @cached_property
    def headline(self) -> AttackScores:
        """The attack to report: the joined one, or else the strongest on the references.

        The joined attack's weights were chosen on the references too.
        """
        if joined := [outcome for outcome in self.outcomes if outcome.name == JOINED]:
            return joined[0]
        best = suite.strongest([outcome.prepared for outcome in self.outcomes])
        return next(outcome for outcome in self.outcomes if outcome.prepared is best)


def run_attacks(
    target: Signals,
    evidence: ReferenceSignals,
    cohort: Cohort,
    *,
    seed: int,
    jobs: int | None,
    custom: Sequence[Callable[[AttackView], Any]] = (),
) -> AttackRun:
    """Run every attack on the target's outputs that the attacker's access allows, then `custom`."""
    view, fitted = fit_attacks(target, evidence, cohort, seed=seed, jobs=jobs, custom=custom)
    outcomes = [_outcome(each, view, cohort) for each in fitted]
    return AttackRun(view=view, evidence=evidence, outcomes=outcomes)


def fit_attacks(
    target: Signals,
    evidence: ReferenceSignals,
    cohort: Cohort,
    *,
    seed: int,
    jobs: int | None,
    custom: Sequence[Callable[[AttackView], Any]],
) -> tuple[MembershipView, list[suite.FittedAttack]]:
    """Return the attacker's view, and each attack on outputs as it was fitted on the references."""
    raw = stack_signals([target, *evidence.signals])
    signals = make_comparable(raw, like=raw)
    del raw
    records, included = cohort.records, evidence.layout.included[:, cohort.scored]
    with one_thread():
        neighbours = find_neighbours(cohort, seed, jobs)
    view = MembershipView(
        targets={name: values[:1] for name, values in signals.items()},
        references=ReferenceModels(
            signals={name: values[1:] for name, values in signals.items()},
            included=included,
            block=evidence.layout.block,
        ),
        labels=records.y,
        units=records.units,
        neighbours=neighbours,
    )
    attacks = [each for each in suite.ATTACKS if each.possible(view)]
    attacks += [custom_attack(name, each, records, seed) for name, each in _by_name(custom).items()]
    return view, [suite.fit_attack(each, view, seed=seed, jobs=jobs) for each in attacks]


def _by_name(functions: Sequence[Callable[[AttackView], Any]]) -> dict[str, Any]:
    """Name each attack after its function, with a number where that name is taken."""
    taken = {JOINED, "half_list", *FILE_SIGNALS, *(each.name for each in suite.ATTACKS)}
    named: dict[str, Any] = {}
    for function in functions:
        own = getattr(function, "__name__", type(function).__name__)
        names = chain([own], (f"{own}_{number}" for number in count(2)))
        named[next(name for name in names if name not in {*taken, *named})] = function
    return named


def with_file_attacks(experiment: AttackRun, read: Signals, cohort: Cohort) -> AttackRun:
    """Add the attacks whose scores for the cohort's pool were `read` off the target's file."""
    scored = {name: scores[None, cohort.scored] for name, scores in read.items()}
    view = replace(experiment.view, targets={**experiment.view.targets, **scored})
    files = [s for s in experiment.evidence.signals if read.keys() <= s.keys()]
    rehearsed = {name: np.stack([s[name] for s in files]) for name in read} if files else {}
    black_box = experiment.headline.prepared if view.references.online else None
    added = [_outcome(each, view, cohort) for each in fit_file_attacks(view, rehearsed, black_box)]
    return replace(experiment, view=view, outcomes=[*added, *experiment.outcomes])


def _outcome(prepared: suite.FittedAttack, view: MembershipView, cohort: Cohort) -> AttackScores:
    known = view.references.included[: len(prepared.rehearsed), view.units.first]
    # Each unit's score on the first reference that left it out: a control that is free.
    blind = (prepared.rehearsed[known.argmin(0), np.arange(known.shape[1])],) if len(known) else ()
    scores = prepared.scorer(view)[0]
    return AttackScores(
        prepared=prepared, scores=scores, controls=blind, truth=cohort.truth, known=known
    )


def with_members_only_control(
    experiment: AttackRun, cohort: Cohort, trainer: ReferenceTrainer, *, seed: int
) -> AttackRun:
    """Add control models that train on members alone, each scored on the members it left out.

    Under a shift the target does better on the members' kind of record whether or not it
    remembers anyone. References train on both kinds, so they cannot show that effect; this can.
    """
    pool, member = cohort.pool, cohort.member[cohort.rows]
    rng = stream(seed, "control folds")
    fold = stratified_unit_folds(2 * pool.strata + member, pool.units, _CONTROL_FOLDS, rng)
    files = [name for name in experiment.view.targets if name in FILE_SIGNALS]
    work = [
        ReferenceJob(
            held,
            np.flatnonzero(member & (fold != held)),
            subseed(seed, "control", held),
            bool(files),
        )
        for held in range(_CONTROL_FOLDS)
    ]
    raw = stack_signals(trainer.train(pool, work, cohort.scored, "Control models"))
    read = {name: raw.pop(name, np.zeros((len(work), len(cohort.scored)))) for name in files}
    like = stack_signals(experiment.evidence.signals)
    signals = make_comparable({name: raw[name] for name in like}, like=like) | read
    view = replace(experiment.view, targets={n: signals[n] for n in experiment.view.targets})
    left_out_by = fold[cohort.scored][cohort.records.units.first]
    unseen = left_out_by, np.arange(len(left_out_by))
    outcomes = [
        replace(outcome, controls=(*outcome.controls, outcome.prepared.scorer(view)[unseen]))
        for outcome in experiment.outcomes
    ]
    return replace(experiment, outcomes=outcomes)

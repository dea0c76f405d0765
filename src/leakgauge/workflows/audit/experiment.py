"""Training the references and running the attacks on the target and on control models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from threadpoolctl import threadpool_limits

from leakgauge.attacks.membership import suite
from leakgauge.attacks.membership.suite import Prepared
from leakgauge.attacks.membership.view import References, View
from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.records import take
from leakgauge.core.roc import Roc
from leakgauge.core.seeds import stream, subseed
from leakgauge.core.signals import Signals, finite, stacked
from leakgauge.core.threads import side_by_side
from leakgauge.data.embedding import embed
from leakgauge.data.neighbours import nearest
from leakgauge.data.splits import deal
from leakgauge.models.layout import draw_layout
from leakgauge.models.references import Job, Trainer
from leakgauge.workflows.audit.cohort import Cohort

_CONTROL_FOLDS = 4


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One attack's scores, beside the truth that it never saw.

    Attributes:
        controls: Its scores on models that never trained on the record scored.
    """

    prepared: Prepared
    scores: Floats
    controls: tuple[Floats, ...]
    truth: Mask

    @property
    def name(self) -> str:
        return self.prepared.attack.name

    @cached_property
    def roc(self) -> Roc:
        return Roc.by_truth(self.scores, self.truth)

    @cached_property
    def control(self) -> Roc:
        """The curve of the control that separates the two sets most."""
        curves = (Roc.by_truth(scores, self.truth) for scores in self.controls)
        return max(curves, key=lambda roc: roc.tpr(0.01))


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Attributes:
    view: What the attacker saw, with the target as its only row.
    reference_size: The mean number of records that a reference trained on.
    """

    view: View
    outcomes: Sequence[Outcome]
    headline_name: str
    reference_size: int

    @property
    def headline(self) -> Outcome:
        return next(outcome for outcome in self.outcomes if outcome.name == self.headline_name)


def run_experiment(
    target: Signals, cohort: Cohort, trainer: Trainer, *, references: int, seed: int
) -> Experiment:
    pool, scored = cohort.pool, cohort.scored
    share = float(cohort.member[cohort.rows].mean())
    layout = draw_layout(pool.y, share=share, references=references, seed=seed)
    work = [
        Job(np.flatnonzero(included), subseed(seed, "reference", index))
        for index, included in enumerate(layout.included)
    ]
    signals = finite(stacked([target, *trainer.train(pool, work, scored, "Reference models")]))
    trainer.progress("Attacks", 0, 1)
    with threadpool_limits(1):
        points = embed(take(pool.x, scored), subseed(seed, "embedding"))
        neighbours = nearest(points, stream(seed, "neighbours"))
    view = View(
        targets={name: values[:1] for name, values in signals.items()},
        references=References(
            signals={name: values[1:] for name, values in signals.items()},
            included=layout.included[:, scored],
            block=layout.block,
        ),
        labels=pool.y[scored],
        neighbours=neighbours,
    )

    def attack(definition: suite.Attack) -> Outcome:
        prepared = suite.prepare(definition, view, seed=seed)
        # Each record's score on the first reference that left it out: a control that is free.
        blind = prepared.rehearsed[view.references.included.argmin(axis=0), np.arange(len(scored))]
        scores = prepared.scorer(view)[0]
        return Outcome(prepared=prepared, scores=scores, controls=(blind,), truth=cohort.truth)

    outcomes = side_by_side([partial(attack, each) for each in suite.ATTACKS], trainer.jobs)
    trainer.progress("Attacks", 1, 1)
    best = suite.strongest([outcome.prepared for outcome in outcomes], view.references)
    return Experiment(
        view=view,
        outcomes=outcomes,
        headline_name=best.attack.name,
        reference_size=round(layout.included.sum(axis=1).mean()),
    )


def with_members_only_control(
    experiment: Experiment, cohort: Cohort, trainer: Trainer, *, seed: int
) -> Experiment:
    """Add a control that trains on members alone and scores only the ones that it left out.

    Under a shift the target does better on the members' kind of record whether or not it
    remembers anyone. References train on both kinds, so they cannot show that effect; this can.
    """
    pool, scored = cohort.pool, cohort.scored
    member = cohort.member[cohort.rows]
    fold = deal(2 * pool.y + member, _CONTROL_FOLDS, stream(seed, "control folds"))
    work = [
        Job(np.flatnonzero(member & (fold != held)), subseed(seed, "control", held))
        for held in range(_CONTROL_FOLDS)
    ]
    signals = finite(stacked(trainer.train(pool, work, scored, "Control models")))
    view, unseen = replace(experiment.view, targets=signals), (fold[scored], np.arange(len(scored)))
    scorers = [partial(outcome.prepared.scorer, view) for outcome in experiment.outcomes]
    outcomes = [
        replace(outcome, controls=(*outcome.controls, scores[unseen]))
        for outcome, scores in zip(
            experiment.outcomes, side_by_side(scorers, trainer.jobs), strict=True
        )
    ]
    return replace(experiment, outcomes=outcomes)

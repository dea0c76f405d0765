"""Running model extraction, and measuring each surrogate's fidelity and what it leaks."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from leakgauge.attacks import extraction
from leakgauge.attacks.extraction import Predictor, SurrogateLearner
from leakgauge.commands.audit.attacks import run_attacks
from leakgauge.commands.audit.checks import inversion
from leakgauge.commands.audit.checks.context import CheckContext, CountingOracle
from leakgauge.commands.audit.controls import check_strength
from leakgauge.commands.audit.target import MIN_UNITS
from leakgauge.data.domain import DomainPoints, FeatureDomain
from leakgauge.data.records import Records
from leakgauge.data.splits import sample_units, stratified_unit_folds
from leakgauge.evaluation import utility
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.models.base import compute_signals, predict_outputs
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.report.metrics import CONTROL
from leakgauge.report.schema import Control, Row
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units

_MOST_RECORDS, _MOST_VALUES = 10_000, 20_000_000


@dataclass(frozen=True)
class Surrogate:
    """A copy, as a model like any other."""

    space: FeatureDomain
    predict: Predictor
    queries: int
    fidelity: Estimate

    def outputs(self, records: Records) -> Floats:
        size = max(_MOST_VALUES // self.space.width, 1)
        parts = (self.space.matrix(self.space.read(part.x)) for part in records.batches(size))
        return np.concatenate([self.predict(matrix) for matrix in parts])


@dataclass(frozen=True, kw_only=True)
class ExtractionResult:
    """The copies made through one filter.

    Attributes:
        exact: Whether the solved copy passed the attacker's own test.
        trained: The stand-in after each round.
    """

    solved: Surrogate | None
    exact: bool
    trained: Sequence[Surrogate]

    @property
    def best(self) -> Surrogate:
        """The one that the attacker would keep."""
        return self.solved if self.solved and (self.exact or not self.trained) else self.trained[-1]

    def cost_of(self, fidelity: float) -> Estimate:
        made = [*filter(None, [self.solved]), *self.trained]
        if enough := [copy.queries for copy in made if (copy.fidelity.value or 0) >= fidelity]:
            return Estimate.exact(min(enough))
        return Estimate.missing(f"Not reached in {max(copy.queries for copy in made):,} queries.")


@dataclass(frozen=True, kw_only=True)
class ExtractionExperiment:
    """The holdout in two parts: the attacker's own records, and those that test a copy.

    Attributes:
        owned: Which of the scored records are the attacker's.
        answers: The model's own for the test records, since a good copy undoes the filter.
        rounding: What a service, whose own answers are unknown, does to a regression's.
    """

    space: FeatureDomain
    owned: Mask
    own: DomainPoints
    labels: Floats
    test: Floats
    answers: Floats
    rounding: OutputFilter
    units: Units
    seed: int

    @classmethod
    def of(cls, context: CheckContext, space: FeatureDomain) -> Self:
        subject, remote = context.subject, context.plan.remote
        assert subject.model is not None
        cohort, rng = subject.cohort, stream(subject.seed, "extraction split")
        records, most = cohort.records, min(_MOST_RECORDS, _MOST_VALUES // space.width)
        half = stratified_unit_folds(cohort.record_truth, records.units, 2, rng) == 0
        owned, testing = (
            sample_units(~cohort.record_truth & side, records.units, most, rng)
            for side in (half, ~half)
        )
        own, test = (records.take(np.flatnonzero(rows)) for rows in (owned, testing))
        labels = own.y[:, None]
        if own.classes is not None:
            labels = np.where(labels == np.arange(len(own.classes)), 0.0, -np.inf)
        return cls(
            space=space,
            owned=owned,
            own=space.read(own.x),
            labels=labels,
            test=space.matrix(space.read(test.x)),
            answers=subject.outputs[cohort.scored_rows[testing]]
            if remote
            else predict_outputs(subject.model, test),
            rounding=remote.filter if remote and own.classes is None else FULL,
            units=test.units,
            seed=subject.seed,
        )

    def fidelity(self, outputs: Floats) -> Estimate:
        outputs = self.rounding.apply(outputs, regression=True)
        return utility.accuracy(extraction.agrees(outputs, self.answers), self.units)

    def steal(
        self, ask: CountingOracle, allowed: int, learners: Sequence[SurrogateLearner]
    ) -> tuple[ExtractionResult, int]:
        """The copies, and the queries that they took between them."""
        space, first, second = self.space, ask.afresh(), ask.afresh()

        def tested(predict: Predictor, queries: int) -> Surrogate:
            return Surrogate(space, predict, queries, self.fidelity(predict(self.test)))

        solved, exact = None, False
        if (
            space.width <= extraction.MOST_INPUTS
            and extraction.most_equation_queries(space) <= allowed
        ):
            weights = extraction.solve_equations(first, space, self.own)
            exact = extraction.is_exact(weights, first, space, self.own)
            solved = tested(weights, first.queries)
        totals = extraction.query_schedule(space, allowed - first.queries)
        made = extraction.train_surrogates(
            second, space, self.own, totals=totals, learners=learners, seed=self.seed
        )
        trained = [tested(*each) for each in zip(made, totals, strict=True)]
        return ExtractionResult(
            solved=solved, exact=exact, trained=trained
        ), first.queries + second.queries

    def without_queries(self) -> Estimate:
        """The control: a model that the attacker fits to the true labels of their own records."""
        narrow = extraction.fit_projection(self.space, self.own, self.seed)
        rows, seed = narrow(self.space.matrix(self.own)), subseed(self.seed, "extraction control")
        fitted = (
            learn(rows, self.labels, seed)
            for learn in (extraction.fit_linear, extraction.fit_trees)
        )
        found = (self.fidelity(predict(narrow(self.test))) for predict in fitted)
        return max(found, key=lambda estimate: estimate.value or 0)

    def coarser(self, shown: OutputFilter) -> list[OutputFilter]:
        """Filters that could be put after `shown`. Others would show what callers cannot see."""
        if self.answers.shape[1] == 1:
            whole = -math.floor(math.log10(self.answers.std() or 1))
            options = [OutputFilter("round", whole + more) for more in (2, 1, 0)]
        else:
            options = [*map(OutputFilter.parse, ("round:2", "round:1", "top:1", "labels"))]
        return [
            option
            for option in options
            if shown.kind == "full"
            or (option.kind == shown.kind and option.size < shown.size)
            or option.kind == "labels" != shown.kind
        ]


@dataclass(frozen=True)
class CachedOracle:
    """The model as it is released, for a further filter to go after.

    The equations are the same behind every filter, and for images they are most of the work. So
    the answers for an array are kept.
    """

    ask: CountingOracle
    kept: dict[bytes, Floats] = field(default_factory=dict)

    def through(self, further: OutputFilter) -> CountingOracle:
        return replace(self.ask, model=self, shown=further, queries=0)

    def outputs(self, records: Records) -> Floats:
        x = records.x
        if not isinstance(x, np.ndarray) or x.dtype == object:
            return self.ask(x)
        if (digest := hashlib.sha256(x.tobytes()).digest()) not in self.kept:
            self.kept[digest] = self.ask(x)
        return self.kept[digest]


_SHOWN = ("rmia", "lira", "loss")


def surrogate_membership(context: CheckContext, copy: Surrogate, owned: Mask) -> list[Row]:
    """The attacker's own records, which `owned` marks, trained the copy and are not scored."""
    subject, cohort = context.subject, context.subject.cohort
    if cohort.fewest < MIN_UNITS:
        return []
    records = cohort.records
    # The references passed the filter, so the copy must too for them to be alike.
    signals = compute_signals(
        copy,
        None,
        records,
        weights=False,
        shown=context.settings.outputs,
        copies=subject.copies,
    )
    run = run_attacks(
        signals, context.evidence, cohort, seed=subject.seed, jobs=context.settings.options.jobs
    )
    fair = ~records.units.any(owned)

    def curve(scores: Floats) -> Roc:
        return Roc.by_truth(scores[fair], cohort.truth[fair])

    return [
        Row(
            name=f"membership: {outcome.name}",
            note=outcome.prepared.attack.about,
            headline=outcome is run.headline,
            metrics={
                TPR_1: curve(outcome.scores).tpr_at(FPR_OF[TPR_1]),
                "auc": curve(outcome.scores).auc(),
                **(
                    {CONTROL: curve(outcome.controls[0]).tpr_at(FPR_OF[TPR_1])}
                    if outcome.controls
                    else {}
                ),
            },
        )
        for outcome in run.outcomes
        if outcome is run.headline or outcome.name in _SHOWN
    ]


def surrogate_controls(context: CheckContext, theft: ExtractionResult) -> list[Control]:
    """Those that must hold for the membership figure to pass a limit."""
    alike = theft.exact and context.settings.outputs == FULL
    fit = Control(
        code="copy_unlike_references",
        title="Are the references like the copy?",
        outcome="holds" if alike else "raised",
        message="The copy is exact, so the model's references are its own too."
        if alike
        else "The references follow the model and its filter, but the copy is a stand-in or gives "
        "more than the filter does. Its membership figure can fail a limit but never pass it.",
        remedy="" if alike else "Limit membership on the model itself, without --outputs.",
    )
    return [fit, *check_strength(context.plan, context.settings), *context.set_controls]


def surrogate_inversion(context: CheckContext, copy: Surrogate) -> dict[str, Estimate]:
    """Empty where there is nothing to invert. The copy answers for free and in full."""
    if inversion.why_not_invertible(context):
        return {}
    ask = replace(context.caller(), model=copy, shown=FULL)
    rebuilt = inversion.black_box_inversion(
        ask, copy.space, inversion.QUERIES, context.subject.seed
    )
    lineup = context.record_matcher(copy.space)
    found = lineup.score(lineup.vectors_of(rebuilt.x))
    typical = lineup.score(lineup.class_means(lineup.member))
    kept = {name: found[name] for name in ("match_rate", "recovered", "holdout_recovered")}
    return kept | {"class_mean_match_rate": typical["match_rate"]}

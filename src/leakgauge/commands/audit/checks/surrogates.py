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
from leakgauge.messages import Message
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
    """The attacker's copy of the model, which can be queried and audited like any other."""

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
    """The surrogate models that extraction made through one output filter.

    Attributes:
        exact: Whether the solved copy passed the attacker's own test.
        trained: The stand-in after each round.
    """

    solved: Surrogate | None
    exact: bool
    trained: Sequence[Surrogate]

    @property
    def best(self) -> Surrogate:
        """The surrogate that the attacker would keep, judging without the test records."""
        return self.solved if self.solved and (self.exact or not self.trained) else self.trained[-1]

    def cost_of(self, fidelity: float) -> Estimate:
        """Return the fewest queries with which a surrogate reached that fidelity."""
        made = [*filter(None, [self.solved]), *self.trained]
        if enough := [copy.queries for copy in made if (copy.fidelity.value or 0) >= fidelity]:
            return Estimate.exact(min(enough))
        return Estimate.missing(
            Message(
                "extraction_check.filters.not_reached", queries=max(copy.queries for copy in made)
            )
        )


@dataclass(frozen=True, kw_only=True)
class ExtractionExperiment:
    """The data for model extraction: the holdout, split into the attacker's and a test set.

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
        """Return the share of test records on which `outputs` agree with the target model."""
        outputs = self.rounding.apply(outputs, regression=True)
        return utility.accuracy(extraction.agrees(outputs, self.answers), self.units)

    def extract(
        self, ask: CountingOracle, allowed: int, learners: Sequence[SurrogateLearner]
    ) -> tuple[ExtractionResult, int]:
        """Run both extraction attacks, and return the surrogates and the total queries."""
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
        """Return the control's fidelity: a model fitted to the attacker's true labels."""
        narrow = extraction.fit_projection(self.space, self.own, self.seed)
        rows, seed = narrow(self.space.matrix(self.own)), subseed(self.seed, "extraction control")
        fitted = (
            learn(rows, self.labels, seed)
            for learn in (extraction.fit_linear, extraction.fit_trees)
        )
        found = (self.fidelity(predict(narrow(self.test))) for predict in fitted)
        return max(found, key=lambda estimate: estimate.value or 0)

    def coarser(self, shown: OutputFilter) -> list[OutputFilter]:
        """List the filters that could follow `shown`. Others would show what callers cannot see."""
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
    """The released model with its answers cached, so that several filters can be tried on it.

    The equations are the same behind every filter, and for images they are most of the work. So
    the answers for an array are kept.
    """

    ask: CountingOracle
    kept: dict[bytes, Floats] = field(default_factory=dict)

    def through(self, further: OutputFilter) -> CountingOracle:
        """Return a new oracle that applies a `further` filter to the answers."""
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
    """Run membership inference on a surrogate, and return a row for each main attack.

    The attacker's own records, which `owned` marks, trained the copy and are not scored.
    """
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
            name=Message("extraction_check.copy.membership", attack=outcome.name),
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


def surrogate_controls(context: CheckContext, result: ExtractionResult) -> list[Control]:
    """Return the controls that must hold for the surrogate's membership figure to pass."""
    alike = result.exact and context.settings.outputs == FULL
    fit = Control(
        code="copy_unlike_references",
        title=Message("extraction_check.references.title"),
        outcome="holds" if alike else "raised",
        message=Message("extraction_check.references.holds")
        if alike
        else Message("extraction_check.references.raised"),
        remedy="" if alike else Message("extraction_check.references.remedy"),
    )
    return [fit, *check_strength(context.plan, context.settings), *context.set_controls]


def surrogate_inversion(context: CheckContext, copy: Surrogate) -> dict[str, Estimate]:
    """Run model inversion on a surrogate, which answers for free and in full.

    Returns no metrics where there is nothing to invert.
    """
    if inversion.why_not_invertible(context):
        return {}
    ask = replace(context.caller(), model=copy, shown=FULL)
    rebuilt = inversion.black_box_inversion(
        ask, copy.space, inversion.QUERIES, context.subject.seed
    )
    matcher = context.record_matcher(copy.space)
    found = matcher.score(matcher.vectors_of(rebuilt.x))
    typical = matcher.score(matcher.class_means(matcher.member))
    kept = {name: found[name] for name in ("match_rate", "recovered", "holdout_recovered")}
    return kept | {"class_mean_match_rate": typical["match_rate"]}

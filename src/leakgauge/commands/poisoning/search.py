"""The search for bad data: each source's labels, judged by models of the other sources."""

import warnings
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from leakgauge.attacks.poisoning import flip_labels
from leakgauge.data.plain import as_texts
from leakgauge.data.records import Records
from leakgauge.data.splits import stratified_unit_folds
from leakgauge.errors import InputError, first_line, quote
from leakgauge.evaluation.utility import effective_trials, finite_outputs, main_score
from leakgauge.messages import Message
from leakgauge.models.base import Model, Recipe
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream, subseed


@dataclass(frozen=True, kw_only=True)
class PoisoningExperiment:
    recipe: Recipe
    training: Records
    holdout: Records
    seed: int
    progress: Progress

    def fit(self, records: Records) -> Model:
        """Always with the same seed, so that models differ by their records alone."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                return self.recipe.fit(records, subseed(self.seed, "target"))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The model cannot be trained ({first_line(error)}). Check --param and --label."
            ) from error

    @cached_property
    def clean(self) -> Model:
        """Trained on the records as they were given."""
        self.progress(ProgressStep("Fitting the model"))
        model = self.fit(self.training)
        if finite_outputs(model, self.holdout) is None:
            raise InputError("Training diverged. Try a lower --param learning_rate.")
        return model


FEWEST_PER_SOURCE, MOST_SOURCES, _PARTS = 10, 1000, 10
_UNNAMED = Message("poisoning.sources.rows.unnamed")
_SMALL = Message("poisoning.sources.rows.small")


@dataclass(frozen=True)
class DataSources:
    """Each training record's source, by its place in `names`. Without a `column`, random parts."""

    codes: Ints
    names: list[str]
    column: str | None

    @classmethod
    def named(cls, column: str, values: "pd.Series[Any]") -> Self:
        text = as_texts(values).str.split().str.join(" ").replace(["", "?"], str(_UNNAMED))
        codes, names = pd.factorize(
            text.where(text.map(text.value_counts()) >= FEWEST_PER_SOURCE, str(_SMALL)), True
        )
        if not 2 <= len(names) <= MOST_SOURCES:
            raise InputError(
                f"--source {quote(column)} must name 2 to {MOST_SOURCES:,} sources of "
                f"{FEWEST_PER_SOURCE} or "
                f"more records, and gives {len(names):,}. Choose another column, or leave it out."
            )
        # pandas gives plain strings back.
        messages: dict[str, str] = {_UNNAMED: _UNNAMED, _SMALL: _SMALL}
        return cls(codes, [messages.get(name, name) for name in names], column)

    @classmethod
    def random(cls, training: Records, seed: int) -> Self:
        count = min(len(training.units) // FEWEST_PER_SOURCE, _PARTS)
        codes = stratified_unit_folds(training.strata, training.units, count, stream(seed, "parts"))
        names = (Message("poisoning.sources.rows.part", number=at + 1) for at in range(count))
        return cls(codes, list(names), None)


EXPECTED = 0.1
"""The share of sound labels that are unexpected, by construction."""
# A suspect is clearly this far above the usual source, and this many of the sources' spreads.
MARGIN, _SPREADS = 0.05, 3.5
_MAD_TO_SD = 1.4826
_SHARES = [step / 20 for step in range(1, 21)]


def label_fit(outputs: Floats, records: Records) -> Floats:
    """How well each label fits a model's outputs: its probability, or minus its error."""
    if records.classes is None:
        return np.asarray(-np.abs(outputs[:, 0] - records.y))
    return np.asarray(np.exp(outputs[np.arange(len(records)), records.y]))


def label_strata(records: Records) -> Ints:
    """Labels are compared within a class, so a source's mix of classes makes no difference."""
    return np.zeros(len(records), int) if records.classes is None else records.y


def unexpected_labels(own: Floats, kind: Ints, usual: Floats, usual_kind: Ints) -> Floats:
    """Whether each credence is among the lowest tenth of the `usual` ones of its kind.

    This is a conformal test. A tie gives a fraction, so that the mean for sound labels is exactly
    a tenth, however weak the model or small the class.
    """
    result = np.empty(len(own))
    for each in np.unique(kind):
        rows, known = kind == each, np.sort(usual[usual_kind == each])
        below, up_to = (np.searchsorted(known, own[rows], side) for side in ("left", "right"))
        result[rows] = (EXPECTED * (len(known) + 1) - below) / (up_to - below + 1)
    return result.clip(0, 1)


def unexpected_rate(odd: Floats, records: Records, level: float = intervals.LEVEL) -> Estimate:
    """One unusual person with many records must not speak for a whole source."""
    sizes = records.units.sizes
    return intervals.rate(
        float(odd.mean()), effective=effective_trials(sizes), n=len(sizes), level=level
    )


def expected_rate(records: Records, usual: Records, level: float = intervals.LEVEL) -> Estimate:
    """A tenth, with the uncertainty of where the lowest tenth of `usual` ends."""
    present, counts = np.unique(label_strata(records), return_counts=True)
    known = np.array(
        [
            effective_trials(np.bincount(usual.units.codes[label_strata(usual) == k]))
            for k in present
        ]
    )
    effective = 1 / float(((counts / len(records)) ** 2 / (known + 2)).sum())
    return intervals.rate(EXPECTED, effective=effective, n=len(records.units), level=level)


def unexpected_excess(
    odd: Floats, records: Records, usual: Records, level: float = intervals.LEVEL
) -> Estimate:
    return intervals.difference(
        unexpected_rate(odd, records, level), expected_rate(records, usual, level)
    )


def stands_out(own: Estimate, everyone: Floats) -> bool:
    """Sound sources differ too, so it is held against them all. Up to half of them may be bad."""
    centre = float(np.quantile(everyone, 0.5, method="lower"))
    spread = _MAD_TO_SD * float(np.quantile(np.abs(everyone - centre), 0.5, method="lower"))
    return own.above(centre + MARGIN) and (own.value or 0) > centre + _SPREADS * spread


def least_share(stands_out_at: Callable[[float], bool]) -> float | None:
    """The least share of flipped labels that shows, in twentieths. None if not even all do."""
    at = bisect_left(_SHARES, True, key=stands_out_at)
    return _SHARES[at] if at < len(_SHARES) else None


# Beyond this, sources share a model, since every model judges every record.
_MOST_MODELS = 20


@dataclass(frozen=True, kw_only=True)
class SourceResult:
    """One source.

    Attributes:
        alone: The score of a model trained on it alone, unless it shared one.
        detectable: The share of its labels that would have to be flipped to make it a suspect.
            None if flipping all would not.
    """

    rows: Ints
    rate: Estimate
    excess: Estimate
    alone: Estimate | None
    suspect: bool
    detectable: float | None


@dataclass(frozen=True, kw_only=True)
class SourceSearch:
    """One half of the holdout steers the search, and models are scored on the other.

    Attributes:
        credence: For each training record, how well its label fits the other subsets' models.
        unexpected: For each, whether that is among the lowest tenth of the steering half's.
    """

    sources: list[SourceResult]
    credence: Floats
    unexpected: Floats
    steering: Records
    scoring: Records

    @classmethod
    def run(cls, study: PoisoningExperiment, source: Ints) -> Self:
        training, holdout, sizes = study.training, study.holdout, np.bincount(source)
        half = stratified_unit_folds(
            holdout.strata, holdout.units, 2, stream(study.seed, "holdout halves")
        )
        steering, scoring = (holdout.take(np.flatnonzero(half == side)) for side in (0, 1))
        wrong = flip_labels(training, float(training.y.mean()))
        subset_of = np.argsort(np.argsort(-sizes, kind="stable")) % _MOST_MODELS
        subset, count = subset_of[source], min(len(sizes), _MOST_MODELS)
        opinions: dict[int, _SubsetModel] = {}
        for at in range(count):
            study.progress(ProgressStep("Training on subsets", at, count))
            if opinion := _SubsetModel.of(
                study, np.flatnonzero(subset == at), wrong, steering, scoring
            ):
                opinions[at] = opinion
        study.progress(ProgressStep("Training on subsets", count, count))
        if len(opinions) < 2:
            raise InputError(
                "Fewer than two subsets can train a model, so none can be compared. Check that "
                "each --source has more than one class, or leave it out to use random parts."
            )

        credence, odd, planted = np.empty((3, len(training)))
        for at in range(count):
            rows, others = subset == at, [each for key, each in opinions.items() if key != at]
            # Bad data makes a bad judge, so only the better half has a say.
            judges = sorted(others, key=lambda each: -each.merit)[: (len(others) + 1) // 2]
            usual = np.mean([each.steering for each in judges], axis=0), label_strata(steering)
            credence[rows] = np.mean([each.training[rows] for each in judges], axis=0)
            odd[rows] = unexpected_labels(credence[rows], label_strata(training)[rows], *usual)
            if_wrong = np.mean([each.wrong[rows] for each in judges], axis=0)
            planted[rows] = unexpected_labels(if_wrong, label_strata(wrong)[rows], *usual)

        everyone = np.bincount(source, odd) / sizes - EXPECTED
        level = intervals.bonferroni_level(len(sizes))

        def judge(at: int, own: int) -> SourceResult:
            held = np.flatnonzero(source == at)
            records, alone = training.take(held), (subset_of == own).sum() == 1 and own in opinions
            # Flipping changes the mix of classes, and so how well the holdout knows them.
            ends = (expected_rate(r, steering, level) for r in (records, wrong.take(held)))
            vaguer = max(ends, key=lambda end: end.high or 0)

            def shows(share: float) -> bool:
                mixed = (1 - share) * odd[held] + share * planted[held]
                above = intervals.difference(unexpected_rate(mixed, records, level), vaguer)
                return stands_out(above, everyone)

            sure = unexpected_excess(odd[held], records, steering, level)
            suspect = stands_out(sure, everyone)
            return SourceResult(
                rows=held,
                rate=unexpected_rate(odd[held], records),
                excess=unexpected_excess(odd[held], records, steering),
                alone=opinions[own].score if alone else None,
                suspect=suspect,
                detectable=0.0 if suspect else least_share(shows),
            )

        sources = [judge(at, own) for at, own in enumerate(subset_of.tolist())]
        return cls(
            sources=sources, credence=credence, unexpected=odd, steering=steering, scoring=scoring
        )


@dataclass(frozen=True, kw_only=True)
class _SubsetModel:
    """One subset's model: its credence in the training labels, flipped ones and the holdout's."""

    training: Floats
    wrong: Floats
    steering: Floats
    merit: float
    score: Estimate

    @classmethod
    def of(
        cls,
        study: PoisoningExperiment,
        rows: Ints,
        wrong: Records,
        steering: Records,
        scoring: Records,
    ) -> Self | None:
        """None for a subset with one label, or one on which training fails."""
        if len(np.unique(study.training.y[rows])) < 2:
            return None
        try:
            model = study.fit(study.training.take(rows))
        except InputError:
            return None
        outputs, held = finite_outputs(model, study.training), finite_outputs(model, steering)
        if outputs is None or held is None:
            return None
        usual, kind = label_fit(held, steering), label_strata(steering)
        return cls(
            training=label_fit(outputs, study.training),
            wrong=label_fit(outputs, wrong),
            steering=usual,
            # By class, since always giving the commonest is no merit.
            merit=float(np.mean([usual[kind == each].mean() for each in np.unique(kind)])),
            score=main_score(finite_outputs(model, scoring), scoring),
        )

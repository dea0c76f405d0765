"""Finding how little a model's file must be scrubbed, on the people who choose."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.audit.tie import is_broken
from leakgauge.commands.tradeoff.mitigations import Candidate, Mitigation
from leakgauge.commands.tradeoff.selection import AuditedCandidate, SelectionSplit, audit_candidate
from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line
from leakgauge.models.base import Recipe
from leakgauge.models.custom_fit import FunctionRecipe
from leakgauge.models.files import ModelArtifact
from leakgauge.models.formats.onnx_model import OnnxModel
from leakgauge.models.references.jobs import isolate_randomness, reference_errors
from leakgauge.models.scrubbing.rounding import STRENGTHS, ScrubStrength
from leakgauge.models.scrubbing.scrub import ScrubbingFunctionRecipe, ScrubResult, scrub_estimator
from leakgauge.models.scrubbing.vocabulary import RareEntryRemoval
from leakgauge.models.sklearn import adapter
from leakgauge.models.sklearn.files import file_name_for, round_trip
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.sklearn.split_record import record_split, recorded_split
from leakgauge.report.builder import raised_controls
from leakgauge.report.schema import Control
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats.intervals import LEVEL
from leakgauge.stats.limits import Bound
from leakgauge.stats.seeds import subseed

# The controls that stronger steps cannot satisfy if the mildest do not.
_LASTING = (
    "stores_training_rows",
    "file_not_read",
    "file_not_searched",
    "training_set_mismatch",
    "shifted_holdout",
    "overlap",
    "underfit",
)
_CLEARLY = 0.9999


def unfixable_controls(attempt: AuditedCandidate) -> list[Control]:
    return [
        each
        for each in raised_controls(attempt.membership.controls)
        if each.code in _LASTING or (attempt.on_copies and is_broken([each]))
    ]


@dataclass(frozen=True, kw_only=True)
class ScrubbingSearch:
    """The exported files of one fitted estimator, by their strength in `STRENGTHS`.

    Attributes:
        recipe: Trains the model as it is before scrubbing.
        limit: What the share of members identified must stay within.
        file_name: Of the exported file, whose suffix gives its format. None for the usual one.
        screened: The audits without references that have been run. They take seconds.
        audits: The whole audits that have been run.
    """

    model: SklearnModel | OnnxModel
    recipe: Recipe
    name: str
    fix: Mitigation
    ground: SelectionSplit
    settings: AuditConfig
    limit: Bound
    file_name: str | None = None
    screened: dict[ScrubStrength, AuditedCandidate] = field(default_factory=dict)
    audits: dict[ScrubStrength, AuditedCandidate] = field(default_factory=dict)

    @property
    def tried(self) -> list[AuditedCandidate]:
        """The fullest audit of each strength that has one, the mildest first."""
        known = self.screened | self.audits
        return [known[steps] for steps in STRENGTHS if steps in known]

    def screen(self, steps: ScrubStrength) -> AuditedCandidate:
        """An audit without references, which can rule these steps out but not pass them.

        It needs non-members. Without a usable holdout it takes the whole audit.
        """
        if not self.ground.holdout_usable:
            return self.audit(steps)
        if steps not in self.screened:
            self.screened[steps] = self._audit(steps, references=0)
        return self.screened[steps]

    def audit(self, steps: ScrubStrength) -> AuditedCandidate:
        """The whole audit, of the file as it would be written."""
        if steps not in self.audits:
            self.audits[steps] = self._audit(steps, references=self.settings.options.references)
        return self.audits[steps]

    def passes(self, attempt: AuditedCandidate, level: float = LEVEL) -> bool:
        """Whether it is within the limit for those who choose."""
        return attempt.looks_within(self.limit, self.ground.choosing, level)

    def candidates(self, *, with_margin: bool = False) -> Iterator[AuditedCandidate]:
        """Whole audits of ever stronger steps, from the mildest that the screen lets through.

        `with_margin` starts one further if those are only just within the limit.
        """
        mildest, choosing = self.screen(STRENGTHS[0]), self.ground.choosing
        if unfixable_controls(mildest) or mildest.leak(choosing).value is None:
            return
        ladder, first, guide = STRENGTHS if mildest.coarsens else STRENGTHS[:1], 0, self
        if not self.passes(mildest):
            guide = self._rehearsal or self
            first = bisect_left(ladder, True, 1, key=lambda steps: self.passes(guide.screen(steps)))
            # A rehearsal has fewer rows and so leaks more. It cannot rule the strongest steps out.
            first = first if guide is self else min(first, len(ladder) - 1)
        if with_margin and first + 1 < len(ladder):
            first += not self.passes(guide.screen(ladder[first]), _CLEARLY)
        for steps in ladder[first:]:
            yield (attempt := self.audit(steps))
            if unfixable_controls(attempt):
                return
            # The screen misses a leak through predictions. Then see whether anything would do.
            leak = attempt.leak(choosing).value or 0.0
            if leak > (self.limit.max or 1.0) and not self.passes(self.audit(ladder[-1])):
                return

    def best(self) -> AuditedCandidate:
        """The mildest steps that are likely to be confirmed, for a caller that has one try."""
        hopeless = ("fail",) if self.ground.halved else ("fail", "inconclusive")
        for attempt in self.candidates(with_margin=True):
            if self.passes(attempt) and attempt.membership.status not in hopeless:
                return attempt
        return self.audit(max(self.audits, key=STRENGTHS.index, default=STRENGTHS[0]))

    @cached_property
    def _rehearsal(self) -> Self | None:
        """The same search on a copy that left some training rows out, so that it can be screened.

        None if the model itself can be, or if there are too few rows.
        """
        if self.ground.holdout_usable or (ground := self.ground.rehearsal()) is None:
            return None
        training = ground.data.records.take(np.flatnonzero(ground.trained_on(self.fix.share)))
        seed = subseed(ground.seed, "rehearsal")
        with isolate_randomness(seed), reference_errors(0, len(training)):
            copy = self.recipe.fit(training, seed)
        if not isinstance(copy, SklearnModel | OnnxModel):
            return None
        return replace(self, model=copy, ground=ground, screened={}, audits={})

    def _audit(self, steps: ScrubStrength, references: int) -> AuditedCandidate:
        def progress(step: ProgressStep) -> None:
            self.settings.progress(replace(step, name=f"{steps.name}: {step.name.lower()}"))

        progress(ProgressStep("Scrubbing"))
        records = self.ground.data.records
        training = records.take(np.flatnonzero(self.ground.trained_on(self.fix.share)))
        if isinstance(self.model, OnnxModel):
            product, target = self.model.exported(training, steps)
            vocabulary, coarsens = RareEntryRemoval(), self.model.coarsens
        else:
            product, result = self._scrub(self.model, training, steps, written=references > 0)
            target = adapter.estimator_target(product.predictor, self.name)
            vocabulary, coarsens = result.vocabulary, result.coarsens
        recipe: Recipe
        if isinstance(self.recipe, FunctionRecipe) and isinstance(self.model, SklearnModel):
            recipe = ScrubbingFunctionRecipe(self.recipe, steps)
        elif target.recipe:
            recipe = target.recipe(records)
        else:
            raise InputError(f"{self.name} cannot be trained again. {target.why_no_recipe}.")
        mended = Candidate(product=product, target=target, recipe=recipe)
        settings = replace(self.settings.with_options(references=references), progress=progress)
        attempt = audit_candidate(mended, self.name, self.fix, self.ground, settings)
        return replace(attempt, steps=steps, vocabulary=vocabulary, coarsens=coarsens)

    def _scrub(
        self, model: SklearnModel, training: Records, steps: ScrubStrength, *, written: bool
    ) -> tuple[ModelArtifact, ScrubResult]:
        """Scrub an estimator. If it is `written`, the result is what its file gives when loaded."""
        seed = subseed(self.settings.options.seed, "scrubbing")
        name, files = self.file_name or file_name_for(model.estimator), {}
        try:
            with isolate_randomness(seed):
                result = scrub_estimator(model.estimator, training, steps, seed)
            estimator = result.estimator
            record_split(estimator, recorded_split(model.estimator))
            if written:
                files[name], estimator = round_trip(estimator, name)
        except Exception as error:
            raise InputError(
                f"{self.name} cannot be exported ({first_line(error)}). Check that its library is "
                "installed in the version that fitted it, and that it can be copied and saved."
            ) from error
        scrubbed = replace(model, estimator=estimator)
        return ModelArtifact(model=scrubbed, predictor=estimator, files=files), result

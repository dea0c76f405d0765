"""Finding how little a model's file must be scrubbed, on the half of the records that chooses."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from leakgauge.core.errors import InputError, first_line
from leakgauge.core.findings import Control
from leakgauge.core.intervals import LEVEL
from leakgauge.core.judging import raised
from leakgauge.core.policy import Bound
from leakgauge.core.progress import Step
from leakgauge.core.seeds import subseed
from leakgauge.models.references.work import isolated
from leakgauge.models.saved import ESTIMATOR_FILE, Product, round_trip
from leakgauge.models.scikit import targets
from leakgauge.models.scikit.adapter import ScikitModel
from leakgauge.models.scrubbing.scrub import scrubbed
from leakgauge.models.scrubbing.steps import LADDER, Steps
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.tradeoff.attempt import Attempt, Ground, audited
from leakgauge.workflows.tradeoff.fixes import Fix
from leakgauge.workflows.tradeoff.subject import Mended

# The controls that stronger steps cannot satisfy if the mildest do not.
_LASTING = (
    *(
        "stores_training_rows",
        "file_not_read",
        "file_not_searched",
        "file_not_searched",
        "training_set_mismatch",
    ),
    *("shifted_holdout", "overlap", "underfit"),
)
_CLEARLY = 0.9999


def lasting_faults(attempt: Attempt) -> list[Control]:
    return [each for each in raised(attempt.membership.controls) if each.code in _LASTING]


@dataclass(frozen=True, kw_only=True)
class StepSearch:
    """The exported files of one fitted estimator, by their strength in `LADDER`.

    Attributes:
        limit: What the share of members identified must stay within.
        file_name: Of the exported file, whose suffix gives its format.
        screened: The audits without references that have been run. They take seconds.
        audits: The whole audits that have been run.
    """

    model: ScikitModel
    name: str
    fix: Fix
    ground: Ground
    settings: Settings
    limit: Bound
    file_name: str = ESTIMATOR_FILE
    screened: dict[Steps, Attempt] = field(default_factory=dict)
    audits: dict[Steps, Attempt] = field(default_factory=dict)

    @property
    def tried(self) -> list[Attempt]:
        """The fullest audit of each strength that has one, the mildest first."""
        known = self.screened | self.audits
        return [known[steps] for steps in LADDER if steps in known]

    def screen(self, steps: Steps) -> Attempt:
        """An audit without references, which can rule these steps out but not pass them."""
        if steps not in self.screened:
            self.screened[steps] = self._audit(steps, references=0)
        return self.screened[steps]

    def audit(self, steps: Steps) -> Attempt:
        """The whole audit, of the file as it would be written."""
        if steps not in self.audits:
            self.audits[steps] = self._audit(steps, references=self.settings.references)
        return self.audits[steps]

    def passes(self, attempt: Attempt, level: float = LEVEL) -> bool:
        """Whether it is within the limit on the half that chooses."""
        return self.limit.judge(attempt.leak(~self.ground.confirming, level)) == "pass"

    def candidates(self, *, with_margin: bool = False) -> Iterator[Attempt]:
        """Whole audits of ever stronger steps, from the mildest that the screen lets through.

        `with_margin` starts one further if those are only just within the limit.
        """
        mildest = self.screen(LADDER[0])
        if lasting_faults(mildest) or mildest.leak(~self.ground.confirming).value is None:
            return
        ladder, first = LADDER if mildest.coarsens else LADDER[:1], 0
        if not self.passes(mildest):
            first = bisect_left(ladder, True, 1, key=lambda steps: self.passes(self.screen(steps)))
        if with_margin and first + 1 < len(ladder):
            first += not self.passes(self.screen(ladder[first]), _CLEARLY)
        for steps in ladder[first:]:
            yield (attempt := self.audit(steps))
            if lasting_faults(attempt):
                return
            # The screen misses a leak through predictions. Then see whether anything would do.
            leak = attempt.leak(~self.ground.confirming).value or 0.0
            if leak > (self.limit.max or 1.0) and not self.passes(self.audit(ladder[-1])):
                return

    def best(self) -> Attempt:
        """The mildest steps that are likely to be confirmed, for a caller that has one try."""
        for attempt in self.candidates(with_margin=True):
            if self.passes(attempt) and attempt.membership.status != "fail":
                return attempt
        return self.audit(max(self.audits, key=LADDER.index, default=LADDER[0]))

    def _audit(self, steps: Steps, references: int) -> Attempt:
        def progress(step: Step) -> None:
            self.settings.progress(replace(step, name=f"{steps.name}: {step.name.lower()}"))

        progress(Step("Scrubbing"))
        records, seed = self.ground.data.records, subseed(self.settings.seed, "scrubbing")
        training = records.take(np.flatnonzero(self.ground.trained_on(self.fix.share)))
        try:
            with isolated(seed):
                result = scrubbed(self.model.estimator, training, steps, seed)
            estimator, written = result.estimator, {}
            if references:
                written[self.file_name], estimator = round_trip(estimator, self.file_name)
        except Exception as error:
            raise InputError(
                f"{self.name} cannot be exported ({first_line(error)}). Check that its library is "
                "installed in the version that fitted it, and that it can be copied and saved."
            ) from error
        target, model = (
            targets.in_memory(estimator, self.name),
            replace(self.model, estimator=estimator),
        )
        if target.recipe is None:
            raise InputError(f"{self.name} cannot be trained again. {target.why_no_recipe}.")
        product = Product(model=model, predictor=estimator, files=written)
        mended = Mended(product=product, target=target, recipe=target.recipe(records))
        settings = replace(self.settings, references=references, progress=progress)
        attempt = audited(mended, self.name, self.fix, self.ground, settings)
        return replace(attempt, steps=steps, vocabulary=result.vocabulary, coarsens=result.coarsens)

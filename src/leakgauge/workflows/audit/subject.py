"""The model under one seed, as every check meets it."""

import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.errors import InputError, first_line
from leakgauge.core.findings import Control, Finding, Row
from leakgauge.core.progress import Step
from leakgauge.core.seeds import subseed
from leakgauge.core.signals import Signals
from leakgauge.data.nudges import COPIES
from leakgauge.data.space import Space
from leakgauge.models.base import Model, outputs_of, row_batches, signals_of
from leakgauge.models.references.work import isolated
from leakgauge.workflows.audit.cohort import FEWEST, Cohort, assemble
from leakgauge.workflows.audit.plan import Plan, predicting
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.utility import utility

_LEAST_ALLOWANCE = 100


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The target, who it trained on, and its answers.

    Attributes:
        model: None where only predictions were given.
        outputs: As a caller sees them, for every row of the data. NaN where it was not asked.
        signals: On the scored records, for the membership attacks.
        copies: How many changed copies of each record those attacks ask about.
        allowance: The most queries that each check may make.
    """

    seed: int
    cohort: Cohort
    model: Model | None
    outputs: Floats
    signals: Signals
    copies: int
    allowance: int
    utility: Finding
    underfit: Control
    categories: frozenset[str]
    unflattened: tuple[int, ...] | None

    @cached_property
    def space(self) -> Space | None:
        """None for texts and sparse matrices. Flattened images have their shape again."""
        x = self.cohort.pool.x
        if self.unflattened:
            x = x.reshape(len(x), *self.unflattened)
        return Space.of(x, self.categories) if Space.suits(x) else None


def allowance(plan: Plan, settings: Settings) -> int:
    """An equal share of a service's budget for each check and seed, and for the usefulness."""
    left = plan.remote.description.limits.budget_left if plan.remote else None
    if left is None:
        return sys.maxsize
    shares = settings.repeats * len({"membership", *settings.checks})
    if left < shares * _LEAST_ALLOWANCE:
        raise InputError(
            f"The key's budget has {left:,} queries left, and this audit needs at least "
            f"{shares * _LEAST_ALLOWANCE:,}. Use a new key, or a service with a larger --budget."
        )
    return left // shares


def observe(plan: Plan, settings: Settings, seed: int, *, references: int, allowed: int) -> Subject:
    """Split the data, fit the model if need be, and ask it about the records."""
    records, shown = plan.data.records, settings.outputs
    regression = records.classes is None
    # Whole people are sampled, so each side can run over by one of them.
    room = allowed - (2 * int(records.units.sizes.max()) if len(records) > allowed else 0)
    sample = max(min(settings.sample, room), 2)
    cohort = assemble(plan.data, references=references, sample=sample, seed=seed)
    attacking = "membership" in settings.checks and cohort.fewest >= FEWEST
    # Within a budget, more records tell more than more queries about each.
    affordable = len(cohort.scored) * (1 + COPIES) <= allowed
    nudging = shown.coarse and not regression and plan.outputs is None and affordable
    copies = COPIES if nudging and attacking and plan.supplied is None else 0

    asked = np.full(len(records), plan.remote is None)
    asked[cohort.scored_rows] = True
    with isolated(subseed(seed, "target")):
        model = _fit(plan, cohort, settings, seed) if plan.fitted_here else plan.model
        with predicting(plan):
            settings.progress(Step("Asking the model"))
            raw = _outputs(model, plan, asked)
            signals = signals_of(
                model,
                raw[cohort.scored_rows],
                cohort.records,
                weights=settings.file_released and attacking,
                shown=shown,
                copies=copies,
            )
    seen = raw
    if shown.kind != "full":
        seen = np.full_like(raw, np.nan)
        for rows in row_batches(records):
            seen[rows[asked[rows]]] = shown.seen(raw[rows[asked[rows]]], regression=regression)

    sets = cohort.member & asked, ~cohort.member & ~cohort.overlap.left_out & asked
    useful, underfit = utility(seen, records, *sets, settings.policy)
    if shown.kind != "full" and plan.remote is None:
        # Callers get the filtered answers. Whether the model learned is another question.
        own, underfit = utility(raw, records, *sets, settings.policy)
        message = f"{underfit.message} That is before the filter."
        underfit = underfit.model_copy(update={"message": message})
        before = Row(name="holdout, before the filter", metrics=own.metrics)
        summary = f"{useful.summary} That is what callers get with --outputs {shown.name}."
        useful = useful.model_copy(update={"rows": [*useful.rows, before], "summary": summary})
    return Subject(
        seed=seed,
        cohort=cohort,
        model=model,
        outputs=seen,
        signals=signals,
        copies=copies,
        allowance=allowed,
        utility=useful,
        underfit=underfit,
        categories=plan.categories,
        unflattened=plan.data.unflattened,
    )


def _outputs(model: Model | None, plan: Plan, asked: Mask) -> Floats:
    records = plan.data.records
    if model is None:
        assert plan.outputs is not None
        return plan.outputs
    if asked.all():
        return outputs_of(model, records)
    some = outputs_of(model, records.take(np.flatnonzero(asked)))
    outputs = np.full((len(records), some.shape[1]), np.nan)
    outputs[asked] = some
    return outputs


def _fit(plan: Plan, cohort: Cohort, settings: Settings, seed: int) -> Model:
    assert plan.recipe is not None
    settings.progress(Step("Fitting the model"))
    try:
        training = plan.data.records.take(np.flatnonzero(cohort.member))
        return plan.recipe.fit(training, subseed(seed, "target"))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{plan.target.name} cannot be trained on {plan.data.names[0]} ({first_line(error)}). "
            "Check --param and --label."
        ) from error

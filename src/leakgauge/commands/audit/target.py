"""Splitting the records into members and non-members, and querying the target model on them."""

import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakgauge.commands.audit.inputs import AuditInputs, prediction_errors
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.shared.utility import utility_finding
from leakgauge.data.domain import FeatureDomain
from leakgauge.data.overlap import Overlap, find_overlap
from leakgauge.data.perturbations import COPIES
from leakgauge.data.records import Records
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import sample_units, stratified_unit_folds
from leakgauge.data.twins import linked_units
from leakgauge.errors import InputError, first_line
from leakgauge.messages import Message, sentences
from leakgauge.models.base import (
    Model,
    compute_signals,
    filter_outputs,
    predict_outputs,
    row_batches,
)
from leakgauge.models.references.jobs import isolate_randomness
from leakgauge.models.references.layout import block_sizes
from leakgauge.models.signals import Signals
from leakgauge.report.builder import revise_finding
from leakgauge.report.schema import Control, Finding, Row
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units

# With fewer scored units on a side, references cannot be relied on even to train.
MIN_UNITS = 20
# A holdout is never cut to fewer units than this, since the threshold needs them.
_FEWEST_HOLDOUT = 1000


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """The members and non-members of an audit: which rows train references, and which are scored.

    Attributes:
        member: For every row, whether the target trained on it.
        rows: The rows that references may train on, shuffled, so that nothing downstream can
            read membership from the order.
        pool: The records at `rows`.
        scored: The positions in `pool` that the attacks score.
        unused_holdout: Holdout rows set aside so that the references have the target's size.
        unsampled: Rows of the pool that are not scored only because there are so many.
        linked: In a cohort of members only, the rows of `pool` that no split may part. One unit
            of each such group is scored.
    """

    member: Mask
    overlap: Overlap
    rows: Ints
    pool: Records
    scored: Ints
    unused_holdout: int
    unsampled: int
    linked: Units | None = None

    @cached_property
    def scored_rows(self) -> Ints:
        return self.rows[self.scored]

    @cached_property
    def records(self) -> Records:
        """The scored records."""
        return self.pool if len(self.scored) == len(self.pool) else self.pool.take(self.scored)

    @cached_property
    def record_truth(self) -> Mask:
        """Whether each scored record is a member. Attacks never get this."""
        return self.member[self.scored_rows]

    @cached_property
    def truth(self) -> Mask:
        """Whether each scored unit, a record or a person, is a member."""
        return self.record_truth[self.records.units.first]

    @property
    def fewest(self) -> int:
        """The number of scored units on the smaller side."""
        return int(min(self.truth.sum(), (~self.truth).sum()))

    @property
    def attackable(self) -> bool:
        """Whether there are enough units to attack, on each side or to cross-validate on."""
        return self.fewest >= MIN_UNITS if self.linked is None else len(self.truth) >= 2 * MIN_UNITS

    @property
    def holdout(self) -> Mask:
        """For every row, whether it is in the holdout and not also in the training set."""
        return ~self.member & ~self.overlap.left_out


def draw_cohort(data: Dataset, *, references: int, sample: int, seed: int) -> Cohort:
    """Split the data into members and non-members, and choose the rows to train on and to score.

    `references` is the number of reference models that will be trained, and `sample` the most rows
    to score.
    """
    records, units = data.records, data.records.units
    if len(data.sizes) == 1:
        member = stratified_unit_folds(records.strata, units, 2, stream(seed, "split")) == 0
    else:
        member = np.arange(len(records)) < data.sizes[0]
    overlap = find_overlap(records, member, stream(seed, "overlap"))

    holdout = kept = ~member & ~overlap.left_out
    if references:
        room = (max(block_sizes(references)) - 1) * int(member.sum())
        fewest = round(_FEWEST_HOLDOUT * units.sizes.mean())
        # Up to half as many again leave the references near enough.
        if holdout.sum() > 1.5 * room:
            kept = sample_units(holdout, units, max(room, fewest), stream(seed, "holdout"))
    rows = stream(seed, "pool").permutation(np.flatnonzero(member | kept))

    # The smaller side keeps all that fits in half of the sample.
    small, large = sorted((member & ~overlap.left_out, kept), key=np.count_nonzero)
    rng = stream(seed, "sample")
    chosen = sample_units(small, units, sample // 2, rng)
    chosen = chosen | sample_units(large, units, sample - int(chosen.sum()), rng)
    return Cohort(
        member=member,
        overlap=overlap,
        rows=rows,
        pool=records.take(rows),
        scored=np.flatnonzero(chosen[rows]),
        unused_holdout=int(holdout.sum() - kept.sum()),
        unsampled=int(small.sum() + large.sum() - chosen.sum()),
    )


def training_cohort(data: Dataset, *, sample: int, seed: int) -> Cohort:
    """Make the cohort of a cross-validated audit, whose pool is the training set alone."""
    member = np.arange(len(data.records)) < data.sizes[0]
    overlap = Overlap(0, np.zeros_like(member))
    if not member.all():
        overlap = find_overlap(data.records, member, stream(seed, "overlap"))
    rows = stream(seed, "pool").permutation(np.flatnonzero(member))
    pool = data.records.take(rows)
    linked, person = linked_units(pool), pool.units.codes
    scorable = person == person[linked.first][linked.codes]
    chosen = sample_units(scorable, pool.units, sample, stream(seed, "sample"))
    return Cohort(
        member=member,
        overlap=overlap,
        rows=rows,
        pool=pool,
        scored=np.flatnonzero(chosen),
        unused_holdout=0,
        unsampled=int(scorable.sum() - chosen.sum()),
        linked=linked,
    )


_LEAST_ALLOWANCE = 100


@dataclass(frozen=True, kw_only=True)
class TargetOutputs:
    """The target model under one seed, with its members, its outputs and its usefulness.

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
    def space(self) -> FeatureDomain | None:
        """The values that the features can take, or None for texts and sparse matrices.

        Flattened images have their shape again.
        """
        x = self.cohort.pool.x
        if self.unflattened:
            x = x.reshape(len(x), *self.unflattened)
        return FeatureDomain.of(x, self.categories) if FeatureDomain.suits(x) else None


def query_allowance(plan: AuditInputs, settings: AuditConfig) -> int:
    """Return the most queries that one check may make to a service under one seed.

    Each check and seed gets an equal share of the key's budget, and so does the test of usefulness.
    """
    left = plan.remote.description.limits.budget_left if plan.remote else None
    if left is None:
        return sys.maxsize
    shares = settings.options.repeats * len({"membership", *settings.options.checks})
    if left < shares * _LEAST_ALLOWANCE:
        raise InputError(
            f"The key's budget has {left:,} queries left, and this audit needs at least "
            f"{shares * _LEAST_ALLOWANCE:,}. Use a new key, fewer --repeats or checks, or a "
            "service with a larger --budget."
        )
    return left // shares


def choose_cohort(
    plan: AuditInputs, settings: AuditConfig, seed: int, *, references: int, allowed: int
) -> Cohort:
    """Draw the cohort that `allowed` queries can cover. A fitted model may have no non-members."""
    records = plan.data.records
    if not (plan.has_holdout or plan.fitted_here):
        return training_cohort(plan.data, sample=settings.options.sample, seed=seed)
    # Whole people are sampled, so each side can run over by one of them.
    room = allowed - (2 * int(records.units.sizes.max()) if len(records) > allowed else 0)
    sample = max(min(settings.options.sample, room), 2)
    return draw_cohort(plan.data, references=references, sample=sample, seed=seed)


def query_target(
    plan: AuditInputs, settings: AuditConfig, cohort: Cohort, seed: int, *, allowed: int
) -> TargetOutputs:
    """Fit the model on the cohort's members if need be, and ask it about the records."""
    records, shown = plan.data.records, settings.outputs
    regression = records.classes is None
    attacking = "membership" in settings.options.checks and cohort.attackable
    # Within a budget, more records tell more than more queries about each.
    affordable = len(cohort.scored) * (1 + COPIES) <= allowed
    perturbing = shown.coarse and not regression and plan.outputs is None and affordable
    copies = COPIES if perturbing and attacking and plan.supplied is None else 0

    asked = np.full(len(records), plan.remote is None)
    asked[cohort.scored_rows] = True
    with isolate_randomness(subseed(seed, "target")):
        model = _fit(plan, cohort, settings, seed) if plan.fitted_here else plan.model
        with prediction_errors(plan):
            settings.progress(ProgressStep("Asking the model"))
            raw = _outputs(model, plan, asked)
            signals = compute_signals(
                model,
                raw[cohort.scored_rows],
                cohort.records,
                weights=settings.file_released and attacking,
                shown=shown,
                copies=copies,
            )
    sets = cohort.member & asked, cohort.holdout & asked
    seen = _filtered(raw, records, asked, settings)
    useful, underfit = measure_utility(raw, records, sets, settings, filtered=bool(plan.remote))
    return TargetOutputs(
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


def measure_utility(
    raw: Floats, records: Records, sets: tuple[Mask, Mask], settings: AuditConfig, *, filtered: bool
) -> tuple[Finding, Control]:
    """Return the finding `utility` and the control `underfit`, from outputs on both `sets`.

    The sets are the rows trained on and the rows never seen. `filtered` says that `raw` has passed
    the output filter already, as a service's answers have.
    """
    seen, shown = _filtered(raw, records, sets[0] | sets[1], settings), settings.outputs
    useful, underfit = utility_finding(seen, records, *sets, settings.policy)
    if shown.kind == "full" or filtered:
        return useful, underfit
    # Callers get the filtered answers. Whether the model learned is another question.
    own, underfit = utility_finding(raw, records, *sets, settings.policy)
    before = Row(name=Message("audit.filter.row"), metrics=own.metrics)
    summary = sentences(useful.summary, Message("audit.filter.after", filter=shown.name))
    message = sentences(underfit.message, Message("audit.filter.before"))
    return (
        revise_finding(useful, rows=[*useful.rows, before], summary=summary),
        underfit.model_copy(update={"message": message}),
    )


def _filtered(raw: Floats, records: Records, asked: Mask, settings: AuditConfig) -> Floats:
    if settings.outputs.kind == "full":
        return raw
    seen = np.full_like(raw, np.nan)
    for batch in row_batches(records):
        rows = batch[asked[batch]]
        seen[rows] = filter_outputs(raw[rows], records, settings.outputs)
    return seen


def _outputs(model: Model | None, plan: AuditInputs, asked: Mask) -> Floats:
    records = plan.data.records
    if model is None:
        assert plan.outputs is not None
        return plan.outputs
    if asked.all():
        return predict_outputs(model, records)
    some = predict_outputs(model, records.take(np.flatnonzero(asked)))
    outputs = np.full((len(records), some.shape[1]), np.nan)
    outputs[asked] = some
    return outputs


def _fit(plan: AuditInputs, cohort: Cohort, settings: AuditConfig, seed: int) -> Model:
    assert plan.recipe is not None
    settings.progress(ProgressStep("Fitting the model"))
    try:
        training = plan.data.records.take(np.flatnonzero(cohort.member))
        return plan.recipe.fit(training, subseed(seed, "target"))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{plan.target.name} cannot be trained on {plan.data.names[0]} ({first_line(error)}). "
            "Check --param, or the estimator's own settings, and --label."
        ) from error

"""The controls that need no more than counting."""

import math
from collections.abc import Mapping
from functools import partial

from leakgauge.core.arrays import Mask
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control
from leakgauge.core.metrics import FPR_OF, TPR_1
from leakgauge.core.policy import Bound
from leakgauge.core.roc import negatives_needed
from leakgauge.core.words import described, percent, setting
from leakgauge.workflows.audit.cohort import Cohort
from leakgauge.workflows.audit.plan import Plan

OVERLAP_LIMIT = 0.01


def check_overlap(plan: Plan, cohort: Cohort, near: int) -> Control:
    """`near` counts scored holdout records that all but equal a member."""
    control = partial(Control, code="overlap", title="Are the two sets separate?")
    records, overlap = plan.data.records, cohort.overlap
    what = "records" if records.person is None else "people"
    remedy = f"Keep each of the {what} in one set when you split, then train and audit again."
    # In a sample, a copy shows only if its original was drawn too.
    drawn = max(cohort.record_truth.sum(), 1) / (cohort.member & ~overlap.left_out).sum().clip(1)
    if (share := min(near / drawn / max((~cohort.record_truth).sum(), 1), 1)) > OVERLAP_LIMIT:
        message = (
            f"About {percent(share)} of the holdout's records all but equal a training record, "
            "as rounded copies do."
        )
        return control(outcome="raised", message=message, remedy=remedy)
    if not overlap.beyond_chance:
        if not records.has_features and records.person is None:
            return control(
                outcome="not_tested", message="Without features, records cannot be compared."
            )
        return control(outcome="holds", message=f"No {what} are in both sets, beyond chance.")
    share = overlap.beyond_chance / records.units.any(~cohort.member).sum()
    serious = bool(share > OVERLAP_LIMIT)
    return control(
        outcome="raised" if serious else "noted",
        message=f"Holdout {what} that are also in the training set, beyond chance repeats: "
        f"{overlap.beyond_chance:,} ({percent(share)}). Rows left out of the scoring, from both "
        f"sets: {int(overlap.left_out.sum()):,}.",
        remedy=remedy
        if serious
        else f"Up to {setting(OVERLAP_LIMIT)} does not affect the verdict.",
    )


def check_size(
    truth: Mask, bounds: Mapping[str, Bound], undecided: tuple[Estimate, float] | None
) -> Control:
    """`undecided` holds a rate whose interval spans its limit, and that limit."""
    control = partial(Control, code="too_few_records", title="Are there enough records?")
    members, others = int(truth.sum()), int((~truth).sum())
    counts = f"{members:,} members (from the training set) and {others:,} non-members (the holdout)"
    need_others = max(negatives_needed(FPR_OF[metric]) for metric in bounds if metric in FPR_OF)
    # Below this, not even an attack that finds nobody has an upper bound under the limit.
    need_members = negatives_needed(min(max(bounds[TPR_1].max or 0, 1e-6), 0.5))
    if others < need_others or members < need_members:
        return control(
            outcome="raised",
            message=f"{counts} are too few to measure the leak against the limit.",
            remedy=f"Audit with at least {need_members:,} members and {need_others:,} "
            "non-members; a few thousand of each usually settle it.",
        )
    if undecided is not None:
        estimate, limit = undecided
        return control(
            outcome="raised",
            message=f"With {counts}, an attack's {described(estimate)} could lie on either side "
            f"of the limit of {setting(limit)}.",
            remedy=_to_settle(estimate, limit),
        )
    return control(outcome="holds", message=f"{counts} were scored.")


def _to_settle(estimate: Estimate, limit: float) -> str:
    assert estimate.value is not None
    margin = (estimate.high if estimate.value < limit else estimate.low) or 0.0
    # Margins shrink with the root of the sample size.
    factor = ((margin - estimate.value) / ((limit - estimate.value) or 1e-9)) ** 2
    if factor > 25:
        return "It is too near the limit for more records to help much: reduce the leak instead."
    return (
        f"About {max(2, math.ceil(factor * 1.5))} times as many records on both sides would "
        "settle it, as would reducing the leak."
    )

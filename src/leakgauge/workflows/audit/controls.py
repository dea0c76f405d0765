"""The controls that need no more than counting."""

import math
from collections.abc import Sequence
from functools import partial

from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control
from leakgauge.core.intervals import LEVEL
from leakgauge.core.metrics import FPR_OF, TPR_1
from leakgauge.core.policy import Bound
from leakgauge.core.roc import negatives_needed
from leakgauge.core.words import described, percent, setting
from leakgauge.data.overlap import Overlap

OVERLAP_LIMIT = 0.01


def check_overlap(overlap: Overlap, holdout: int) -> tuple[Control, bool]:
    """The control, and whether it rules out a pass."""
    control = partial(Control, code="overlap", title="Are the two sets separate?")
    if not overlap.beyond_chance:
        return control(outcome="holds", message="No record is in both sets, beyond chance."), False
    share = overlap.beyond_chance / holdout
    serious = share > OVERLAP_LIMIT
    message = (
        f"Holdout records that are also in the training set, beyond chance repeats: "
        f"{overlap.beyond_chance:,} ({percent(share)}). Shared rows left out of the scoring, from "
        f"both sets: {int(overlap.left_out.sum()):,}."
    )
    remedy = (
        "Remove duplicates before splitting the data, then train and audit again."
        if serious
        else f"Up to {setting(OVERLAP_LIMIT)} of the holdout does not affect the verdict."
    )
    return control(outcome="raised", message=message, remedy=remedy), serious


def check_size(
    members: int, others: int, bounds: dict[str, Bound], undecided: tuple[Estimate, float] | None
) -> Control:
    """`undecided` holds a rate whose interval spans its limit, and that limit."""
    control = partial(Control, code="too_few_records", title="Are there enough records?")
    counts = f"{members:,} members and {others:,} non-members"
    need_others = max(negatives_needed(FPR_OF[metric]) for metric in bounds if metric in FPR_OF)
    limit = min(max(bounds[TPR_1].max or 0, 1e-6), 0.5)
    need_members = math.ceil(math.log((1 - LEVEL) / 2) / math.log1p(-limit))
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
            message=f"With {counts}, the strongest attack's {described(estimate)} could lie on "
            f"either side of the limit of {setting(limit)}.",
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


def check_stored_rows(holders: Sequence[str], *, file_released: bool) -> Control:
    control = partial(
        Control, code="stores_training_rows", title="Is the model free of training rows?"
    )
    if not holders:
        return control(outcome="holds", message="No part of it is of a kind known to store rows.")
    return control(
        outcome="raised",
        message=f"{' and '.join(holders)} keeps training rows inside the model: whoever gets the "
        "file gets the rows.",
        remedy="Use another kind of model, or keep the file private and audit with "
        "--release predictions."
        if file_released
        else "This verdict covers its predictions only, so the file must stay private.",
    )

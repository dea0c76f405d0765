"""The controls on what the model's file holds of its training set."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from leakgauge.core.findings import Control
from leakgauge.core.metrics import TPR_1
from leakgauge.core.words import described, setting
from leakgauge.models.stored_arrays import MAX_DEPTH, MAX_OBJECTS, MAX_VALUES, StoredArray
from leakgauge.workflows.audit.plan import Plan, predicting
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.subject import Subject
from leakgauge.workflows.stored.search import StoredLeak, search

_control = partial(
    Control, code="stores_training_rows", title="Is the model free of training rows?"
)
_PRIVATE = "keep the file private and audit with --release predictions."


def check_stored_values(plan: Plan, subject: Subject, settings: Settings) -> Control:
    if subject.model is None or plan.remote:
        return _control(outcome="not_tested", message="Only its predictions were given.")
    records, cohort = plan.data.records, subject.cohort
    # A holdout record that copies a member is no measure of chance.
    rows = np.flatnonzero(cohort.member | ~cohort.overlap.left_out)
    records = records if len(rows) == len(records) else records.take(rows)
    limit = settings.policy.of("membership")[TPR_1].max
    limit = 1.0 if limit is None else limit
    with predicting(plan):
        found = search(subject.model, records, cohort.member[rows], limit=limit)

    if found.leaks:
        whom = "records" if records.person is None else "people"
        return _control(
            outcome="raised" if settings.file_released else "noted",
            message=" ".join(_sentence(leak, whom, limit) for leak in found.leaks),
            remedy=f"Train a model without that part or those values, or {_PRIVATE}"
            if settings.file_released
            else "This verdict covers its predictions only, so the file must stay private.",
        )
    if found.packed or not found.complete:
        return _control(
            code="file_not_searched",
            outcome="raised" if settings.file_released else "not_tested",
            message=f"Bytes or long texts in {' and '.join(found.packed)}, such as a serialised "
            "object, could not be searched for training values."
            if found.packed
            else f"The model nests deeper than {MAX_DEPTH} levels, or has over {MAX_OBJECTS:,} "
            f"objects or {MAX_VALUES:,} values, so only a part was searched for training values.",
            remedy=f"Remove what prediction does not need, or {_PRIVATE}",
        )
    return _control(
        outcome="holds",
        message="A search of its arrays and lists found no whole record, no direct identifier, and "
        "no values that single out more members than the limit.",
    )


def _sentence(leak: StoredLeak, whom: str, limit: float) -> str:
    where = _names(leak.arrays)
    if leak.kind == "records":
        count = f", for {leak.count:,} of the {whom} trained on" if leak.count else ""
        return (
            f"{where} keeps training rows inside the model{count}: whoever gets the file gets "
            "the rows."
        )
    if leak.kind == "per_record":
        return f"{where} keeps values computed from each training row, one row at a time."
    if leak.kind == "identifier":
        return f"{where} keeps a direct identifier from the training set ({leak.identifier})."
    assert leak.share is not None
    return (
        f"Rare values kept in {where} single out {described(leak.share)} of the {whom} trained "
        f"on, which is above the limit of {setting(limit)}."
    )


def _names(arrays: Iterable[StoredArray]) -> str:
    """For example "OneHotEncoder (categories_)"."""
    names = (f"{a.part} ({a.attribute})" if a.attribute else a.part for a in arrays)
    return " and ".join(sorted(set(names)))

"""The controls of a membership audit: the reasons for which finding no leak may prove nothing."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from leakgauge.commands.audit.inputs import AuditInputs, prediction_errors
from leakgauge.commands.audit.model_file import FileAttackResult
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.audit.target import Cohort, TargetOutputs
from leakgauge.errors import listing
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.evaluation.stored_values.search import StoredLeak, find_stored_values
from leakgauge.models.inspection.stored_arrays import (
    MAX_DEPTH,
    MAX_OBJECTS,
    MAX_VALUES,
    StoredArray,
)
from leakgauge.report.formatting import described, percent, setting
from leakgauge.report.schema import Control
from leakgauge.stats.arrays import Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound
from leakgauge.stats.roc import negatives_needed

OVERLAP_LIMIT = 0.01


def check_overlap(plan: AuditInputs, cohort: Cohort, near: int) -> Control:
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


_FULL = (
    "For a full audit, give a model that can be trained again, or --reference-predictions from "
    "copies of it trained on random parts of both sets."
)
_BY_BASIS = {
    "none": (
        "no_references",
        "There are no reference models, so the predictions met only weak attacks.",
    ),
    "stand_in": (
        "stand_in_references",
        "The references follow a stand-in, not the model's recipe.",
    ),
    "supplied_offline": (
        "offline_references",
        "No reference trained on these records, so the strongest attacks could not run.",
    ),
}


def check_strength(plan: AuditInputs, settings: AuditConfig) -> Iterator[Control]:
    if plan.basis in _BY_BASIS:
        yield _weaker(*_BY_BASIS[plan.basis], _FULL)
    if plan.basis == "supplied" and not plan.data.records.has_features:
        message = "Without features, overlap cannot be tested and similar records cannot be used."
        yield _weaker("no_features", message, "Give the features beside the labels.")
    more = settings.file_released or settings.outputs.kind in ("round", "top")
    if plan.basis == "supplied" and plan.labels_only and more:
        yield _weaker(
            "labels_only",
            "Only predicted labels were given, and probabilities leak more.",
            "Give probabilities or, if outsiders get only labels, pass --outputs labels.",
        )
    if plan.basis == "retrained" and plan.target.inherited:
        yield _weaker(
            "frozen_weights",
            f"The references keep the model's frozen {listing(plan.target.inherited, most=3)}, so "
            "whatever those learned from the training set goes unseen.",
            "Pass the network's class as the model, and its state_dict as weights.",
        )


def _weaker(code: str, message: str, remedy: str) -> Control:
    return Control(
        code=code,
        title="Is this a full audit?",
        outcome="raised",
        message=f"{message} This audit is weaker: it can fail a model but never pass it.",
        remedy=remedy,
    )


_SAME_ROWS = (
    "Give exactly the rows that the model was fitted on as the training set, and rows that it "
    "never saw as the holdout."
)
_MISFITS = {
    "all_rows": (
        "point to more rows than the training set has, so the holdout seems to have been "
        "trained on",
        "Audit with a holdout that the model never saw, or train it again without this one.",
    ),
    "swapped": (
        "fit the holdout and not the training set, so the holdout seems to have been trained on",
        "Exchange the two sets.",
    ),
    "other_rows": (
        "do not follow from the training set, so it was fitted on other rows or with "
        "sample weights",
        _SAME_ROWS,
    ),
    "other_values": (
        "count the training set's rows, but its values do not follow from them, so it was fitted "
        "with other labels or with sample weights",
        "Give the labels that it was fitted on. In place of sample weights, use class_weight.",
    ),
}


def check_file(file: FileAttackResult) -> list[Control]:
    """None for a file that has neither trees nor linear weights."""
    if not (file.signals or file.unread):
        return []
    return [_check_read(file), _check_training_set(file)]


def _check_read(file: FileAttackResult) -> Control:
    control = partial(Control, code="file_not_read", title="Was the model's file read?")
    if not file.unread:
        return control(outcome="holds", message=f"The attacks read {', '.join(file.read)}.")
    reasons = [f"{name} was not read whole: {why}." for name, why in dict.fromkeys(file.unread)]
    return control(
        outcome="raised",
        message=f"{' '.join(reasons)} Whoever gets the file may learn more than was measured.",
        remedy="Keep the file private and audit with --release predictions, or release a model "
        "of a kind that docs/model-files.md lists as read.",
    )


def _check_training_set(file: FileAttackResult) -> Control:
    control = partial(
        Control, code="training_set_mismatch", title="Was it fitted on the training set?"
    )
    if not file.fits:
        return control(
            outcome="not_tested", message="No number in its file is exact enough to tell."
        )
    for fit, (finding, remedy) in _MISFITS.items():
        if names := [name for name, found in file.fits if found == fit]:
            message = f"The numbers in {names[0]} {finding}. The figures may understate the leak."
            return control(outcome="raised", message=message, remedy=remedy)
    return control(outcome="holds", message="The numbers in its file agree with those rows.")


_control = partial(
    Control, code="stores_training_rows", title="Is the model free of training rows?"
)
_PRIVATE = "keep the file private and audit with --release predictions."


def check_stored_values(
    plan: AuditInputs, subject: TargetOutputs, settings: AuditConfig
) -> Control:
    if subject.model is None or plan.remote:
        return _control(outcome="not_tested", message="Only its predictions were given.")
    records, cohort = plan.data.records, subject.cohort
    # A holdout record that copies a member is no measure of chance.
    rows = np.flatnonzero(cohort.member | ~cohort.overlap.left_out)
    records = records if len(rows) == len(records) else records.take(rows)
    limit = settings.policy.of("membership")[TPR_1].max
    limit = 1.0 if limit is None else limit
    with prediction_errors(plan):
        found = find_stored_values(subject.model, records, cohort.member[rows], limit=limit)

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

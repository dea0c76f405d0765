"""The control `stores_training_rows`: does the model hold values from its training set?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leakgauge.commands.audit.inputs import AuditInputs, prediction_errors
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.audit.target import MIN_UNITS, TargetOutputs
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.evaluation.stored_values.matrix import ValueMatrix
from leakgauge.evaluation.stored_values.search import (
    StoredLeak,
    StoredValuesResult,
    find_stored_values,
)
from leakgauge.messages import Message, sentences
from leakgauge.models.base import Model
from leakgauge.models.inspection.stored_arrays import (
    MAX_DEPTH,
    MAX_OBJECTS,
    MAX_VALUES,
    StoredArray,
    stored_arrays,
)
from leakgauge.report.formatting import described, setting
from leakgauge.report.schema import Control
from leakgauge.stats.arrays import Mask
from leakgauge.stats.roc import negatives_needed

_control = partial(Control, code="stores_training_rows", title=Message("audit.stored.title"))


def check_stored_values(
    plan: AuditInputs, subject: TargetOutputs, settings: AuditConfig
) -> Control:
    """Check that the model holds no training rows, direct identifiers or telling rare values.

    What is found raises the control only if the model's file is to be released.
    """
    if subject.model is None or plan.remote:
        return _control(outcome="not_tested", message=Message("audit.stored.not_tested"))
    # A holdout record that copies a member is no measure of chance.
    found = _search(subject.model, plan, subject.cohort.member, subject.cohort.holdout, settings)
    return _judge(found, plan, settings)


def check_stored_values_against_copy(
    plan: AuditInputs, subject: TargetOutputs, copy: Model, trained_on: Mask, settings: AuditConfig
) -> Control:
    """Do the same where the holdout is too small to say which single values match by chance.

    A `copy` of the model, which was `trained_on` only some of the rows, then speaks for every array
    that it learns afresh. Of any other array that holds the members' rare values, nothing can be
    said without a holdout.
    """
    assert subject.model is not None
    member, holdout = subject.cohort.member, subject.cohort.holdout
    outsiders = int(plan.data.records.units.any(holdout).sum())
    if outsiders >= MIN_UNITS:
        found = _search(subject.model, plan, member, holdout, settings)
        if found.leaks:
            return _judge(found, plan, settings)
    doubtful: list[StoredArray] = []
    if outsiders < negatives_needed(FPR_OF[TPR_1]):
        found = _search(subject.model, plan, member, np.zeros_like(member), settings)
        if certain := [leak for leak in found.leaks if leak.kind != "values"]:
            return _judge(replace(found, leaks=certain), plan, settings)
        doubtful = _not_relearned([a for leak in found.leaks for a in leak.arrays], copy)

    of_copy = _search(copy, plan, trained_on, member & ~trained_on, settings)
    if of_copy.leaks:
        judged = _judge(of_copy, plan, settings)
        message = sentences(Message("cross_validation.stored.in_copy"), judged.message)
        return judged.model_copy(update={"message": message})
    if doubtful:
        return _control(
            code="file_not_searched",
            outcome="raised" if settings.file_released else "not_tested",
            message=Message("cross_validation.stored.doubtful", parts=_parts(doubtful)),
            remedy=Message("cross_validation.stored.remedy"),
        )
    return _judge(replace(found, leaks=[]), plan, settings)


def _not_relearned(arrays: list[StoredArray], copy: Model) -> list[StoredArray]:
    """Return the arrays that `copy` lacks, or holds just as they are."""
    own = stored_arrays(copy).arrays if arrays else []

    def rows(array: StoredArray) -> bytes:
        matrix = ValueMatrix.of(array.values)
        return matrix.row_hashes(matrix.bits).tobytes()

    def relearned(array: StoredArray) -> bool:
        twins = [a for a in own if (a.part, a.attribute) == (array.part, array.attribute)]
        return bool(twins) and rows(array) not in map(rows, twins)

    return [array for array in arrays if not relearned(array)]


def _limit(settings: AuditConfig) -> float:
    limit = settings.policy.of("membership")[TPR_1].max
    return 1.0 if limit is None else limit


def _search(
    model: Model, plan: AuditInputs, member: Mask, outsider: Mask, settings: AuditConfig
) -> StoredValuesResult:
    records, rows = plan.data.records, np.flatnonzero(member | outsider)
    records = records if len(rows) == len(records) else records.take(rows)
    with prediction_errors(plan):
        return find_stored_values(model, records, member[rows], limit=_limit(settings))


def _judge(found: StoredValuesResult, plan: AuditInputs, settings: AuditConfig) -> Control:
    limit = _limit(settings)
    if found.leaks:
        message = sentences(*(_describe_leak(leak, plan.units_word, limit) for leak in found.leaks))
        if settings.file_released:
            remedy = Message("audit.stored.remedy.retrain")
            return _control(outcome="raised", message=message, remedy=remedy)
        remedy = Message("audit.stored.remedy.keep_private")
        return _control(outcome="noted", message=message, remedy=remedy)
    if found.packed:
        parts = Message("audit.stored.parts", names=found.packed)
        message = Message("audit.stored.packed", parts=parts)
    elif not found.complete:
        message = Message(
            "audit.stored.too_large", depth=MAX_DEPTH, objects=MAX_OBJECTS, values=MAX_VALUES
        )
    else:
        return _control(outcome="holds", message=Message("audit.stored.holds"))
    return _control(
        code="file_not_searched",
        outcome="raised" if settings.file_released else "not_tested",
        message=message,
        remedy=Message("audit.stored.remedy.remove"),
    )


def _describe_leak(leak: StoredLeak, units: Message, limit: float) -> Message:
    parts = _parts(leak.arrays)
    if leak.kind == "records" and leak.count:
        return Message("audit.stored.records_counted", parts=parts, kept=leak.count, units=units)
    if leak.kind == "records":
        return Message("audit.stored.records", parts=parts)
    if leak.kind == "per_record":
        return Message("audit.stored.per_record", parts=parts)
    if leak.kind == "identifier":
        return Message("audit.stored.identifier", parts=parts, kind=leak.identifier)
    assert leak.share is not None
    share = described(leak.share)
    return Message(
        "audit.stored.values", parts=parts, share=share, units=units, limit=setting(limit)
    )


def _parts(arrays: Sequence[StoredArray]) -> Message:
    names = {f"{a.part} ({a.attribute})" if a.attribute else a.part for a in arrays}
    return Message("audit.stored.parts", names=sorted(names))

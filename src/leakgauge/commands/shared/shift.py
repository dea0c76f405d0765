"""The `shifted_holdout` control, which says whether the holdout is like the training set."""

from functools import partial

from leakgauge.errors import quote
from leakgauge.evaluation.shift import COUNT, LABEL, Separation, ShiftResult
from leakgauge.messages import Message, commas, sentences
from leakgauge.report.formatting import percent
from leakgauge.report.schema import Control

_control = partial(Control, code="shifted_holdout", title=Message("shift.title"))
_REMEDY = Message("shift.remedy")
_ADDED_COLUMNS = {LABEL: "shift.column.label", COUNT: "shift.column.records_per_person"}


def shift_control(found: ShiftResult, evidence: str | None = None) -> Control:
    """Make the control from the tests' result. `evidence` replaces the usual description."""
    evidence = evidence or shift_evidence(found)
    if found.outcome != "raised":
        return _control(outcome=found.outcome, message=evidence)
    message = Message("shift.differ", evidence=evidence)
    return _control(outcome="raised", message=message, remedy=_REMEDY)


def shift_within_group(group: str) -> Control:
    """Make the control for sets that are alike as a whole, but not within one group."""
    message = Message("shift.within_group", group=group)
    return _control(outcome="raised", message=message, remedy=_REMEDY)


def shift_not_tested(reason: str) -> Control:
    """Make the control for an audit that could not test for a shift."""
    return _control(outcome="not_tested", message=reason)


def shift_evidence(found: ShiftResult) -> Message:
    """Say what the tests for distribution shift found, in words that fit any pair of sets."""
    if found.separation:
        by = describe_separation(found.separation)
        told = (
            Message("shift.separated.attack", attack=found.attack, by=by)
            if found.attack
            else Message("shift.separated.classifier", by=by)
        )
        if not found.columns:
            return told
        columns = commas(
            Message(_ADDED_COLUMNS[name]) if name in _ADDED_COLUMNS else quote(name)
            for name in found.columns
        )
        return sentences(told, Message("shift.columns", columns=columns))
    if found.outcome == "not_tested":
        return Message("shift.not_tested")
    if not found.tried_attacks:
        return Message("shift.alike.records", auc=found.auc)
    if found.saw_features:
        return Message("shift.alike.records_and_attacks", auc=found.auc)
    return Message("shift.alike.labels_and_attacks", auc=found.auc)


def describe_separation(separation: Separation) -> Message:
    """Give the figure by which a test told the sets apart."""
    if separation.metric == "auc":
        return Message("shift.separation.auc", auc=separation.value)
    return Message("shift.separation.tpr", share=percent(separation.value))

"""The `shifted_holdout` control, which says whether the holdout is like the training set."""

from functools import partial

from leakgauge.errors import listing
from leakgauge.evaluation.shift import Separation, ShiftResult
from leakgauge.messages import sentences
from leakgauge.report.formatting import percent
from leakgauge.report.schema import Control

_control = partial(Control, code="shifted_holdout", title="Is the holdout like the training set?")
_REMEDY = "Audit with a holdout drawn at random from the same records as the training set."


def shift_control(found: ShiftResult, evidence: str | None = None) -> Control:
    """Make the control from the tests' result, and from `evidence` if it has words of its own."""
    evidence = evidence or shift_evidence(found)
    if found.outcome != "raised":
        return _control(outcome=found.outcome, message=evidence)
    return _control(
        outcome="raised",
        message=f"The training set and the holdout differ: {evidence} That can both mimic a leak "
        "and hide one.",
        remedy=_REMEDY,
    )


def shift_within_group(group: str) -> Control:
    """Make the control for sets that are alike as a whole, but not within one group."""
    return _control(
        outcome="raised",
        message=f"Within {group}, the training set and the holdout can be told apart without the "
        "model. That can both mimic a leak and hide one.",
        remedy=_REMEDY,
    )


def shift_not_tested(reason: str) -> Control:
    """Make the control for an audit that could not test for a shift."""
    return _control(outcome="not_tested", message=reason)


def shift_evidence(found: ShiftResult) -> str:
    """Say what the tests on records found, in words that fit any pair of sets."""
    if found.separation:
        by = describe_separation(found.separation)
        told = (
            f"the {found.attack} attack on a model that never saw them tells them apart ({by})."
            if found.attack
            else f"a classifier on the records alone tells them apart ({by})."
        )
        if not found.columns:
            return told
        return sentences(told, f"They differ most in {listing(found.columns, most=3)}.")
    if found.outcome == "not_tested":
        return "Without features or references, shift was not tested beyond the labels."
    auc = found.auc
    if not found.tried_attacks:
        return f"A classifier on the records does not tell the sets apart (AUC {auc:.2f})."
    if found.saw_features:
        return (
            f"A classifier on the records does not tell the sets apart (AUC {auc:.2f}), nor does "
            "any attack on a control model."
        )
    return (
        f"A classifier on the labels does not tell the sets apart (AUC {auc:.2f}), nor does any "
        "attack on a control model."
    )


def describe_separation(separation: Separation) -> str:
    """Give the figure by which a test told the sets apart."""
    if separation.metric == "auc":
        return f"AUC {separation.value:.2f}"
    return f"it picks out {percent(separation.value)} of one set at 1% false alarms"

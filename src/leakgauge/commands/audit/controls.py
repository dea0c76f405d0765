"""The controls of a membership audit: the reasons for which finding no leak may prove nothing."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from leakgauge.commands.audit.file_consistency import TrainingSetFit
from leakgauge.commands.audit.inputs import AuditInputs
from leakgauge.commands.audit.model_file import FileAttackResult
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.audit.target import Cohort
from leakgauge.errors import listing
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.messages import Message, commas, sentences
from leakgauge.report.formatting import described, percent, setting
from leakgauge.report.schema import Control
from leakgauge.stats.arrays import Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound
from leakgauge.stats.roc import negatives_needed

OVERLAP_LIMIT = 0.01


def check_overlap(plan: AuditInputs, cohort: Cohort, near: int) -> Control:
    """Check that the training set and the holdout share no records or people, beyond chance.

    `near` counts the scored holdout records that all but equal a member.
    """
    control = partial(Control, code="overlap", title=Message("audit.overlap.title"))
    records, overlap, units = plan.data.records, cohort.overlap, plan.units_word
    remedy = Message("audit.overlap.remedy", units=units)
    # In a sample, a copy shows only if its original was drawn too.
    drawn = max(cohort.record_truth.sum(), 1) / (cohort.member & ~overlap.left_out).sum().clip(1)
    if (share := min(near / drawn / max((~cohort.record_truth).sum(), 1), 1)) > OVERLAP_LIMIT:
        message = Message("audit.overlap.near_copies", share=percent(share))
        return control(outcome="raised", message=message, remedy=remedy)
    if not overlap.beyond_chance:
        if not records.has_features and records.person is None:
            return control(outcome="not_tested", message=Message("audit.overlap.no_features"))
        return control(outcome="holds", message=Message("audit.overlap.holds", units=units))
    share = overlap.beyond_chance / records.units.any(~cohort.member).sum()
    message = Message(
        "audit.overlap.shared",
        units=units,
        shared=overlap.beyond_chance,
        share=percent(share),
        left_out=overlap.left_out.sum(),
    )
    if share > OVERLAP_LIMIT:
        return control(outcome="raised", message=message, remedy=remedy)
    tolerated = Message("audit.overlap.tolerated", limit=setting(OVERLAP_LIMIT))
    return control(outcome="noted", message=message, remedy=tolerated)


def units_needed(bounds: Mapping[str, Bound]) -> tuple[int, int]:
    """Return the fewest members and non-members with which one model can pass these bounds."""
    # With fewer members, not even an attack that finds nobody has an upper bound under the limit.
    members = negatives_needed(min(max(bounds[TPR_1].max or 0, 1e-6), 0.5))
    return members, max(negatives_needed(FPR_OF[metric]) for metric in bounds if metric in FPR_OF)


def check_size(
    truth: Mask, bounds: Mapping[str, Bound], undecided: tuple[Estimate, float] | None
) -> Control:
    """Check that there are enough members and non-members to decide against the limit.

    `undecided` holds a rate whose interval spans its limit, and that limit.
    """
    control = partial(Control, code="too_few_records", title=Message("audit.size.title"))
    members, others = int(truth.sum()), int((~truth).sum())
    counts = Message("audit.size.counts", members=members, others=others)
    need_members, need_others = units_needed(bounds)
    if others < need_others or members < need_members:
        return control(
            outcome="raised",
            message=Message("audit.size.too_few", counts=counts),
            remedy=Message("audit.size.needed", members=need_members, others=need_others),
        )
    if undecided is not None:
        estimate, limit = undecided
        return control(
            outcome="raised",
            message=Message(
                "audit.size.undecided", counts=counts, tpr=described(estimate), limit=setting(limit)
            ),
            remedy=_to_settle(estimate, limit),
        )
    return control(outcome="holds", message=Message("audit.size.holds", counts=counts))


def _to_settle(estimate: Estimate, limit: float) -> Message:
    assert estimate.value is not None
    margin = (estimate.high if estimate.value < limit else estimate.low) or 0.0
    # Margins shrink with the root of the sample size.
    factor = ((margin - estimate.value) / ((limit - estimate.value) or 1e-9)) ** 2
    if factor > 25:
        return Message("audit.size.too_near")
    return Message("audit.size.times_more", factor=max(2, math.ceil(factor * 1.5)))


# The control's code and its message, for each source of reference models that weakens an audit.
_WEAK_REFERENCES = {
    "none": ("no_references", Message("audit.strength.no_references")),
    "stand_in": ("stand_in_references", Message("audit.strength.stand_in_references")),
    "supplied_offline": ("offline_references", Message("audit.strength.offline_references")),
}


def check_strength(plan: AuditInputs, settings: AuditConfig) -> Iterator[Control]:
    """Raise a control for each way in which the attacks had less than a real attacker would."""
    if plan.basis in _WEAK_REFERENCES:
        yield _weaker(*_WEAK_REFERENCES[plan.basis], Message("audit.strength.remedy.references"))
    if plan.basis == "supplied" and not plan.data.records.has_features:
        message = Message("audit.strength.no_features")
        yield _weaker("no_features", message, Message("audit.strength.remedy.no_features"))
    more = settings.file_released or settings.outputs.kind in ("round", "top")
    if plan.basis == "supplied" and plan.labels_only and more:
        message = Message("audit.strength.labels_only")
        yield _weaker("labels_only", message, Message("audit.strength.remedy.labels_only"))
    if plan.basis == "retrained" and plan.target.inherited:
        layers = listing(plan.target.inherited, most=3)
        message = Message("audit.strength.frozen_weights", layers=layers)
        yield _weaker("frozen_weights", message, Message("audit.strength.remedy.frozen_weights"))


def _weaker(code: str, message: Message, remedy: Message) -> Control:
    return Control(
        code=code,
        title=Message("audit.strength.title"),
        outcome="raised",
        message=sentences(message, Message("audit.strength.weaker")),
        remedy=remedy,
    )


# Where a model's parts disagree, the first of these is reported.
_MISFITS: dict[TrainingSetFit, str] = {
    "all_rows": "audit.training_set.all_rows",
    "swapped": "audit.training_set.swapped",
    "other_rows": "audit.training_set.other_rows",
    "other_values": "audit.training_set.other_values",
}
_MISFIT_REMEDIES: dict[TrainingSetFit, str] = {
    "all_rows": "audit.training_set.remedy.all_rows",
    "swapped": "audit.training_set.remedy.swapped",
    "other_rows": "audit.training_set.remedy.other_rows",
    "other_values": "audit.training_set.remedy.other_values",
}


def check_file(file: FileAttackResult) -> list[Control]:
    """Check that the model's file was read whole, and that its numbers fit the training set.

    A file that has neither trees nor linear weights gets no such controls.
    """
    if not (file.read or file.unread):
        return []
    return [_check_read(file), check_training_set(file)]


def _check_read(file: FileAttackResult) -> Control:
    control = partial(Control, code="file_not_read", title=Message("audit.file.title"))
    if not file.unread:
        message = Message("audit.file.holds", numbers=commas(file.read))
        return control(outcome="holds", message=message)
    reasons = [
        Message("audit.file.unread", part=part, reason=reason)
        for part, reason in dict.fromkeys(file.unread)
    ]
    message = sentences(*reasons, Message("audit.file.consequence"))
    return control(outcome="raised", message=message, remedy=Message("audit.file.remedy"))


def check_training_set(file: FileAttackResult) -> Control:
    """Check that the numbers in the model's file follow from the declared training set."""
    title = Message("audit.training_set.title")
    control = partial(Control, code="training_set_mismatch", title=title)
    if not file.fits:
        return control(outcome="not_tested", message=Message("audit.training_set.not_tested"))
    for fit in _MISFITS:
        if parts := [part for part, found in file.fits if found == fit]:
            misfit = Message(_MISFITS[fit], part=parts[0])
            message = sentences(misfit, Message("audit.training_set.consequence"))
            return control(outcome="raised", message=message, remedy=Message(_MISFIT_REMEDIES[fit]))
    return control(outcome="holds", message=Message("audit.training_set.holds"))

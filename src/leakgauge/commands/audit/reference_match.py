"""The `reference_mismatch` control: do the reference models behave like the target?

If they do not, the calibrated attacks aim at the wrong model and their failure proves nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from leakgauge.attacks.membership.view import MembershipView, rehearsals
from leakgauge.commands.audit.attacks import AttackRun, AttackScores
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.records import Features
from leakgauge.errors import quote
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.messages import Message
from leakgauge.report.formatting import described, percent
from leakgauge.report.schema import Control
from leakgauge.stats.arrays import Floats, Mask

# Differences in mean confidence up to this, plus a share of the in/out gap, do no harm. The
# share allows for references that train on up to a quarter more or fewer records.
_TOLERANCE = 0.02
_GAP_SHARE = 0.25
_SIGMAS = 3
_SCATTER_RATIO = 2.0
_FEW_OUTPUTS = 10
# An attack that is this far above chance on the references should keep half of that on the target.
_CLEAR_AUC, _CLEAR_TPR = 0.55, 0.03

_control = partial(Control, code="reference_mismatch", title=Message("audit.mismatch.title"))
# By the side of `_Deviation`, and by whether the target is more confident than the references.
_OTHER_FIT = {
    ("inside", True): "audit.mismatch.training_better",
    ("inside", False): "audit.mismatch.training_worse",
    ("outside", True): "audit.mismatch.holdout_better",
    ("outside", False): "audit.mismatch.holdout_worse",
}


def unseen_category_shares(x: Features, expected: InputSpec) -> dict[str, float]:
    """Return each column's share of training values that the model never met, where it is large."""
    if not isinstance(x, pd.DataFrame):
        return {}
    shares = {
        name: float((~x[name].isin(form.known) & x[name].notna()).mean())
        for name, form in expected.forms.items()
        if form.kind == "category" and form.complete and name in x.columns
    }
    return {name: share for name, share in shares.items() if share > 0.05}


def check_mismatch(
    experiment: AttackRun, member: Mask, unfamiliar: Mapping[str, float], limit: float | None
) -> Control:
    """Compare the target with the references, in their outputs and in how they yield to attack.

    `unfamiliar` gives, by column, the share of training values that the model does not know.
    """
    fault = (
        _other_values(unfamiliar)
        or _not_retrained(experiment.view)
        or _other_outputs(experiment.view, member)
        or _other_leak(experiment.headline, limit)
    )
    if fault:
        return _control(outcome="raised", message=fault, remedy=Message("audit.mismatch.remedy"))
    rehearsed = experiment.headline.rehearsal[TPR_1]
    message = Message("audit.mismatch.holds", tpr=described(rehearsed))
    return _control(outcome="holds", message=message)


def check_copies_match(view: MembershipView, unfamiliar: Mapping[str, float]) -> Control:
    """Compare the target with its copies on their members alone, for want of non-members."""
    everyone = np.ones(len(view.labels), dtype=bool)
    if fault := _other_values(unfamiliar) or _not_retrained(view) or _other_outputs(view, everyone):
        remedy = Message("cross_validation.mismatch.remedy")
        return _control(outcome="raised", message=fault, remedy=remedy)
    return _control(outcome="holds", message=Message("cross_validation.mismatch.holds"))


def mismatch_not_tested(reason: str) -> Control:
    """Make the control for an audit that could not compare the target with reference models."""
    return _control(outcome="not_tested", message=reason)


def _other_values(unfamiliar: Mapping[str, float]) -> Message | None:
    if not unfamiliar:
        return None
    name, share = max(unfamiliar.items(), key=lambda item: item[1])
    return Message("audit.mismatch.unseen_values", share=percent(share), column=quote(name))


def _not_retrained(view: MembershipView) -> Message | None:
    outputs = view.references.signals[view.main]
    # A constant model is alike in every copy too, but `underfit` speaks for that.
    if not np.ptp(outputs, axis=0).any() and len(np.unique(outputs[0])) > _FEW_OUTPUTS:
        return Message("audit.mismatch.not_retrained")
    return None


def _other_leak(attack: AttackScores, limit: float | None) -> Message | None:
    """Say so if the attack does much worse on the target than on the references.

    A wrong list of members makes a leaking model look clean, but its references still leak.
    """
    fpr = FPR_OF[TPR_1]
    tpr, auc = attack.roc.tpr_at(fpr), attack.roc.auc()
    usual_tpr, usual_auc = attack.rehearsal[TPR_1], attack.rehearsal["auc"]
    if (limit is not None and usual_tpr.above(limit) and tpr.within(None, limit)) or (
        usual_tpr.above(_CLEAR_TPR) and tpr.below((fpr + (usual_tpr.low or 0)) / 2)
    ):
        return Message(
            "audit.mismatch.lower_tpr", references=described(usual_tpr), model=described(tpr)
        )
    backwards = usual_auc.above(0.5) and attack.roc.auc(level=0.9999).below(0.5)
    if backwards or (usual_auc.above(_CLEAR_AUC) and auc.below((0.5 + (usual_auc.low or 0)) / 2)):
        return Message(
            "audit.mismatch.lower_auc",
            references=described(usual_auc, "number"),
            model=described(auc, "number"),
        )
    return None


@dataclass(frozen=True)
class _Deviation:
    """How a model's confidence departs from the references', on its members and on others."""

    inside: Floats
    outside: Floats

    @property
    def scatter(self) -> float:
        return float(np.sqrt(np.mean(np.concatenate([self.inside, self.outside]) ** 2)))


def _other_outputs(view: MembershipView, member: Mask) -> Message | None:
    """Say so if the target's confidence departs from the references' more than their own does."""
    target = _deviations(view, member[None])[0]
    usual = [d for practice, known in rehearsals(view) for d in _deviations(practice, known)]
    inside, outside = view.references.in_and_out("confidence")
    allowed = _TOLERANCE + _GAP_SHARE * abs(float(np.mean(inside.mean - outside.mean)))
    if member.all():
        usual = [_Deviation(d.inside, d.outside[:0]) for d in usual]
    for side in ("inside",) if member.all() else ("inside", "outside"):
        own = getattr(target, side)
        between = np.mean([getattr(d, side).mean() ** 2 for d in usual if len(getattr(d, side))])
        if abs(own.mean()) > allowed + _SIGMAS * np.sqrt(between + own.var() / len(own)):
            return Message(_OTHER_FIT[side, bool(own.mean() > 0)], points=abs(own.mean()) * 100)
    scatter = float(np.mean([d.scatter for d in usual]))
    if target.scatter > _SCATTER_RATIO * scatter + _TOLERANCE:
        return Message(
            "audit.mismatch.scatter", model=target.scatter * 100, references=scatter * 100
        )
    return None


def _deviations(view: MembershipView, members: Mask) -> list[_Deviation]:
    inside, outside = view.references.in_and_out("confidence")
    return [
        _Deviation((confidence - inside.mean)[member], (confidence - outside.mean)[~member])
        for confidence, member in zip(view.targets["confidence"], members, strict=True)
    ]

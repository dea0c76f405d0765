"""The `reference_mismatch` control: do the reference models behave like the target?"""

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
from leakgauge.report.formatting import described, percent
from leakgauge.report.schema import Control
from leakgauge.stats.arrays import Floats, Mask


def unseen_category_shares(x: Features, expected: InputSpec) -> dict[str, float]:
    """Columns of the training set with many values that the model never met, and their share."""
    if not isinstance(x, pd.DataFrame):
        return {}
    shares = {
        name: float((~x[name].isin(form.known) & x[name].notna()).mean())
        for name, form in expected.forms.items()
        if form.kind == "category" and form.complete and name in x.columns
    }
    return {name: share for name, share in shares.items() if share > 0.05}


# The `reference_mismatch` control: do the references behave like the target?
#
# If they do not, the calibrated attacks aim at the wrong model and their failure proves nothing.

# Differences in mean confidence up to this, plus a share of the in/out gap, do no harm. The
# share allows for references that train on up to a quarter more or fewer records.
_TOLERANCE = 0.02
_GAP_SHARE = 0.25
_SIGMAS = 3
_SCATTER_RATIO = 2.0
_FEW_OUTPUTS = 10
# An attack that is this far above chance on the references should keep half of that on the target.
_CLEAR_AUC, _CLEAR_TPR = 0.55, 0.03

_control = partial(
    Control, code="reference_mismatch", title="Do the references behave like the model?"
)
_REMEDY = (
    "Check that the training set holds exactly the rows that the model was fitted on, that it is "
    "not swapped with the holdout, and that fitting used nothing else, such as sample weights."
)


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
        return _control(outcome="raised", message=fault, remedy=_REMEDY)
    rehearsed = experiment.headline.rehearsal[TPR_1]
    return _control(
        outcome="holds",
        message="Their outputs agree with the model's, and the headline attack does about as well "
        f"on them: {described(rehearsed)}.",
    )


def mismatch_not_tested(reason: str) -> Control:
    return _control(outcome="not_tested", message=reason)


def _other_values(unfamiliar: Mapping[str, float]) -> str | None:
    if not unfamiliar:
        return None
    name, share = max(unfamiliar.items(), key=lambda item: item[1])
    return (
        f"The model never met {percent(share)} of the training set's values of {quote(name)}, so "
        "it was trained on other rows or another spelling."
    )


def _not_retrained(view: MembershipView) -> str | None:
    outputs = view.references.signals[view.main]
    # A constant model is alike in every copy too, but `underfit` speaks for that.
    if not np.ptp(outputs, axis=0).any() and len(np.unique(outputs[0])) > _FEW_OUTPUTS:
        return "Every reference gives the same outputs, so fitting does not retrain the model."
    return None


def _other_leak(attack: AttackScores, limit: float | None) -> str | None:
    """A wrong list of members makes a leaking model look clean, but its references still leak."""
    fpr = FPR_OF[TPR_1]
    tpr, auc = attack.roc.tpr_at(fpr), attack.roc.auc()
    usual_tpr, usual_auc = attack.rehearsal[TPR_1], attack.rehearsal["auc"]
    if (limit is not None and usual_tpr.above(limit) and tpr.within(None, limit)) or (
        usual_tpr.above(_CLEAR_TPR) and tpr.below((fpr + (usual_tpr.low or 0)) / 2)
    ):
        return (
            f"The attack identifies {described(usual_tpr)} of the references' members, but only "
            f"{described(tpr)} of the model's."
        )
    backwards = usual_auc.above(0.5) and attack.roc.auc(level=0.9999).below(0.5)
    if backwards or (usual_auc.above(_CLEAR_AUC) and auc.below((0.5 + (usual_auc.low or 0)) / 2)):
        return (
            f"The attack's AUC is {described(usual_auc, 'number')} on the references, but only "
            f"{described(auc, 'number')} on the model."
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


def _other_outputs(view: MembershipView, member: Mask) -> str | None:
    """One reference against the others is the yardstick."""
    target = _deviations(view, member[None])[0]
    usual = [d for practice, known in rehearsals(view) for d in _deviations(practice, known)]
    inside, outside = view.references.in_and_out("confidence")
    allowed = _TOLERANCE + _GAP_SHARE * abs(float(np.mean(inside.mean - outside.mean)))
    for side, records in (("inside", "training set"), ("outside", "holdout")):
        own = getattr(target, side)
        between = np.mean([getattr(d, side).mean() ** 2 for d in usual if len(getattr(d, side))])
        if abs(own.mean()) > allowed + _SIGMAS * np.sqrt(between + own.var() / len(own)):
            return (
                f"The model fits the {records} {'better' if own.mean() > 0 else 'worse'} than "
                f"references trained in the same way, by {abs(own.mean()) * 100:.1f} points in 100."
            )
    scatter = float(np.mean([d.scatter for d in usual]))
    if target.scatter > _SCATTER_RATIO * scatter + _TOLERANCE:
        return (
            f"Record by record, the model differs from the references by {target.scatter * 100:.1f}"
            f" points in 100; they differ from each other by {scatter * 100:.1f}."
        )
    return None


def _deviations(view: MembershipView, members: Mask) -> list[_Deviation]:
    inside, outside = view.references.in_and_out("confidence")
    return [
        _Deviation((confidence - inside.mean)[member], (confidence - outside.mean)[~member])
        for confidence, member in zip(view.targets["confidence"], members, strict=True)
    ]

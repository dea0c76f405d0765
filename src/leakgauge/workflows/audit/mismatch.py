"""The `reference_mismatch` control: do the references behave like the target?

If they do not, the calibrated attacks aim at the wrong model and their failure proves nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from leakgauge.attacks.membership.view import View, rehearsals
from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.errors import quote
from leakgauge.core.findings import Control
from leakgauge.core.words import percent

# Differences in mean confidence up to this, plus a share of the in/out gap, do no harm. The
# share allows for references that train on up to a quarter more or fewer records.
_TOLERANCE = 0.02
_GAP_SHARE = 0.25
_SIGMAS = 3
_SCATTER_RATIO = 2.0

_control = partial(
    Control, code="reference_mismatch", title="Do the references behave like the model?"
)
_REMEDY = (
    "Check that the training set holds exactly the rows that the model was fitted on, that it is "
    "not swapped with the holdout, and that fitting used nothing else, such as sample weights."
)


@dataclass(frozen=True)
class _Deviation:
    """How a model's confidence departs from the references', on its members and on others."""

    inside: Floats
    outside: Floats

    @property
    def scatter(self) -> float:
        return float(np.sqrt((np.mean(self.inside**2) + np.mean(self.outside**2)) / 2))


def check_mismatch(view: View, truth: Mask, unfamiliar: Mapping[str, float]) -> Control:
    """Compare the target with the references, using one reference against others as the yardstick.

    `unfamiliar` gives, by column, the share of training values that the model does not know.
    """
    if unfamiliar:
        name, share = max(unfamiliar.items(), key=lambda item: item[1])
        return _raised(
            f"The model never met {percent(share)} of the training set's values of {quote(name)}, "
            "so it was trained on other rows or another spelling."
        )
    target = _deviations(view, truth[None])[0]
    usual = [d for v, known in rehearsals(view) for d in _deviations(v, known)]
    inside, outside = _means(view)
    allowed = _TOLERANCE + _GAP_SHARE * abs(float(np.mean(inside - outside)))

    for side, records in (("inside", "training set"), ("outside", "holdout")):
        own = getattr(target, side)
        between = np.mean([getattr(d, side).mean() ** 2 for d in usual])
        if abs(own.mean()) > allowed + _SIGMAS * np.sqrt(between + own.var() / len(own)):
            more = "more" if own.mean() > 0 else "less"
            return _raised(
                f"On the {records}, the model is {abs(own.mean()) * 100:.1f} points {more} "
                "confident than references trained in the same way."
            )
    scatter = float(np.mean([d.scatter for d in usual]))
    if target.scatter > _SCATTER_RATIO * scatter + _TOLERANCE:
        return _raised(
            f"Record by record, the model differs from the references by "
            f"{target.scatter * 100:.1f} points of confidence; they differ from each other by "
            f"{scatter * 100:.1f}."
        )
    return _control(
        outcome="holds",
        message=f"The model's mean confidence is within {abs(target.inside.mean()) * 100:.1f} "
        f"points of the references' on members, and {abs(target.outside.mean()) * 100:.1f} "
        "on others.",
    )


def not_tested(reason: str) -> Control:
    return _control(outcome="not_tested", message=reason)


def _raised(message: str) -> Control:
    return _control(outcome="raised", message=message, remedy=_REMEDY)


def _means(view: View) -> tuple[Floats, Floats]:
    inside, outside = view.references.in_and_out("confidence")
    return inside.mean, outside.mean


def _deviations(view: View, members: Mask) -> list[_Deviation]:
    inside, outside = _means(view)
    return [
        _Deviation((confidence - inside)[member], (confidence - outside)[~member])
        for confidence, member in zip(view.targets["confidence"], members, strict=True)
    ]

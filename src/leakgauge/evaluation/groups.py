"""Membership risk by subgroup, such as a class or a column's value, and the most exposed one.

Scores and truth have an entry for each unit or, in a cross-validated audit, a row for each model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from leakgauge.evaluation.metric_names import FPR_OF, TPR_1, WORST_GROUP
from leakgauge.evaluation.shift import MATERIAL_TPR
from leakgauge.messages import Message
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound, Limit, Verdict
from leakgauge.stats.repeated_roc import roc_of
from leakgauge.stats.roc import negatives_needed
from leakgauge.stats.units import Units

# A group's name is a value from the data, and its figures speak of its people.
FEWEST_PER_SIDE = 20
MOST_GROUPS = 40
# Fewer people than this give a rough figure, however often each is scored.
_FEWEST_REPEATED = 100
_MOST_NUMBERS = 12
_BANDS = 5
_FPR = FPR_OF[TPR_1]
_Measure = Callable[[Floats, Mask, "Subgroup", float], Estimate]


@dataclass(frozen=True)
class Subgroup:
    """The records or people that share one value of the label or of a column.

    Attributes:
        pooled: Whether it stands for all the values that are too rare to show.
    """

    column: str
    name: str
    inside: Mask
    pooled: bool = False


@dataclass(frozen=True)
class Breakdown:
    """The groups of one column. `complete` is false if some units were too few even to pool."""

    id: str
    column: str
    groups: Sequence[Subgroup]
    complete: bool


def break_down(
    id_: str, column: str, values: "pd.Series[Any]", units: Units, truth: Mask
) -> Breakdown:
    """Split the units into a group for each common value, and pool the rest if they are enough.

    `values` is by record, so a person counts in each group that one of their records is in.
    """
    codes, names = pd.factorize(values, sort=True, use_na_sentinel=False)
    group, unit = np.unique(np.stack([codes, units.codes]), axis=1)
    sides = _people(truth), _people(~truth)
    counts = (np.bincount(group[side[unit]], minlength=len(names)) for side in sides)
    sizes = np.minimum(*counts)
    largest = np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
    shown = np.sort(largest[sizes[largest] >= FEWEST_PER_SIDE])
    groups = [Subgroup(column, _group_name(names[c]), units.any(codes == c)) for c in shown]
    rest = units.any(~np.isin(codes, shown))
    pooled = bool(min((rest & side).sum() for side in sides) >= FEWEST_PER_SIDE)
    if pooled:
        groups.append(Subgroup(column, Message("evaluation.group.pooled"), rest, pooled=True))
    return Breakdown(id_, column, groups, complete=pooled or not rest.any())


@dataclass(frozen=True, kw_only=True)
class WorstGroup:
    """The most exposed group, and how all groups fared against the limit.

    Attributes:
        group: None if no group has enough non-members for a figure, and none fails.
        failing: A group whose interval lies above the limit, with its TPR. The most exposed
            group's own interval may be too wide for that.
        exposed: A group that its own threshold leaves open, but whose members are flagged far more
            often than its outsiders at everyone's threshold, with that excess.
        smaller: A group with too few non-members for a figure, whose TPR may be higher still.
        limit: None if there is nothing to judge, and the policy asks for nothing.
        settled: Whether every group's interval lies under the limit.
        shifted: A group above the limit whose members and non-members differ without the model.
    """

    group: Subgroup | None
    tpr: Estimate
    failing: tuple[Subgroup, Estimate] | None
    exposed: tuple[Subgroup, Estimate] | None
    smaller: tuple[Subgroup, Estimate] | None
    limit: Limit | None
    settled: bool
    shifted: Subgroup | None

    @property
    def figure(self) -> Estimate:
        """The highest TPR of any group, which is at least the lower bound of each."""
        if self.failing is None:
            return self.tpr
        return self.tpr.model_copy(update={"low": max(self.tpr.low or 0, self.failing[1].low or 0)})


def group_tpr(scores: Floats, truth: Mask, group: Subgroup, level: float) -> Estimate:
    """Estimate the TPR at 1% false positives within a group, however small the group is."""
    return roc_of(scores, group.inside & truth, group.inside & ~truth).tpr_thinned(
        _FPR, level=level
    )


def false_alarms(scores: Floats, truth: Mask, group: Subgroup, level: float) -> Estimate:
    """Estimate a group's false-positive rate at the threshold that flags 1% of all non-members."""
    return roc_of(scores, group.inside & ~truth, ~truth).tpr_at(_FPR, level=level)


def group_excess(scores: Floats, truth: Mask, group: Subgroup, level: float) -> Estimate:
    """Estimate a group's TPR less its FPR, at the threshold that flags 1% of all non-members."""
    identified = roc_of(scores, group.inside & truth, ~truth).tpr_at(_FPR, level=level)
    return intervals.difference(identified, false_alarms(scores, truth, group, level))


def _people(trials: Mask) -> Mask:
    """Mark the units that have any of these trials."""
    return np.asarray(np.atleast_2d(trials).any(axis=0))


def worst_group(
    parts: Sequence[Breakdown],
    scores: Floats,
    truth: Mask,
    bound: Bound,
    *,
    controls: Sequence[Floats],
    differs: Callable[[Subgroup], bool],
    shift_controls: Callable[[], Sequence[Floats]],
    spending: float = 1.0,
) -> WorstGroup:
    """Find the most exposed group, and judge every group against `bound` (Bonferroni-corrected).

    A group fails when its interval lies above the limit. One whose interval is too wide fails by
    `group_excess`, or only blocks a pass if its false alarms are clearly over 1% there. If its
    members and non-members differ without the model, only the excess over a control counts. The
    default limit passes when no group is above it, and a policy's only when every group is under.

    Args:
        parts: The groups.
        scores: The attack's, by unit.
        truth: Which units are members.
        bound: From `Policy.for_groups`.
        controls: The attack's scores on models that never trained on the unit scored.
        differs: Tests a group's records for a shift. Called only where it can change the outcome.
        shift_controls: Gives the controls that can account for a shift, if there are any.
        spending: The share of the error rate that this look at growing scores may spend.
    """
    groups = [group for part in parts for group in part.groups]
    level = intervals.bonferroni_level(len(groups) / spending)
    needed = negatives_needed(_FPR)
    # With too few non-members for any rate, the audit says how many it needs and judges nothing.
    enough = bool((~truth).sum() >= needed)
    measured = [(group, group_tpr(scores, truth, group, level)) for group in groups if enough]

    def is_large(group: Subgroup) -> bool:
        outsiders = group.inside & ~truth
        return bool(outsiders.sum() >= needed and _people(outsiders).sum() >= _FEWEST_REPEATED)

    measured.sort(key=lambda pair: pair[1].value or 0.0, reverse=True)

    def fails(group: Subgroup, seen: Estimate, limit: float, measure: _Measure = group_tpr) -> bool:
        blind = (measure(each, truth, group, intervals.LEVEL) for each in controls)
        if not (any(each.above(MATERIAL_TPR) for each in blind) or differs(group)):
            return True
        excess = [
            intervals.difference(seen, measure(each, truth, group, level))
            for each in shift_controls()
        ]
        return bool(excess) and all(each.above(limit) for each in excess)

    shifted = failing = None
    for group, tpr in measured:
        if bound.max is not None and tpr.above(bound.max):
            if fails(group, tpr, bound.max):
                failing = group, tpr
                break
            shifted = shifted or group

    exposed = None
    open_ = [
        (group, group_excess(scores, truth, group, level))
        for group, tpr in measured
        if bound.max is not None and not (tpr.above(bound.max) or tpr.within(None, bound.max))
    ]
    for group, excess in sorted(open_, key=lambda pair: pair[1].low or 0.0, reverse=True):
        if bound.max is not None and excess.above(bound.max):
            if fails(group, excess, bound.max, group_excess):
                exposed = group, excess
                break
            shifted = shifted or group
    borrowed = exposed and not false_alarms(scores, truth, exposed[0], level).above(_FPR)

    settled = (
        enough
        and all(part.complete for part in parts)
        and all(tpr.within(None, bound.max) for _, tpr in measured)
    )
    note = Message("evaluation.missing.group", needed=needed)
    worst, figure = max(
        (pair for pair in measured if is_large(pair[0]) or (failing and pair[0] is failing[0])),
        key=lambda pair: pair[1].value or 0.0,
        default=(None, Estimate.missing(note, needed=needed)),
    )
    if exposed and borrowed and (exposed[1].value or 0.0) >= (figure.value or 0.0):
        worst, figure = exposed
    higher = (pair for pair in measured if (pair[1].value or 0.0) > (figure.value or 0.0))
    smaller = next((pair for pair in higher if pair[0] is not worst), None)
    status: Verdict | None = "pass" if worst else None
    if failing or borrowed:
        status = "fail"
    elif shifted or exposed or (bound.source == "policy" and not settled):
        status = "inconclusive"
    elif bound.source == "policy":
        status = bound.judge(figure)
    return WorstGroup(
        group=worst,
        tpr=figure,
        failing=failing,
        exposed=exposed,
        smaller=smaller if worst else None,
        limit=bound.record(WORST_GROUP, status) if status else None,
        settled=settled,
        shifted=None if status == "fail" else shifted,
    )


def cut_into_bands(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Cut a column of many numbers into bands of about equal size."""
    if not is_numeric_dtype(column) or is_bool_dtype(column):
        return column.astype("string")
    if column.nunique() <= _MOST_NUMBERS:
        return column.convert_dtypes()
    numbers = column.astype(float)
    # Open-ended bands with rounded edges, so that no one's own value is printed.
    inner = sorted({float(f"{q:.4g}") for q in numbers.quantile(np.arange(1, _BANDS) / _BANDS)})
    edges = [-np.inf, *inner, np.inf]
    return pd.cut(numbers, edges, labels=list(pd.IntervalIndex.from_breaks(edges)))


def group_metrics(scores: Floats, truth: Mask, group: Subgroup) -> dict[str, Estimate]:
    """Measure an attack within a group: at everyone's threshold, and at the group's own."""
    members, others = group.inside & truth, group.inside & ~truth
    own = roc_of(scores, members, others)
    return {
        "members": Estimate.exact(int(_people(members).sum())),
        "identified": roc_of(scores, members, ~truth).tpr_at(_FPR),
        "false_alarms": roc_of(scores, others, ~truth).tpr_at(_FPR),
        TPR_1: own.tpr_at(_FPR),
        "auc": own.auc(),
    }


def _group_name(value: Any) -> str:
    """A column's value, or its band of numbers, as a report shows it."""
    if not isinstance(value, pd.Interval):
        return Message("evaluation.group.missing") if pd.isna(value) else str(value)
    low, high = value.left, value.right
    if low == -np.inf:
        return Message("evaluation.group.up_to", high=high)
    if high == np.inf:
        return Message("evaluation.group.over", low=low)
    return Message("evaluation.group.between", low=low, high=high)

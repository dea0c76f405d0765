"""The membership finding in words, for a reader who knows no attack papers."""

from collections.abc import Sequence

from leakgauge.errors import listing, quote
from leakgauge.evaluation.groups import Subgroup, WorstGroup
from leakgauge.evaluation.membership import Ruling
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1, WORST_GROUP
from leakgauge.report.formatting import described, setting
from leakgauge.report.metrics import METRICS
from leakgauge.report.schema import Control, Status
from leakgauge.stats.estimate import Estimate

# What usually cuts the leak, by a setting that marks the kind of model.
_FIXES = {
    "min_child_weight": "fewer or shallower trees, or a larger minimum leaf",
    "max_leaf_nodes": "a larger min_samples_leaf (try 50 or 100), or shallower trees",
    "hidden_layer_sizes": "a larger alpha, early stopping, or a smaller network",
    "epochs": "fewer epochs, weight decay, or a smaller network",
    "n_neighbors": "more neighbours with uniform weights",
    "C": "a smaller C",
}


def summary(
    status: Status,
    tpr: Estimate,
    rulings: Sequence[Ruling],
    blockers: Sequence[Control],
    *,
    auc: Estimate,
    excess: Estimate | None,
    attack: str | None,
    people: bool,
) -> str:
    """`excess` is given under a shift, and `attack` when the deciding one is not the headline."""
    whom = "people in the training set" if people else "training records"
    if tpr.value is None:
        opening = f"The share of {whom} that an attacker identifies could not be measured."
    else:
        who = f"An attacker who uses the {attack} attack and" if attack else "An attacker who"
        opening = f"{who} wrongly flags 1% of outsiders identifies {described(tpr)} of the {whom}."
    reasons = [
        _against(ruling, excess)
        for ruling in rulings
        if ruling.limit.status == status and ruling.limit.metric != WORST_GROUP
    ]
    if status == "pass":
        return " ".join([opening, *reasons])
    if status == "fail":
        stored = [c.message for c in blockers if c.code == "stores_training_rows"]
        return " ".join([*stored, opening, *reasons])
    if blockers:
        failed = "; ".join(
            dict.fromkeys(_DOUBTS.get(control.code, _WEAKER) for control in blockers)
        )
        return f"{opening} That settles nothing, because {failed}.{_sign(tpr, auc)}"
    return " ".join([opening, *reasons])


def group_title(group: Subgroup) -> str:
    """Name a group as a sentence would."""
    if group.pooled:
        return f"the smaller groups by {group.column} together"
    return f"{group.column} {quote(group.name)}"


def describe_groups(worst: WorstGroup | None) -> str:
    """The sentences on groups that end the summary, each with a space before it."""
    if worst is None:
        return ""
    text, limit = "", worst.limit
    if worst.exposed and limit and limit.max is not None:
        group, excess = worst.exposed
        title = group_title(group)
        text = (
            f" In {title}, {described(excess)} more of the members than of the outsiders are "
            "flagged when 1% of all outsiders are. That is above the limit of "
            f"{setting(limit.max)} for a group."
        )
        if group is worst.group and worst.tpr is excess:
            return f" The most exposed group is {title}.{text}"
        if not worst.failing:
            return text
    if worst.group:
        which = "of the larger groups" if worst.smaller else "group"
        if worst.smaller:
            group, tpr = worst.smaller
            title = group_title(group)
            text += f" The small group {title} may be the most exposed, at {described(tpr)}."
        text += (
            f" The most exposed {which} is {group_title(worst.group)}: {described(worst.tpr)} of "
            "its members are identified when 1% of its outsiders are wrongly flagged."
        )
    if limit is None or limit.max is None:
        return text
    if worst.failing:
        group, tpr = worst.failing
        title = group_title(group)
        what = "That" if group is worst.group else f"The figure for {title}, {described(tpr)},"
        return f"{text} {what} is above the limit of {setting(limit.max)} for a group."
    if worst.settled or worst.shifted:
        return text
    return (
        f"{text} No group is shown to be above the limit of {setting(limit.max)}, but not every "
        "group is shown to be under it."
    )


def _sign(tpr: Estimate, auc: Estimate) -> str:
    """A small table gives no rate, and its reader must not take that for no leak."""
    if tpr.value is not None or not auc.above(0.5):
        return ""
    return (
        " But the attack does tell training records from others: its AUC is "
        f"{described(auc, 'number')}, where guessing gives 0.5."
    )


_WEAKER = "this kind of audit is too weak to pass a model"
_DOUBTS = {
    "underfit": "the model is not clearly better than a trivial guess",
    "shifted_holdout": "the holdout differs from the training set",
    "overlap": "too many records are in both sets",
    "too_few_records": "there are too few records to decide",
    "reference_mismatch": "the reference models do not behave like the model",
    "training_set_mismatch": "the model was not fitted on the training set as it was given",
    "file_not_read": "a part of the model's file could not be read",
    "file_not_searched": "only a part of the model's file could be searched",
    "unstable": "other seeds do not pass",
    "reversed_scores": "the scores point the wrong way",
}


def _against(ruling: Ruling, excess: Estimate | None) -> str:
    limit, metric = ruling.limit, METRICS["membership"][ruling.limit.metric]
    ends = " to ".join(
        setting(end, metric.unit) for end in (limit.min, limit.max) if end is not None
    )
    if limit.metric == TPR_1 and limit.min is None:
        if excess is not None:
            return (
                f"The holdout differs from the training set, but even the excess over a control "
                f"model, {described(excess)}, is above the limit of {ends}."
            )
        if limit.status == "pass":
            return f"Every attack stays under the limit of {ends}."
        where = "is above" if limit.status == "fail" else "may lie on either side of"
        return f"That {where} the limit of {ends}."
    if limit.metric == "epsilon_lower" and limit.status == "pass":
        return f"No attack showed an ε above {ends}, which does not prove that ε is below it."
    verb = {"pass": "meets", "fail": "breaks", "inconclusive": "is not settled against"}
    return f"{limit.metric} {verb[limit.status]} its limit of {ends}."


def in_people(tpr: Estimate, prior: float) -> str:
    if tpr.value is None:
        return ""
    checked = 10_000
    while checked * prior < 99.5:
        checked *= 10
    members = round(checked * prior)
    right = round(members * tpr.value)
    flagged = right + round((checked - members) * FPR_OF[TPR_1])
    return (
        f"Of {checked:,} people checked, {members:,} of whom are in the data, the attacker flags "
        f"{flagged:,} and is right about {right:,}. Flagging as many at random would be right "
        f"about {round(flagged * prior):,}."
    )


def next_steps(
    status: Status, rulings: Sequence[Ruling], blockers: Sequence[Control], settings: Sequence[str]
) -> list[str]:
    remedies = [control.remedy for control in blockers]
    if status == "pass":
        return [
            "Read what was not tested, below, before you sign. A pass means that these attacks "
            "stayed under the limit, not that no attack can do better.",
            "Audit again whenever the model or its data changes.",
        ]
    if status == "inconclusive":
        return remedies or ["Audit with more records, or reduce the leak."]
    steps = ["Do not release this model as it is."]
    if any(ruling.limit.status == "fail" for ruling in rulings):
        fix = next((_FIXES[key] for key in _FIXES if key in settings), "stronger regularisation")
        steps.append(f"Make it remember less, with {fix}, and audit it again.")
    return steps + remedies


def offer_export(*, fitted_here: bool) -> str:
    """The first thing to try when only the attacks on the file are above the limit."""
    how = (
        "`leakgauge tradeoff`, with the same data and model, saves a copy without those numbers"
        if fitted_here
        else "`leakgauge export`, with the same data and model, writes a copy without those numbers"
    )
    return (
        f"Its predictions are within the limit: the leak is in its file's inner numbers. {how}, "
        "if that passes. Or keep the file private, and audit with --release predictions."
    )


def exposed(table: str, names: Sequence[str], limit: float) -> str:
    return (
        f"{table}: although the model as a whole passes, some groups are above the limit of "
        f"{setting(limit)}: {listing(names)}."
    )

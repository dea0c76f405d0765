"""Private boosted trees, which `tradeoff` offers in place of a tree model."""

from dataclasses import replace

from leakgauge.commands.train.boosting import fit_boosting, plan_boosting
from leakgauge.commands.train.private_warnings import rare_classes
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.data.records import Records
from leakgauge.data.split_rule import SplitRule
from leakgauge.messages import Message
from leakgauge.models.boosting.model import NAME, BoostedTrees
from leakgauge.models.target import TargetModel
from leakgauge.runtime.progress import Progress

OFFERED_EPSILON = 2
"""The largest whole ε that proves the default limit on leaks."""
_TREE_SETTINGS = {"max_depth", "depth", "num_leaves"}


def is_tree_model(target: TargetModel) -> bool:
    return not target.is_network and not _TREE_SETTINGS.isdisjoint(target.settings)


def train_private_trees(
    training: Records,
    label: str,
    privacy: PrivacyBudget,
    split: SplitRule | None,
    progress: Progress,
) -> tuple[BoostedTrees, TargetModel]:
    """Train trees with their own defaults, since another library's settings mean nothing here."""
    plan, warnings = plan_boosting(training, label, TrainRequest(model=NAME), privacy)
    assert plan.guarantee is not None
    public = (*plan.guarantee.public, Message("tradeoff.public_choice"))
    plan = plan.model_copy(
        update={"guarantee": plan.guarantee.model_copy(update={"public": public})}
    )
    trees = fit_boosting(plan, training, privacy, progress).with_split(split)
    warnings += rare_classes(plan.objective.classes, training)
    return trees, replace(trees.as_target(), warnings=warnings)

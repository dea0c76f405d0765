"""Running `train --model boosting --epsilon`: private boosted trees, which need no torch."""

from pathlib import Path

import numpy as np

from leakgauge.commands.train.private_warnings import rare_classes, unresolved_columns
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.commands.train.run import (
    DataLoader,
    TrainingResult,
    align_classes,
    private_result,
    split_rule,
    training_rows,
)
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.records import Records
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import InputError
from leakgauge.messages import Message, sentences
from leakgauge.models.base import predict_outputs
from leakgauge.models.boosting.config import BoostingConfig
from leakgauge.models.boosting.model import NAME, BoostedTrees, BoostingRecipe
from leakgauge.models.boosting.saved import SavedTrees
from leakgauge.models.boosting.training import StepReport, grow, plan_private_trees
from leakgauge.models.files import MODEL_FILES, TREES_FILE
from leakgauge.models.target import ModelWarning
from leakgauge.report.builder import report_warnings
from leakgauge.report.policy import Policy
from leakgauge.report.schema import ReportWarning
from leakgauge.runtime.progress import Progress, ProgressStep

_REPORTS = 10


def check_boosting_request(request: TrainRequest, privacy: PrivacyBudget) -> None:
    """Refuse a wrong setting, and the options that are for networks, before any data is read."""
    for_networks = {
        "--weights": request.weights is not None,
        "--device": request.device != "cpu",
        "--noise": privacy.noise is not None,
        "--clip auto": privacy.adaptive,
    }
    for flag, is_given in for_networks.items():
        if is_given:
            raise InputError(f"{flag} is for networks. Leave it out for {NAME}.")
    BoostingConfig().with_param(request.param)


def plan_boosting(
    records: Records, label: str, request: TrainRequest, privacy: PrivacyBudget
) -> tuple[SavedTrees, list[ModelWarning]]:
    """Plan a private run on the training set `records`. ε covers the warnings too."""
    plan, unresolved = plan_private_trees(
        records,
        label,
        request.param,
        epsilon=privacy.epsilon,
        delta=privacy.delta,
        clip=privacy.clip,
        declared=privacy.declared,
        entropy=privacy.entropy,
    )
    return plan, unresolved_columns(unresolved)


def fit_boosting(
    plan: SavedTrees, records: Records, privacy: PrivacyBudget, progress: Progress
) -> BoostedTrees:
    return BoostedTrees(grow(plan, records, privacy.entropy, step_report(progress)))


def step_report(progress: Progress) -> StepReport:
    """Report progress after each tenth of the steps."""

    def report(done: int, total: int) -> None:
        if done * _REPORTS // total > (done - 1) * _REPORTS // total:
            progress(ProgressStep("Steps", done, total))

    return report


def train_boosting(
    request: TrainRequest,
    privacy: PrivacyBudget,
    load: DataLoader,
    policy: Policy,
    progress: Progress,
    *,
    folder: Path | None,
    resume: bool,
    overwrite: bool,
) -> TrainingResult:
    """Train private trees, and report their guarantee and usefulness.

    The ε is written to `folder` before training. There is no checkpoint, since a run takes seconds.
    """
    if resume:
        raise InputError(f"--resume is for networks: {NAME} keeps no checkpoint. Leave it out.")
    check_boosting_request(request, privacy)
    for name in MODEL_FILES if folder and not overwrite else ():
        if folder and name != TREES_FILE and (folder / name).exists():
            raise InputError(
                f"{folder} holds {name}, which this ε does not cover and which would stay beside "
                "the private model. Move it, or choose another folder with --out."
            )
    account = SpendingAccount.open(folder, "train", epsilon=privacy.epsilon, delta=privacy.delta)
    data = load(InputSpec())
    member = training_rows(data, request.seed)
    training, holdout = (data.records.take(np.flatnonzero(rows)) for rows in (member, ~member))
    plan, warnings = plan_boosting(training, data.label or "y", request, privacy)
    assert plan.guarantee is not None
    account.charge()
    trees = fit_boosting(plan, training, privacy, progress)
    account.settle(plan.guarantee.epsilon)
    trees = trees.with_split(split_rule(data, request.seed, "private"))
    classes = plan.objective.classes
    held = align_classes(holdout, classes)
    poor = sentences(
        Message("train.poor_training.symptom"),
        Message("train.poor_training.suspected", cause=Message("train.cause.noise")),
        Message("train.advice.noise_in_trees"),
    )
    return private_result(
        trees.artifact(),
        plan.guarantee,
        name=NAME,
        recipe=BoostingRecipe.of(plan),
        data=data,
        held=held,
        outputs=predict_outputs(trees, held),
        classes=classes,
        request=request,
        privacy=privacy,
        policy=policy,
        account=account,
        if_poor=ReportWarning(code="poor_training", message=poor),
        warnings=report_warnings(warnings),
        unsaved=report_warnings(rare_classes(classes, training)),
    )

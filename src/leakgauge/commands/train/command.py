"""`leakgauge train`: train a model, with differential privacy or without."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    MODEL,
    DeviceOptions,
    NetworkOptions,
    PrivacyOptions,
    ReportOptions,
    TrainingSetOptions,
    TrustOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, option, positional, same_as
from leakgauge.commands.outputs import network_files, report_with_model

if TYPE_CHECKING:
    from leakgauge.report.result import Report


class TrainOptions(
    TrainingSetOptions, NetworkOptions, PrivacyOptions, ReportOptions, DeviceOptions
):
    """The options of `train`."""

    model: Any = positional(
        "logistic, forest, boosting, mlp, cnn, lenet, or file.py:name.",
        doc="A built-in model's name or, with `epsilon`, your own torch module, its class, or "
        '"file.py:name". Yours is copied, and the weights that it has are taken as public. It '
        "takes the `param` epochs, batch_size, learning_rate and weight_decay.",
        kw_only=False,
        like=MODEL,
    )
    weights: Any = same_as(NetworkOptions, help="Public weights to start from.")
    trust_pickle: bool = same_as(TrustOptions)
    noise: float | None = option(
        None, "Fix the noise, and stop when the budget is spent.", panel="Privacy", metavar="σ"
    )
    resume: bool = option(
        False, "Go on from the checkpoint in --out, with what it has spent.", panel="Privacy"
    )
    out: Location | None = same_as(
        ReportOptions,
        help="The folder for the model, the checkpoint, the report and the ε spent so far.",
        shell_default="leakgauge-model",
    )
    seed: int = same_as(
        DeviceOptions, help="Draws the first weights and the split, never the noise or batches."
    )

    def validate(self) -> None:
        super().validate()
        self.check_needs("epsilon", ["delta", "noise", "clip", "public", "resume"])


def _model_files(options: TrainOptions) -> list[str]:
    from leakgauge.models.files import ESTIMATOR_FILE, TREES_FILE
    from leakgauge.models.presets import NETWORKS

    model = options.model
    if options.epsilon is None and isinstance(model, str) and model not in NETWORKS:
        return [ESTIMATOR_FILE]
    if isinstance(model, str) and model == "boosting":
        return [TREES_FILE]
    return network_files(model, options.weights)


@command(
    "train",
    TrainOptions,
    panel="Reduce it",
    summary="Train a model, with differential privacy or without.",
    examples=[
        "leakgauge train train.csv --holdout test.csv --label y --model mlp --epsilon 1 "
        "--out model/"
    ],
    writes=_model_files,
)
def train(options: TrainOptions, run: RunContext) -> Report:
    """Train a model, with differential privacy if `epsilon` is given. It is `report.model`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.train.boosting import train_boosting
    from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
    from leakgauge.commands.train.run import train_plainly, train_privately

    request = TrainRequest.of(options)
    read = run.reader(options.train, options.holdout, private=options.epsilon is not None)
    if options.epsilon is None:
        result = train_plainly(request, read, run.policy, run.progress)
    else:
        result = (train_boosting if request.is_boosting else train_privately)(
            request,
            PrivacyBudget.of(options, noise=options.noise),
            read,
            run.policy,
            run.progress,
            folder=options.out_folder,
            resume=options.resume,
            overwrite=options.overwrite,
        )
    return report_with_model(result.report, result.product, options.out, result.saved)

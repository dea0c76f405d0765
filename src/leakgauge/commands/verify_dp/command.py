"""`leakgauge verify-dp`: audit private training against its own ε, with canaries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    MODEL,
    DataOptions,
    DeviceOptions,
    ParamOptions,
    PrivacyOptions,
    ReportOptions,
    TrainingSetOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import option, positional, same_as

if TYPE_CHECKING:
    from leakgauge.data.sources import Source
    from leakgauge.report.result import Report


class VerifyDpOptions(DataOptions, ParamOptions, PrivacyOptions, ReportOptions, DeviceOptions):
    """The options of `verify-dp`."""

    model: Any = positional(
        "logistic, boosting, mlp, cnn, lenet, or file.py:name.", kw_only=False, like=MODEL
    )
    train: Source = positional(kw_only=False, like=TrainingSetOptions)
    epsilon: float = same_as(PrivacyOptions, default=4.0, help="The claim to test.")
    canaries: int | None = option(
        None,
        "How many to make. More give a tighter bound. Usually 50,000.",
        doc="How many to make. About half are included, and more give a tighter bound. The default "
        "is 50,000, and fewer for large records.",
        panel="Attack",
        metavar="N",
    )


@command(
    "verify-dp",
    VerifyDpOptions,
    panel="Reduce it",
    summary="Test private training against its own ε, with planted canaries.",
    examples=["leakgauge verify-dp train.csv --label y --model mlp --epsilon 4"],
    section="verify_dp",
)
def verify_dp(options: VerifyDpOptions, run: RunContext) -> Report:
    """Test the code behind `train` against its own ε, in one run with canaries. No model is kept.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
    from leakgauge.commands.verify_dp.run import run_verification
    from leakgauge.report.result import Report

    report = run_verification(
        TrainRequest.of(options),
        PrivacyBudget.of(options),
        run.reader(options.train),
        run.policy,
        run.progress,
        canaries=options.canaries,
    )
    return Report(report)

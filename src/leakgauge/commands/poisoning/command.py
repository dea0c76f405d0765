"""`leakgauge poisoning`: find bad training data, and measure the harm of data poisoning."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    MODEL,
    BackdoorOptions,
    DeviceOptions,
    ParamOptions,
    RecordsOptions,
    TrainingSetOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Names, option, positional, same_as
from leakgauge.commands.outputs import records_file
from leakgauge.errors import InputError, quote
from leakgauge.runtime import validation

if TYPE_CHECKING:
    from leakgauge.report.result import Report


class PoisoningOptions(
    TrainingSetOptions, ParamOptions, BackdoorOptions, RecordsOptions, DeviceOptions
):
    """The options of `poisoning`."""

    model: str = positional(
        "logistic, forest, boosting, mlp, cnn or lenet.", kw_only=False, like=MODEL
    )
    source: str | None = option(
        None,
        "Who supplied each record. Else random parts.",
        doc="The column, or the array of an .npz, that says who supplied each training record. It "
        "is not a feature. Without it, random parts are compared.",
        panel="Data",
        metavar="COLUMN",
    )
    attack: Names = option(
        (),
        "flip, backdoor, gradient, or none to search only. The default is all that suit the data.",
        panel="Poisoning",
        metavar="NAME",
        choices=("flip", "backdoor", "gradient", "none"),
    )
    share: float = option(
        0.05,
        "The share of the records that an attack replaces.",
        panel="Poisoning",
        metavar="SHARE",
        check=lambda flag, share: validation.positive(flag, validation.fraction(flag, share), 0.5),
        recorded=True,
    )
    include_records: bool = same_as(
        RecordsOptions, help="Also give how well each training label fits, in records.csv."
    )
    out: Location | None = same_as(RecordsOptions, shell_default="leakgauge-poisoning")

    def validate(self) -> None:
        from leakgauge.models.presets import BUILT_IN, NETWORKS

        super().validate()
        validation.one_of("--model", self.model, BUILT_IN)
        if self.model not in NETWORKS and self.device != "cpu":
            raise InputError(f"--device is for networks, and {self.model} runs on the CPU.")
        if self.source is not None and self.source in (self.label, self.person):
            raise InputError(
                f"--source {quote(self.source)} is also --label or --person. Choose another."
            )


@command(
    "poisoning",
    PoisoningOptions,
    panel="Test integrity",
    summary="Find bad training data, and measure the harm that poison could do.",
    examples=[
        "leakgauge poisoning train.csv --holdout test.csv --label y --model logistic "
        "--source supplier"
    ],
    writes=records_file,
    section="poisoning",
)
def poisoning(options: PoisoningOptions, run: RunContext) -> Report:
    """Search a training set for bad data, and measure the harm that poison could do.

    This is about a model's integrity, and says nothing about privacy. The holdout must be records
    that you trust.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.poisoning.run import run_poisoning
    from leakgauge.report.result import Report
    from leakgauge.runtime.parallel import limit_threads

    with limit_threads(options.jobs):
        return Report(*run_poisoning(options, run))

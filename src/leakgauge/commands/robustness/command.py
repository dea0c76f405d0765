"""`leakgauge robustness`: attack a network with adversarial examples, and harden it."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    HOLDOUT,
    MODEL,
    DeviceOptions,
    NetworkOptions,
    ReportOptions,
    TrainingSetOptions,
    TrustOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Names, option, positional, same_as
from leakgauge.commands.outputs import network_files, report_with_model
from leakgauge.errors import InputError, require
from leakgauge.runtime import validation

if TYPE_CHECKING:
    from leakgauge.data.sources import Source
    from leakgauge.models.torch.hardening import Hardening
    from leakgauge.report.result import Report

_MAX_DEFENCES = 32
# Below this, float32 cannot tell a step from no step.
_LEAST_RADIUS = 1e-4


def _check_radius(flag: str, radius: Any) -> None:
    if isinstance(radius, int | float) and 1 < radius <= 255:
        raise InputError(
            f"{flag} is on a scale from 0 to 1, not {radius:g}. For {radius:g} levels of 255, "
            f"write {radius / 255:.4f}."
        )
    if validation.positive(flag, radius, 1) < _LEAST_RADIUS:
        raise InputError(f"{flag} must be at least {_LEAST_RADIUS:g}, not {radius:g}.")


class RobustnessOptions(TrainingSetOptions, NetworkOptions, ReportOptions, DeviceOptions):
    """The options of `robustness`."""

    model: Any = positional(
        "logistic, mlp, cnn or lenet to train; a network that was saved; or file.py:name.",
        doc='"logistic", "mlp", "cnn" or "lenet" to train; a network that leakgauge saved; or your '
        'own trained torch module, or "file.py:name" with `weights`. A built-in one trains until '
        "it has seen 180,000 records, up to its usual number of epochs.",
        kw_only=False,
        like=MODEL,
    )
    holdout: Source | None = positional(
        "The records to attack. Without them, a fifth is held out, or all for a trained network.",
        kw_only=False,
        default=None,
        like=HOLDOUT,
    )
    trust_pickle: bool = same_as(TrustOptions)
    radius: float = option(
        0.03,
        "How far each value may move (L∞), from 0 to 1.",
        panel="Attack",
        metavar="R",
        check=_check_radius,
        recorded=True,
    )
    defence: Names = option(
        (),
        "none, adversarial-training, noise, augmentation, smoothing, bit-depth, jpeg or "
        "distillation, perhaps with a setting: jpeg:quality=75.",
        panel="Attack",
        metavar="DEFENCE",
    )
    records: int = option(
        500,
        "The most holdout records to attack.",
        panel="Attack",
        metavar="N",
        within=(1, 100_000),
        recorded=True,
    )
    iterations: int = option(
        40,
        "The steps of each iterative attack.",
        panel="Attack",
        metavar="N",
        within=(1, 10_000),
        recorded=True,
    )
    device: str = same_as(DeviceOptions, recorded=True)
    out: Location | None = same_as(
        ReportOptions,
        help="The folder for the report and the model.",
        shell_default="leakgauge-robustness",
    )

    @cached_property
    def defences(self) -> tuple[Hardening, ...]:
        """The defences to compare, each once. The first is always none."""
        from leakgauge.models.torch.hardening import NONE, Hardening

        texts = (NONE, *self.defence)
        return tuple(dict.fromkeys(Hardening.parse(text, self.radius) for text in texts))

    def validate(self) -> None:
        super().validate()
        validation.whole("The number of defences", len(self.defences), 1, _MAX_DEFENCES)


@command(
    "robustness",
    RobustnessOptions,
    panel="Test integrity",
    summary="Attack a network with adversarial examples, and harden it.",
    examples=[
        "leakgauge robustness train.npz --model cnn --radius 0.2 --defence adversarial-training"
    ],
    writes=lambda options: network_files(options.model, options.weights),
    section="robustness",
)
def robustness(options: RobustnessOptions, run: RunContext) -> Report:
    """Attack a network with adversarial examples, with and without defences.

    This tests the integrity of its answers, not privacy. For a built-in network, `report.model` is
    the most robust of the defended ones, and limits apply to it. For a trained network, they apply
    to it as it was given.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    require("robustness", "torch", "safetensors", "art")
    from leakgauge.commands.robustness.run import run_robustness

    report, hardened = run_robustness(options, run)
    return report_with_model(report, hardened, options.out)

"""A defence against adversarial examples, as plain data that is stored with a network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from leakgauge.errors import InputError, quote
from leakgauge.messages import Message
from leakgauge.runtime import validation
from leakgauge.stats.estimate import FrozenModel

NONE, ADVERSARIAL, DISTILLATION = "none", "adversarial-training", "distillation"
SQUEEZERS = ("smoothing", "bit-depth", "jpeg")
"""These change the input of a network that was trained plainly."""
FOR_IMAGES = ("augmentation", *SQUEEZERS)


@dataclass(frozen=True)
class _DefenceParameter:
    """The name, default and upper limit of a defence's one setting."""

    name: str
    default: float | None
    """None stands for the radius."""
    most: float
    whole: bool = True


_SETTINGS: Mapping[str, _DefenceParameter | None] = {
    NONE: None,
    ADVERSARIAL: _DefenceParameter("steps", 3, 100),
    "noise": _DefenceParameter("sigma", None, 1, whole=False),
    "augmentation": None,
    "smoothing": _DefenceParameter("window", 3, 9),
    "bit-depth": _DefenceParameter("bits", 3, 8),
    "jpeg": _DefenceParameter("quality", 50, 95),
    DISTILLATION: _DefenceParameter("temperature", 100, 1000, whole=False),
}


class Hardening(FrozenModel):
    """One defence against adversarial examples, with its setting and the L∞ radius of attack."""

    kind: str
    setting: float = 0.0
    """The kind's one setting, if it has any."""
    radius: float
    span: tuple[float, float] | None = None
    """The values that stand for 0 and 1. Null where each column's range does."""

    @classmethod
    def parse(cls, text: object, radius: float) -> Self:
        """Parse a `--defence` such as "jpeg" or "jpeg:quality=75"."""
        head, colon, rest = str(text).partition(":")
        kind = validation.one_of("--defence", head.strip().lower(), _SETTINGS)
        parameter = _SETTINGS[kind]
        if not colon:
            setting = (parameter.default or radius) if parameter else 0.0
            return cls(kind=kind, setting=setting, radius=radius)
        if parameter is None:
            raise InputError(f"--defence {kind} takes no settings.")
        name, _, value = (part.strip() for part in rest.partition("="))
        try:
            setting = float(value)
        except ValueError:
            name = ""
        if name != parameter.name:
            raise InputError(
                f"--defence {quote(text)} must read {kind}:{parameter.name}=NUMBER. Give each "
                "defence its own --defence."
            )
        _check_setting(kind, setting)
        return cls(kind=kind, setting=setting, radius=radius)

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        _check_setting(validation.one_of("The defence", self.kind, _SETTINGS), self.setting)
        if self.span and self.span[0] >= self.span[1]:
            raise ValueError("the span is empty")
        return self

    @property
    def squeezes(self) -> bool:
        """Whether this is feature squeezing, which changes the input and not the training."""
        return self.kind in SQUEEZERS

    @property
    def temperature(self) -> float:
        """What the logits were divided by in training."""
        return self.setting if self.kind == DISTILLATION else 1.0

    @property
    def name(self) -> str:
        """The defence as `--defence` takes it, with its setting unless that is the default."""
        parameter = _SETTINGS[self.kind]
        usual = parameter is None or self.setting == (parameter.default or self.radius)
        return (
            self.kind
            if parameter is None or usual
            else f"{self.kind}:{parameter.name}={self.setting:g}"
        )

    def describe(self) -> str:
        """Name the defence for a report, with its setting and any adversarial training's radius."""
        parameter = _SETTINGS[self.kind]
        text = f"{self.kind}:{parameter.name}={self.setting:g}" if parameter else self.kind
        if self.kind == ADVERSARIAL:
            return Message("robustness.defences.at_radius", defence=text, radius=self.radius)
        return text


def _check_setting(kind: str, value: float) -> None:
    if (parameter := _SETTINGS[kind]) is None:
        return
    flag = f"--defence {kind}: {parameter.name}"
    if not parameter.whole:
        validation.positive(flag, value, parameter.most)
        return
    validation.whole(flag, int(value) if value % 1 == 0 else value, 1, int(parameter.most))
    if kind == "smoothing" and value % 2 == 0:
        raise InputError(f"{flag} must be odd, so that it has a middle.")

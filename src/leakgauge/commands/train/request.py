"""The checked settings of a training run: the model to train, and its privacy budget."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from leakgauge.commands.groups import PrivacyOptions
from leakgauge.commands.options import Options
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.guarantee import check_delta, check_epsilon, check_noise
from leakgauge.dp.preprocessing import PublicDomains
from leakgauge.errors import InputError, quote
from leakgauge.runtime import validation
from leakgauge.stats.epsilon import DELTA

_CLIP_RANGE = (1e-6, 1e6)


@dataclass(frozen=True, kw_only=True)
class PrivacyBudget:
    """The (ε, δ) of a private run, and its noise and clipping settings. See `leakgauge.train`."""

    epsilon: float
    delta: float = DELTA
    noise: float | None = None
    clip: float | None = None
    adaptive: bool = False
    declared: PublicDomains = field(default_factory=lambda: PublicDomains.load(None))
    entropy: Entropy = field(default_factory=Entropy)

    @classmethod
    def of(cls, options: PrivacyOptions, *, noise: float | None = None) -> Self:
        """Check the user's options, of which `epsilon` must be set."""
        clip, adaptive = options.clip, options.clip == "auto"
        return cls(
            epsilon=check_epsilon(options.epsilon),
            delta=check_delta(options.delta),
            noise=None if noise is None else check_noise(noise),
            clip=None if clip is None or adaptive else _norm(clip),
            adaptive=adaptive,
            declared=PublicDomains.load(options.public),
        )


@dataclass(frozen=True, kw_only=True)
class TrainRequest:
    """The model to train and how, as `train`, `tradeoff` and `verify-dp` ask for it."""

    model: Any
    param: Mapping[str, object] = field(default_factory=dict)
    weights: Any = None
    trust_pickle: bool = False
    device: str = "cpu"
    seed: int = 0
    jobs: int | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        """Take each field from the option of its name, where the command has one and it is set."""
        values: dict[str, Any] = {
            each.name: getattr(options, each.name, None) for each in fields(cls)
        }
        return cls(**{k: v for k, v in values.items() if v is not None or k == "model"})

    @property
    def is_boosting(self) -> bool:
        return isinstance(self.model, str) and self.model == "boosting"


def _norm(clip: Any) -> float:
    try:
        norm = float(clip)
    except (TypeError, ValueError) as error:
        raise InputError(f"--clip must be a number or auto, not {quote(clip)}.") from error
    if validation.positive("--clip", norm, _CLIP_RANGE[1]) < _CLIP_RANGE[0]:
        raise InputError(f"--clip must be at least {_CLIP_RANGE[0]:g}, not {norm:g}.")
    return norm

"""What the user asked to have trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from leakgauge.dp.entropy import Entropy
from leakgauge.dp.guarantee import check_delta, check_epsilon, check_noise
from leakgauge.dp.preprocessing import PublicDomains
from leakgauge.errors import InputError, quote
from leakgauge.runtime import validation
from leakgauge.stats.epsilon import DELTA

_CLIP_RANGE = (1e-6, 1e6)


@dataclass(frozen=True, kw_only=True)
class PrivacyBudget:
    """The budget and how to spend it. See `leakgauge.train`."""

    epsilon: float
    delta: float = DELTA
    noise: float | None = None
    clip: float | None = None
    adaptive: bool = False
    declared: PublicDomains = field(default_factory=lambda: PublicDomains.load(None))
    entropy: Entropy = field(default_factory=Entropy)

    @classmethod
    def of(
        cls, epsilon: object, delta: object, *, noise: object, clip: object, public: Any
    ) -> Self:
        adaptive = clip == "auto"
        return cls(
            epsilon=check_epsilon(epsilon),
            delta=check_delta(delta),
            noise=None if noise is None else check_noise(noise),
            clip=None if clip is None or adaptive else _norm(clip),
            adaptive=adaptive,
            declared=PublicDomains.load(public),
        )


@dataclass(frozen=True, kw_only=True)
class TrainRequest:
    """See `leakgauge.train` for each field."""

    model: Any
    param: Mapping[str, object] = field(default_factory=dict)
    weights: Any = None
    trust_pickle: bool = False
    device: str = "cpu"
    seed: int = 0
    jobs: int | None = None


def _norm(clip: Any) -> float:
    try:
        norm = float(clip)
    except (TypeError, ValueError) as error:
        raise InputError(f"--clip must be a number or auto, not {quote(clip)}.") from error
    if validation.positive("--clip", norm, _CLIP_RANGE[1]) < _CLIP_RANGE[0]:
        raise InputError(f"--clip must be at least {_CLIP_RANGE[0]:g}, not {norm:g}.")
    return norm

"""The settings of a run of DP-SGD, and the defaults."""

import math

from pydantic import Field

from leakgauge.dp.accounting import GaussianEvent
from leakgauge.stats.estimate import FrozenModel, is_none

_WARM_UP = 0.05
_STEPS_AN_EPOCH = 16
_BATCH_RANGE = (32, 4096)


class DpSgdSchedule(FrozenModel):
    """The settings of a DP-SGD run: Adam on noisy gradients, with warm-up and cosine decay."""

    entry: GaussianEvent
    clip: float = Field(default=1.0, gt=0)
    """The clipping norm, or its first value if it is adaptive."""
    adaptive: bool = False
    learning_rate: float
    weight_decay: float = 0.0
    units: int | None = Field(default=None, ge=1, exclude_if=is_none)
    """The noisy count of units. Without one, their number to two digits is taken as public."""

    def rate_at(self, step: int) -> float:
        warm = max(round(_WARM_UP * self.entry.steps), 1)
        decay = max(step - warm, 0) / max(self.entry.steps - warm, 1)
        return self.learning_rate * min((step + 1) / warm, 1) * (1 + math.cos(math.pi * decay)) / 2


def default_batch(units: int) -> int:
    """Return the default batch size. It is large, for more signal against the same noise."""
    return min(max(math.ceil(units / _STEPS_AN_EPOCH), _BATCH_RANGE[0]), _BATCH_RANGE[1], units)

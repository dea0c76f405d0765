"""Running DP-SGD for the user."""

import math
import time
from collections.abc import Callable, Iterator

from torch import nn

from leakgauge.core.progress import Progress, Step
from leakgauge.core.records import Records
from leakgauge.core.threads import threads
from leakgauge.models.neural.private import private_training
from leakgauge.models.neural.trained import Network
from leakgauge.privacy.dpsgd.trainer import Trainer
from leakgauge.privacy.entropy import Entropy
from leakgauge.workflows.train.checkpoint import Checkpoint
from leakgauge.workflows.train.request import Request
from leakgauge.workflows.train.setup import Setup

_STAGES = 10


def stages(trainer: Trainer, progress: Progress, name: str = "Steps") -> Iterator[range]:
    """The remaining steps in parts. Their lengths do not depend on the time, and so on the data."""
    total, first, started = trainer.schedule.entry.steps, trainer.done, time.monotonic()
    progress(Step(name, 0, total))
    for start in range(first, total, size := math.ceil(total / _STAGES)):
        yield range(start, end := min(start + size, total))
        pace = (time.monotonic() - started) / (end - first)
        progress(Step(name, end, total, pace * (total - end)))


def fit_privately(
    setup: Setup,
    records: Records,
    request: Request,
    entropy: Entropy,
    progress: Progress,
    *,
    save: Callable[[nn.Module, Trainer], None] | None = None,
    resumed: Checkpoint | None = None,
) -> Network:
    """Train until the schedule ends, and `save` a checkpoint after each stage."""
    factory = setup.factory
    model = factory.wrap(factory.build(request.seed).to(request.device), records)
    with (
        threads(request.jobs),
        private_training(model, records, setup.schedule, entropy) as trainer,
    ):
        if resumed:
            resumed.restore(model.network, trainer)
        elif save:
            # The noisy encoding has been paid for already.
            save(model.network, trainer)
        for stage in stages(trainer, progress):
            for _ in stage:
                trainer.step()
            if save:
                save(model.network, trainer)
    # A clean copy, without the hooks and changes that training needed.
    module = factory.build(0)
    module.load_state_dict(model.network.state_dict())
    return Network(module.eval(), setup.metadata_after(trainer.done), factory.start)

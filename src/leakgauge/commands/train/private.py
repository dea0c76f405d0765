"""Running a planned DP-SGD run, with progress reports and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator

from torch import nn

from leakgauge.commands.train.checkpoint import TrainingCheckpoint
from leakgauge.commands.train.plan import DpSgdPlan
from leakgauge.commands.train.request import TrainRequest
from leakgauge.data.records import Records
from leakgauge.dp.dpsgd.trainer import DpSgdTrainer
from leakgauge.dp.entropy import Entropy
from leakgauge.models.torch.calibration import apply_calibration, calibrate
from leakgauge.models.torch.private_training import private_training
from leakgauge.models.torch.trained import TrainedNetwork
from leakgauge.runtime.parallel import limit_threads
from leakgauge.runtime.progress import Progress, ProgressStep

_STAGES = 10


def step_ranges(trainer: DpSgdTrainer, progress: Progress, name: str = "Steps") -> Iterator[range]:
    """Yield the remaining steps in stages, and report progress after each.

    A stage's length does not depend on the time taken, which would depend on the data.
    """
    total, first, started = trainer.schedule.entry.steps, trainer.done, time.monotonic()
    progress(ProgressStep(name, 0, total))
    for start in range(first, total, size := math.ceil(total / _STAGES)):
        yield range(start, end := min(start + size, total))
        pace = (time.monotonic() - started) / (end - first)
        progress(ProgressStep(name, end, total, pace * (total - end)))


def fit_privately(
    setup: DpSgdPlan,
    records: Records,
    request: TrainRequest,
    entropy: Entropy,
    progress: Progress,
    *,
    save: Callable[[DpSgdPlan, nn.Module, DpSgdTrainer], None] | None = None,
    resumed: TrainingCheckpoint | None = None,
) -> TrainedNetwork:
    """Train until the schedule ends and calibrate, and `save` a checkpoint after each stage."""
    factory = setup.factory
    model = factory.wrap(factory.build(request.seed).to(request.device), records)
    with (
        limit_threads(request.jobs),
        private_training(model, records, setup.schedule, entropy) as trainer,
    ):
        if resumed:
            resumed.restore(model.network, trainer)
        elif save:
            # The noisy encoding has been paid for already.
            save(setup, model.network, trainer)
        for stage in step_ranges(trainer, progress):
            for _ in stage:
                trainer.step()
            if save:
                save(setup, model.network, trainer)
    if (plan := factory.metadata.calibration) and plan.fitted is None:
        with limit_threads(request.jobs):
            setup = setup.with_calibration(calibrate(model, records, plan, entropy))
        if save:
            # Before any model holds it, so that a resumed run does not draw it again unpaid.
            save(setup, model.network, trainer)
    # A clean copy, without the hooks and changes that training needed.
    module = factory.build(0)
    module.load_state_dict(model.network.state_dict())
    apply_calibration(module, setup.factory.metadata.calibration)
    return TrainedNetwork(module.eval(), setup.metadata_after(trainer.done), factory.start)

"""Running the real training code with canaries among the records.

Each canary has a weight of its own beside the network's, and a gradient that points along it. So
it passes through the same sampling, clipping and noise as a record, and nothing else moves it.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.commands.train.plan import DpSgdPlan
from leakgauge.commands.train.private import step_ranges
from leakgauge.commands.train.request import TrainRequest
from leakgauge.data.records import Records
from leakgauge.dp.auditing import CanaryObservations, CanaryScores, step_log_likelihood_ratio
from leakgauge.dp.dpsgd.clipping import Batch, disable_dropout
from leakgauge.dp.dpsgd.trainer import SampledGaussianMechanism, dpsgd_trainer
from leakgauge.dp.entropy import Entropy
from leakgauge.models.torch.private_training import prepare_dpsgd
from leakgauge.runtime.progress import Progress
from leakgauge.stats.arrays import Ints
from leakgauge.stats.units import Units

# Gradient norms, far above any clipping norm.
_CANARY, _AMPLIFIED = 1e9, 1e6
_PROBE_UNITS = 16


class _LossWithCanaries(nn.Module):
    def __init__(self, losses: nn.Module, canaries: int) -> None:
        super().__init__()
        # First, so that the canaries' coordinates lead the flat gradient.
        self.table = nn.Embedding(canaries, 1, _weight=torch.zeros(canaries, 1))
        self.losses = losses

    def forward(self, x: Tensor, y: Tensor, gain: Tensor, slot: Tensor, pull: Tensor) -> Tensor:
        losses: Tensor = gain * self.losses(x, y) + pull * self.table(slot)[:, 0]
        return losses


def train_with_canaries(
    setup: DpSgdPlan,
    records: Records,
    request: TrainRequest,
    canaries: int,
    entropy: Entropy,
    progress: Progress,
) -> CanaryObservations:
    factory, entry = setup.factory, setup.schedule.entry
    model = factory.wrap(factory.build(request.seed).to(request.device), records)
    losses, (x, y) = prepare_dpsgd(model, records)
    included = entropy.chosen(canaries, 0.5)
    real = [x, y, *_columns(np.ones(len(y)), np.zeros(len(y), int), np.zeros(len(y)), x.device)]
    slots = np.flatnonzero(included)
    data = _concatenate(real, _canaries(real, slots, _CANARY))
    units = Units(np.concatenate([records.units.codes, len(records.units) + np.arange(len(slots))]))

    planted, scores = _LossWithCanaries(losses, canaries).to(x.device), np.zeros(canaries)
    with dpsgd_trainer(planted, data, units, setup.schedule, entropy) as trainer:
        moves = [_largest_move(trainer.mechanism, planted, real, records.units, trainer.clip)]
        for stage in step_ranges(trainer, progress):
            for _ in stage:
                scores += step_log_likelihood_ratio(
                    trainer.step().gradient[:canaries].double().numpy(), entry
                )
        moves.append(_largest_move(trainer.mechanism, planted, real, records.units, trainer.clip))
    return CanaryObservations(CanaryScores(np.nan_to_num(scores), included), float(np.max(moves)))


def _largest_move(
    mechanism: SampledGaussianMechanism, planted: nn.Module, real: Batch, units: Units, limit: float
) -> float:
    """Measure the sensitivity: the most that one more unit moves the clipped sum.

    With the noise off, it adds a unit whose gradient is huge, or opposes the batch's.
    """

    def rows(*wanted: int) -> list[Tensor]:
        return [part[np.flatnonzero(np.isin(units.codes, wanted))] for part in real]

    def total(batch: Batch, codes: Ints) -> Tensor:
        probe = replace(mechanism, data=batch, units=Units.of(codes, len(codes)))
        return probe.clipped_sum(np.arange(len(codes)), limit)[0]

    first = range(min(_PROBE_UNITS, len(units)))
    base = _concatenate(rows(*first), _canaries(real, np.array([0]), _CANARY))
    codes = np.append(units.codes[np.isin(units.codes, first)], -1)
    extras = [
        _canaries(real, np.array([0]), -10 * _CANARY),
        _canaries(real, np.array([1]), _CANARY),
    ]
    for unit in {*first, int(units.sizes.argmax())}:
        x, y, gain, *rest = rows(unit)
        extras.append([x, y, gain * _AMPLIFIED * limit, *rest])
    with disable_dropout(planted):
        without = total(base, codes)
        sums = [total(_concatenate(base, e), np.append(codes, [-2] * len(e[0]))) for e in extras]
    return float((torch.stack(sums) - without).norm(dim=1).nan_to_num(1e30, 1e30).max()) / limit


def _canaries(real: Batch, slots: Ints, pull: float) -> list[Tensor]:
    """Rows that the network's loss ignores."""
    blank = [part.new_zeros(len(slots), *part.shape[1:]) for part in real[:2]]
    return [
        *blank,
        *_columns(np.zeros(len(slots)), slots, np.full(len(slots), pull), real[0].device),
    ]


def _columns(gain: object, slot: Ints, pull: object, device: torch.device) -> list[Tensor]:
    kinds = ((gain, torch.float32), (slot, torch.int64), (pull, torch.float32))
    return [torch.tensor(values, dtype=kind, device=device) for values, kind in kinds]


def _concatenate(first: Batch, second: Batch) -> list[Tensor]:
    return [torch.cat(pair) for pair in zip(first, second, strict=True)]

import torch
from torch import nn

from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.entropy import Entropy
from leakgauge.models.torch.fedavg import run_private_sgd
from leakgauge.models.torch.private_training import PerRecordLoss
from leakgauge.stats.units import Units


def test_a_private_step_does_not_show_the_exact_count():
    def size(count):
        """Records of zeros have no gradient, so the step is the scaled noise alone."""
        losses = PerRecordLoss(
            nn.Linear(1000, 100, bias=False), lambda output, _: output.sum(dim=1)
        )
        data, units = [torch.zeros(count, 1000), torch.zeros(count)], Units.of(None, count)
        options = {"clip": 1, "learning_rate": 1, "entropy": Entropy.seeded(0)}
        return run_private_sgd(losses, data, units, GaussianEvent(noise=1), **options).std()

    assert 0.99 < size(100) / size(104) < 1.01

"""State outside parameters and buffers is watched too."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from leakgauge import InputError
from leakgauge.dp.dpsgd.layers import WriteGuard


class RunningMaximum(nn.Module):
    def __init__(self, start, write):
        super().__init__()
        self.top, self.write = start, write

    def forward(self, x):
        if x.max() > 5:
            self.write(self, float(x.max()))
        return x


class Exposing(RunningMaximum):
    def get_extra_state(self):
        return torch.tensor(self.top)


@pytest.mark.parametrize(
    "layer",
    [
        RunningMaximum(torch.zeros(1), lambda self, top: self.top.fill_(top)),
        RunningMaximum(np.zeros(1), lambda self, top: self.top.fill(top)),
        RunningMaximum(float("nan"), lambda self, top: setattr(self, "top", top)),
        RunningMaximum(None, lambda self, top: setattr(self, "top", top)),
        RunningMaximum([], lambda self, top: self.top.append(top)),
        RunningMaximum({"max": [0.0]}, lambda self, top: self.top.update(max=[top])),
        RunningMaximum({}, lambda self, top: self.top.setdefault(str(top))),
        RunningMaximum((torch.zeros(1),), lambda self, top: self.top[0].fill_(top)),
        Exposing([0.0], lambda self, top: self.top.append(top)),
    ],
)
def test_a_write_on_any_batch_is_refused(layer):
    guard = WriteGuard(network := nn.Sequential(layer))
    with guard.watching():
        network(torch.ones(1))
    with pytest.raises(InputError, match=r"changes its own .0\."), guard.watching():
        network(torch.tensor([4321.5]))


def test_a_weight_that_is_computed_from_parameters_may_follow_them():
    guard = WriteGuard(layer := prune.identity(nn.Linear(1, 1, bias=False), "weight"))
    layer.weight_orig.data.fill_(3)
    with guard.watching():
        assert layer(torch.ones(1)).item() == 3


def test_a_list_of_parameters_may_follow_them():
    layer = nn.Linear(1, 1, bias=False)
    layer.listed = [layer.weight, float("nan")]
    layer.listed.append(layer.listed)
    guard = WriteGuard(layer)
    layer.weight.data.fill_(3)
    with guard.watching():
        assert layer(torch.ones(1)).item() == 3


def test_a_networks_own_list_of_activations_is_watched():
    network = nn.Sequential(nn.Linear(1, 1))
    network.activations = []
    network.register_forward_hook(lambda self, _, output: self.activations.append(output))
    with pytest.raises(InputError, match="activations"), WriteGuard(network).watching():
        network(torch.ones(1))

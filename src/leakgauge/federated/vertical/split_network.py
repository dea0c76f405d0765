"""Split learning: each party's bottom model makes an embedding, and the leader joins them.

The first numbers of an embedding are the party's own scores for the classes. The joint score is
their sum plus what the top network adds, which is nothing at first. So a half that starts from a
trained model counts from the first step.
"""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from torch import nn

from leakgauge.data.labels import label_key
from leakgauge.federated.vertical.config import VerticalConfig
from leakgauge.federated.vertical.part import DenseLayer, DenseStack
from leakgauge.models.presets import configure_network
from leakgauge.models.torch import networks
from leakgauge.models.torch.runtime import seed_torch
from leakgauge.models.torch.trained import TrainedNetwork
from leakgauge.stats.arrays import Floats
from leakgauge.stats.seeds import subseed


class SplitSegment:
    """A bottom or top network with its optimiser, trained by gradients that come from outside."""

    def __init__(
        self, network: nn.Sequential, terms: VerticalConfig, activation: Any = "relu"
    ) -> None:
        self._network, self._activation = network.train(), activation
        self._optimiser = torch.optim.Adam(network.parameters(), terms.learning_rate, fused=True)
        self._layers: list[Any] = list(network)[::2]
        self._ridge = terms.ridge / terms.training

    def forward(self, x: Floats) -> Floats:
        with torch.enable_grad():
            self._input = torch.tensor(x, dtype=torch.float32, requires_grad=True)
            self._output = self._network(self._input)
        return np.asarray(self._output.detach(), np.float64)

    def backward(self, gradients: Floats) -> Floats:
        """Take one step from each person's output gradient, and return their input gradients."""
        self._optimiser.zero_grad()
        self._output.backward(torch.tensor(gradients / len(gradients), dtype=torch.float32))
        for layer in self._layers:
            layer.weight.grad.add_(layer.weight.detach(), alpha=self._ridge)
        self._optimiser.step()
        return np.asarray(self._input.grad, np.float64) * len(gradients)

    def stack(self) -> DenseStack:
        layers = (
            DenseLayer.of(layer.weight.detach().numpy().T, layer.bias.detach().numpy())
            for layer in self._layers
        )
        return DenseStack(layers=tuple(layers), activation=self._activation)


class NeuralBottomModel:
    """A party's bottom model in a split network: new, or started from a trained one."""

    def __init__(
        self, x: Floats, terms: VerticalConfig, name: str, start: TrainedNetwork | None
    ) -> None:
        self._x, seed = x, subseed(terms.seed, f"half of {name}")
        if start is None:
            self._dense = SplitSegment(
                _new_network(terms, x.shape[1], terms.sent, terms.depth, seed), terms
            )
        else:
            network = _extend_outputs(start, terms, seed)
            self._dense = SplitSegment(network, terms, start.metadata.design.activation)

    def forward(self, rows: slice) -> Floats:
        return self._dense.forward(self._x[rows])

    def backward(self, rows: slice, gradients: Floats) -> None:
        self._dense.backward(gradients)

    def stack(self) -> DenseStack:
        return self._dense.stack()


def build_top_model(terms: VerticalConfig) -> SplitSegment:
    """Return the leader's top network, whose output starts at zero."""
    inputs, seed = terms.parties * terms.sent, subseed(terms.seed, "top")
    network = _new_network(terms, inputs, terms.outputs, 1, seed)
    for weight in network[-1].parameters():
        nn.init.zeros_(weight)
    return SplitSegment(network, terms)


def _new_network(
    terms: VerticalConfig, inputs: int, outputs: int, depth: int, seed: int
) -> nn.Sequential:
    design = configure_network("mlp", {"width": terms.width, "depth": depth})
    with seed_torch(seed), warnings.catch_warnings():
        # A party that has only the label has no inputs.
        warnings.filterwarnings("ignore", "Initializing zero-element")
        return networks.build_network("mlp", design, (inputs,), outputs)


def _extend_outputs(start: TrainedNetwork, terms: VerticalConfig, seed: int) -> nn.Sequential:
    """Copy a trained network and widen its last layer. Its outputs stay if the classes match."""
    network: Any = copy.deepcopy(start.module).cpu().requires_grad_(True)
    last = network[-1]
    with seed_torch(seed):
        network[-1] = nn.Linear(last.in_features, terms.sent)
    own = [label_key(each) for each in start.metadata.classes or ()]
    wanted = [label_key(each) for each in terms.class_names]
    if set(own) == set(wanted):
        order = [own.index(key) for key in wanted]
        for old, new in zip(last.parameters(), network[-1].parameters(), strict=True):
            rows = old.data[order]
            # Each model has the base rate in it already, so their scores are averaged.
            rows = (rows[1:] - rows[:1] if terms.outputs == 1 else rows) / terms.parties
            new.data[: terms.outputs] = rows
    return nn.Sequential(*network)

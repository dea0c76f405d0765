"""DP-SGD for a model and its records."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from leakgauge.core.records import Records
from leakgauge.models.neural import networks
from leakgauge.models.neural.adapter import NeuralModel, placed
from leakgauge.models.neural.blueprint import Blueprint
from leakgauge.models.neural.encoding import Encoder
from leakgauge.models.neural.networks import Design
from leakgauge.privacy.dpsgd.settings import Schedule, default_batch
from leakgauge.privacy.dpsgd.trainer import Trainer, training
from leakgauge.privacy.entropy import Entropy

_EPOCHS = 20
_ENCODED_AT_ONCE = 200_000


def default_design(name: str, units: int) -> Design:
    """Small networks, since every weight gets its own noise."""
    shapes = {
        "mlp": (64, 1, "relu", 0.02),
        "logistic": (1, 0, "relu", 0.05),
        "cnn": (32, 0, "tanh", 0.02),
        "lenet": (12, 3, "tanh", 0.005),
    }
    width, depth, activation, learning_rate = shapes.get(name, (1, 0, "relu", 0.005))
    return Design(
        width=width,
        depth=depth,
        activation=activation,
        wavelets=name == "cnn",
        epochs=_EPOCHS,
        batch_size=default_batch(units),
        learning_rate=learning_rate,
    )


class Losses(nn.Module):
    """Each record's loss, from its inputs and its target."""

    def __init__(self, network: nn.Module, losses: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self._losses = network, losses

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self._losses(self.network(x), y)


def prepared(model: NeuralModel, records: Records) -> tuple[Losses, list[Tensor]]:
    """The part of the network that learns, and its inputs and targets for each record."""
    network, front = model.network, nn.Sequential()
    if isinstance(model.encode, Encoder) and isinstance(network, nn.Sequential):
        # Layers before the first weight give the same result at every step, so they run once.
        layers = list(network)
        first = next(at for at, layer in enumerate(layers) if list(layer.parameters()))
        front, network = nn.Sequential(*layers[:first]), nn.Sequential(*layers[first:])
    size = max(_ENCODED_AT_ONCE // math.prod(records.x.shape[1:]), 1)
    with torch.no_grad():
        x = torch.cat([front(placed(model.encode(b.x), network)) for b in records.batches(size)])
    return Losses(network, model.losses), [x, model.targets(records).to(x.device)]


@contextmanager
def private_training(
    model: NeuralModel, records: Records, schedule: Schedule, entropy: Entropy
) -> Iterator[Trainer]:
    with training(*prepared(model, records), records.units, schedule, entropy) as trainer:
        yield trainer
    model.network.eval()


@dataclass(frozen=True)
class PrivateRecipe:
    """An attacker's copies of a private model: its released encoding, and noise from a seed."""

    factory: Blueprint
    device: str
    libraries: tuple[str, ...] = ("torch", "opacus")

    def describe(self) -> str:
        metadata = self.factory.metadata
        assert metadata.schedule is not None
        name = networks.describe(metadata.network, metadata.design)
        return f"{name}, by DP-SGD with noise {metadata.schedule.entry.noise:g}"

    def fit(self, records: Records, seed: int) -> NeuralModel:
        schedule = self.factory.metadata.schedule
        assert schedule is not None
        model = self.factory.wrap(self.factory.build(seed).to(self.device), records)
        with private_training(model, records, schedule, Entropy.seeded(seed)) as trainer:
            while trainer.done < schedule.entry.steps:
                trainer.step()
        return model

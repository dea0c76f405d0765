"""A generator of records that is conditioned on an update.

A network maps the update to a weight for each trait, and draws the attacker's own records in
proportion to exp(their traits' weights). So its samples are whole, coherent records, tilted
towards the client's. It is trained by maximum likelihood on shadow clients, in about a second.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.stats.arrays import Floats, Ints

_EPOCHS, _BATCH = 15, 128


@dataclass(frozen=True)
class ShadowClients:
    """Shadow clients: the features of each one's update, and its share of each trait."""

    features: Floats
    traits: Floats


@dataclass(frozen=True)
class RecordGenerator:
    """Samples the attacker's own records, weighted towards those behind an update."""

    network: nn.Module
    stock: Tensor

    @classmethod
    @torch.enable_grad()
    def of(cls, stock: Floats, shadow: ShadowClients, check: ShadowClients, seed: int) -> Self:
        """Train it on shadow clients, with early stopping on `check`.

        `stock` has the traits of the attacker's own records.
        """
        features, traits, held, held_traits = map(
            _tensor, (shadow.features, shadow.traits, check.features, check.traits)
        )
        network = nn.Linear(features.shape[1], traits.shape[1])
        for weight in network.parameters():
            nn.init.zeros_(weight)
        made, order = cls(network, _tensor(stock)), torch.Generator().manual_seed(seed)
        optimiser = torch.optim.Adam(network.parameters(), 2e-3)
        best, lowest = copy.deepcopy(network), made._loss(held, held_traits).item()
        for _ in range(_EPOCHS):
            for rows in torch.randperm(len(features), generator=order).split(_BATCH):
                optimiser.zero_grad()
                made._loss(features[rows], traits[rows]).backward()
                optimiser.step()
            if (loss := made._loss(held, held_traits).item()) < lowest:
                best, lowest = copy.deepcopy(network), loss
        return cls(best, made.stock)

    def sample(self, features: Floats, count: int, rng: np.random.Generator) -> Ints:
        """Draw `count` records for each update, and return how often each one came up."""
        with torch.no_grad():
            chances = (self.network(_tensor(features)) @ self.stock.T).double().softmax(dim=1)
        return rng.multinomial(count, chances.numpy())

    def _loss(self, features: Tensor, traits: Tensor) -> Tensor:
        tilt = self.network(features)
        loss: Tensor = (tilt @ self.stock.T).logsumexp(dim=1) - (tilt * traits).sum(dim=1)
        return loss.mean()


def _tensor(values: Floats) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)

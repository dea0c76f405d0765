"""A round of federated training on the user's network, as an observer sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import torch
from torch import Tensor

from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.network import AuditedNetwork
from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import InputError, first_line
from leakgauge.federated.horizontal.local_sgd import (
    ClientDefence,
    LocalSgd,
    assign,
    flatten,
    local_update,
    trainable,
)
from leakgauge.models.torch.model import Encoder, TorchModel, to_network_input
from leakgauge.stats.seeds import subseed

ClientBatch: TypeAlias = tuple[Tensor, Tensor]
"""One client's encoded records and their targets."""


@dataclass(frozen=True, kw_only=True)
class RoundSimulator:
    """The global model of a round, and how its clients answer.

    Weights and updates are flat, as in `federated.horizontal.local_sgd`. For another round,
    `replace` `weights`.
    """

    model: TorchModel
    weights: Tensor
    sharing: ClientConfig

    @classmethod
    def of(cls, subject: AuditedNetwork, records: Records, sharing: ClientConfig) -> Self:
        """Set up a round on the network. `records` must be read with `subject.expected`."""
        model = subject.model(records)
        weights = flatten(model.network)
        if not weights.isfinite().all():
            raise InputError(f"Some weights of {subject.name} are not finite. Check its training.")
        return cls(model=model, weights=weights, sharing=sharing)

    @property
    def schema(self) -> Schema | None:
        """How columns are encoded. None for the user's own network, which takes raw input."""
        return self.model.encode.schema if isinstance(self.model.encode, Encoder) else None

    @cached_property
    def size(self) -> int:
        """The number of trainable weights. In an update, BatchNorm's statistics follow them."""
        return sum(weight.numel() for weight in trainable(self.model.network))

    @property
    def local(self) -> LocalSgd:
        return LocalSgd(
            learning_rate=self.sharing.learning_rate, batch_size=self.sharing.batch_size
        )

    def encode(self, records: Records) -> ClientBatch:
        x = to_network_input(self.model.encode(records.x), self.model.network)
        if not x.isfinite().all():
            raise InputError("Your network needs numbers, but some are missing or infinite.")
        return x, self.model.targets(records).to(x.device)

    def update(
        self,
        x: Tensor,
        y: Tensor,
        *,
        defence: ClientDefence | None = None,
        seed: int = 0,
        entropy: Entropy | None = None,
    ) -> Tensor:
        """What a client with `sharing.per_client` records sends."""
        try:
            return local_update(
                self.model,
                self.weights,
                x,
                y,
                self.local,
                defence=defence,
                seed=seed,
                entropy=entropy,
            )
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"The network cannot train on a batch of {self.sharing.batch_size:,} "
                f"({first_line(error)}). Check it and --batch-size."
            ) from error

    def updates(
        self,
        clients: Sequence[ClientBatch],
        *,
        defence: ClientDefence | None = None,
        seed: int = 0,
        entropy: Entropy | None = None,
    ) -> list[Tensor]:
        """What each client sends, with the seed `client_seed(seed, its position)`."""
        return [
            self.update(x, y, defence=defence, seed=client_seed(seed, at), entropy=entropy)
            for at, (x, y) in enumerate(clients)
        ]

    def restore(self) -> None:
        """Put this round's weights back in the network, which other simulators share."""
        assign(self.model.network, self.weights)

    def observe(self, updates: Sequence[Tensor]) -> Tensor:
        """The sum of `sharing.clients` updates, as the observer works it out.

        `updates` are the whole cohort's. An observing client's own is the last, and it has only
        the next global model to go by, with that model's rounding.
        """
        total = torch.stack(list(updates)).sum(dim=0)
        if self.sharing.observer == "server":
            return total
        after = self.weights + total / len(updates)
        rest = (after - self.weights) * len(updates) - updates[-1]
        rounding = torch.finfo(after.dtype).eps * (after.abs() * len(updates) + updates[-1].abs())
        return rest.masked_fill(rest.abs() <= rounding, 0)


def client_seed(seed: int, client: int) -> int:
    return subseed(seed, "client", client)

"""A built-in network with a defence: training it, saving it, and training more like it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.core.records import Records
from leakgauge.data.schema import Schema
from leakgauge.models.neural import networks, objectives, training
from leakgauge.models.neural.adapter import NeuralModel
from leakgauge.models.neural.blueprint import Blueprint
from leakgauge.models.neural.card import Card
from leakgauge.models.neural.cube import Cube
from leakgauge.models.neural.hardening import ADVERSARIAL, DISTILLATION, NONE, Hardening
from leakgauge.models.neural.runtime import seeded
from leakgauge.models.neural.trained import Network


def with_defence(network: Network, defence: Hardening) -> Network:
    if defence.kind == NONE:
        return network
    return replace(network, metadata=network.metadata.model_copy(update={"hardening": defence}))


@dataclass(frozen=True, kw_only=True)
class HardenedRecipe:
    name: str
    design: networks.Design
    defence: Hardening
    device: str
    libraries: tuple[str, ...] = ("torch",)

    def describe(self) -> str:
        plain = networks.describe(self.name, self.design)
        return plain if self.defence.kind == NONE else f"{plain}, with {self.defence.describe()}"

    def fit(self, records: Records, seed: int) -> NeuralModel:
        return self.network(records, seed).wrap(records)

    def network(
        self, records: Records, seed: int, tell: Callable[[float], None] = lambda _: None
    ) -> Network:
        """`tell` hears what share of the training is done."""
        assert records.classes is not None
        metadata = Card(
            network=self.name,
            design=self.design,
            encoding=Schema.common(records),
            classes=tuple(records.classes.tolist()),
        )
        if self.defence.kind != DISTILLATION:
            module = self._train(metadata, records, seed, tell)
        else:
            teacher = self._train(metadata, records, seed + 1, lambda done: tell(done / 2))
            module = self._train(
                metadata, records, seed, lambda done: tell((1 + done) / 2), teacher
            )
        return with_defence(Network(module, metadata), self.defence)

    def _train(
        self,
        metadata: Card,
        records: Records,
        seed: int,
        tell: Callable[[float], None],
        teacher: nn.Module | None = None,
    ) -> nn.Module:
        defence, module = self.defence, Blueprint(metadata).build(seed)
        assert isinstance(module, nn.Sequential)
        scaler = Cube.of(Blueprint(metadata).wrap(module, records).encode, records.x, defence.span)
        points, free = (part.to(self.device) for part in scaler.points(records.x))

        def logits(batch: Tensor, network: nn.Module = module) -> Tensor:
            output: Tensor = network(scaler.inputs(batch))
            return output / defence.temperature

        def objective(rows: Tensor, y: Tensor, done: float) -> Tensor:
            batch, movable = points[rows[:, 0]], free[rows[:, 0]]
            if defence.kind == ADVERSARIAL:
                reach = defence.radius * movable
                batch = objectives.worst(logits, batch, y, reach, int(defence.setting), done)
            elif defence.kind == "noise":
                batch = objectives.noisy(batch, defence.setting * movable)
            elif defence.kind == "augmentation":
                batch = objectives.augmented(batch)
            elif teacher is not None:
                with torch.no_grad():
                    y = logits(batch, teacher).softmax(dim=1)
            tell(done)
            return objectives.cross_entropy(logits(batch), y)

        # The loop deals out row numbers, since the objective needs more of a record than its input.
        rows, y = torch.arange(len(records))[:, None], torch.from_numpy(records.y.astype(np.int64))
        with seeded(seed):
            training.train(
                [quickened(module)], [rows], [y], [seed], self.design, self.device, objective
            )
        return module.to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload, no-any-return]


def quickened(module: nn.Sequential) -> nn.Sequential:
    """With channels last in memory, where pooling on a CPU is several times faster."""
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]

"""The recipes `mlp`, `cnn` and `lenet`."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from leakgauge.core.records import Records
from leakgauge.data.schema import Schema
from leakgauge.models.neural import networks, training
from leakgauge.models.neural.adapter import NeuralModel
from leakgauge.models.neural.encoding import Encoder
from leakgauge.models.neural.runtime import seeded

# Beyond these, a stack outgrows a CPU's caches or a worker's memory and gains nothing.
_STACK = {"cpu": 4, "accelerator": 64}
_STACK_VALUES = 10_000_000


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe:
    name: str
    design: networks.Design
    device: str
    common_only: bool = False
    """Whether the encoding leaves out what few people hold."""
    libraries: tuple[str, ...] = ("torch",)

    def describe(self) -> str:
        return networks.describe(self.name, self.design)

    def fit(self, records: Records, seed: int) -> NeuralModel:
        return self.fit_together([records], [seed])[0]

    def stacking(self, records: Records, rows: int) -> tuple[Hashable, int]:
        # A convolution already fills the processor.
        dense = self.name in networks.DENSE
        most = _STACK["cpu" if self.device == "cpu" else "accelerator"] if dense else 1
        room = _STACK_VALUES // (rows * math.prod(records.x.shape[1:]))
        return math.ceil(rows / self.design.batch_size), max(min(most, room), 1)

    def fit_together(self, sets: Sequence[Records], seeds: Sequence[int]) -> list[NeuralModel]:
        models, built, xs, ys = [], [], [], []
        for records, seed in zip(sets, seeds, strict=True):
            schema = Schema.common(records) if self.common_only else Schema.of(records.x)
            encode = Encoder(schema, dense=self.name in networks.DENSE)
            xs.append(encode(records.x))
            if records.classes is None:
                columns, centre, scale = None, float(records.y.mean()), float(records.y.std()) or 1
                ys.append(torch.tensor((records.y - centre) / scale, dtype=torch.float32))
            else:
                columns, centre, scale = np.arange(len(records.classes)), 0.0, 1.0
                ys.append(torch.tensor(records.y, dtype=torch.int64))
            with seeded(seed):
                width = 1 if columns is None else len(columns)
                network = networks.build(self.name, self.design, encode.inputs, width)
            built.append(network)
            models.append(
                NeuralModel(
                    network=network, encode=encode, columns=columns, centre=centre, scale=scale
                )
            )
        with torch.enable_grad():
            training.train(built, xs, ys, seeds, self.design, self.device)
        for model in models:
            model.network.to(self.device).eval()
        return models

"""Which records each trial hides, and which the attacker may learn from."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor

from leakgauge.attacks.reconstruction.domain import ImageDomain, TableDomain
from leakgauge.attacks.reconstruction.view import SearchBudget
from leakgauge.commands.gradients.reconstruct.command import ReconstructOptions
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.stats.arrays import Ints
from leakgauge.stats.seeds import stream, subseed

MAX_RECORDS = 1024
_MAX_VALUES = 200_000_000
_POOL_VALUES, _PUBLIC_VALUES, _PUBLIC_ROWS, _FEWEST_PUBLIC = 10_000_000, 2_000_000, 2000, 2
# By whether the records are images.
_USUAL = {
    True: SearchBudget(iterations=600, restarts=1),
    False: SearchBudget(iterations=300, restarts=3),
}


@dataclass(frozen=True, kw_only=True)
class ReconstructionTrial:
    """One round's records, by client, and all else that is needed to attack it."""

    scene: RoundSimulator
    space: ImageDomain | TableDomain
    x: Tensor
    y: Tensor
    public: Tensor
    public_labels: Tensor
    effort: SearchBudget
    known_labels: bool
    batch_statistics: bool


@dataclass(frozen=True, kw_only=True)
class TrialSchedule:
    """The records of each trial of gradient inversion, and the attack's settings.

    `x` and `y` are an encoded sample of the data, and each of `rounds` lists rows of it.
    """

    scene: RoundSimulator
    options: ReconstructOptions
    space: ImageDomain | TableDomain
    x: Tensor
    y: Tensor
    rounds: list[Ints]
    effort: SearchBudget
    known_labels: bool

    @classmethod
    def of(cls, scene: RoundSimulator, records: Records, options: ReconstructOptions) -> Self:
        sharing, rng = scene.sharing, stream(options.seed, "trials")
        each = sharing.cohort * sharing.per_client
        values = scene.model.encode(records.take(np.arange(1)).x).numel()
        _check_size(scene, len(records), each, each * options.trials * values)
        wanted = max(each * options.trials + _public_rows(values), _POOL_VALUES // values)
        sample = records.take(rng.permutation(len(records))[:wanted])
        x, y = scene.encode(sample)
        if not x.is_floating_point():
            raise InputError(
                "The network looks its inputs up in an embedding, which these attacks cannot "
                "search. Use gradients infer, or one-hot inputs."
            )
        space: ImageDomain | TableDomain
        if images := sample.x.ndim > 2:
            space = ImageDomain.of(sample.x, scene.schema)
        else:
            names = list(sample.x.columns) if isinstance(sample.x, pd.DataFrame) else None
            space = TableDomain.of(x, scene.schema, names)
        # No record is in two trials until the data runs out.
        fitting, rounds, order = len(x) // each, list[Ints](), np.arange(len(x))
        while len(rounds) < options.trials:
            rounds += list(order[: fitting * each].reshape(fitting, each))
            order = rng.permutation(len(x))
        usual = _USUAL[images]
        effort = SearchBudget(
            iterations=options.iterations or usual.iterations,
            restarts=options.restarts or usual.restarts,
        )
        return cls(
            scene=scene,
            options=options,
            space=space,
            x=x,
            y=y,
            rounds=rounds[: options.trials],
            effort=effort,
            known_labels=not images if options.known_labels is None else options.known_labels,
        )

    @property
    def images(self) -> bool:
        return isinstance(self.space, ImageDomain)

    @property
    def cut_short(self) -> bool:
        usual = _USUAL[self.images]
        return self.effort.iterations < usual.iterations or self.effort.restarts < usual.restarts

    @property
    def overdetermined(self) -> bool:
        """Whether an update holds more values than the pixels or cells behind it."""
        each = len(self.space.columns) if isinstance(self.space, TableDomain) else self.x[0].numel()
        return self.scene.size > self.scene.sharing.records * each

    @property
    def reuses_records(self) -> bool:
        return len(self.rounds) * len(self.rounds[0]) > len(self.x)

    def trial(self, index: int) -> ReconstructionTrial:
        rows = self.rounds[index]
        public = np.setdiff1d(np.arange(len(self.x)), rows)[::-1]
        public = public[: _public_rows(self.x[0].numel())].copy()
        return ReconstructionTrial(
            scene=self.scene,
            space=self.space,
            x=self.x[rows],
            y=self.y[rows],
            public=self.x[public],
            public_labels=self.y[public],
            effort=replace(self.effort, seed=subseed(self.options.seed, "trial", index)),
            known_labels=self.known_labels,
            batch_statistics=self.options.batch_statistics,
        )


def _public_rows(values: int) -> int:
    return min(max(math.ceil(_PUBLIC_VALUES / values), 16), _PUBLIC_ROWS)


def _check_size(scene: RoundSimulator, rows: int, each: int, values: int) -> None:
    sharing, remedy = scene.sharing, "Lower --batch-size, --local-steps or --cohort"
    if each > MAX_RECORDS:
        raise InputError(
            f"A round of {each:,} records is over the limit of {MAX_RECORDS:,}. {remedy}."
        )
    if rows < each + _FEWEST_PUBLIC:
        raise InputError(
            f"A round takes {each:,} records and the control {_FEWEST_PUBLIC} more, but the data "
            f"has {rows:,}. {remedy}, or give more data."
        )
    if max(values, scene.size * sharing.cohort * sharing.local_steps) > _MAX_VALUES:
        raise InputError(
            f"The trials' records, or a round's gradients, hold over {_MAX_VALUES:,} values. "
            f"{remedy}, --trials or --image-size."
        )

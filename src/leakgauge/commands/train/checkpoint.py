"""Saving and resuming a DP-SGD run: its weights, its optimiser's state and the ε spent so far."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd
from torch import Tensor, nn

from leakgauge.commands.train.plan import DpSgdPlan, count_steps
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.commands.train.starting_point import StartingPoint
from leakgauge.data.records import Records
from leakgauge.data.sources import Dataset
from leakgauge.dp.accounting import max_steps_within
from leakgauge.dp.calibration import EVENT, split_class_weight, weights_by_class
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.dpsgd.trainer import DpSgdTrainer
from leakgauge.dp.guarantee import Guarantee, is_plausible_count
from leakgauge.dp.spending import UNNAMED, SpendingAccount
from leakgauge.errors import InputError
from leakgauge.models import files
from leakgauge.models.presets import configure_network
from leakgauge.models.torch.factory import ModelFactory, load_exact_weights
from leakgauge.models.torch.metadata import ModelMetadata, pack_safetensors, unpack_safetensors
from leakgauge.models.torch.trained import CHECKPOINT_WEIGHTS
from leakgauge.report.reading import read_report
from leakgauge.runtime.files import write_files

FILE = "checkpoint.safetensors"
_MEMORY, _START = "optimiser/", "start/"


@dataclass(frozen=True)
class SplitIdentity:
    """The settings that decide which records a run trains on. A resumed run must keep them."""

    seed: int
    holdout: bool
    label: str | None
    person: str | None
    columns: tuple[str, ...]

    @classmethod
    def of(cls, data: Dataset, seed: int) -> Self:
        x = data.records.x
        columns = tuple(map(str, x.columns)) if isinstance(x, pd.DataFrame) else ()
        return cls(seed, len(data.sizes) > 1, data.label, data.person, columns)

    @property
    def notes(self) -> dict[str, str]:
        return {
            "seed": str(self.seed),
            "holdout": "given" if self.holdout else "drawn",
            **_role_notes(self.label, self.person),
            "columns": json.dumps(self.columns, ensure_ascii=False),
        }


def _role_notes(label: object, person: object) -> dict[str, str]:
    roles = {"label": label, "person": person}
    return {role: "not given" if name is None else f"'{name}'" for role, name in roles.items()}


def save(
    account: SpendingAccount,
    split: SplitIdentity,
    setup: DpSgdPlan,
    network: nn.Module,
    trainer: DpSgdTrainer,
) -> None:
    """Write the checkpoint into the account's folder, if it has one."""
    if account.folder is None:
        return
    groups = {
        CHECKPOINT_WEIGHTS: network.state_dict(),
        _MEMORY: trainer.memory(),
        _START: setup.factory.start or {},
    }
    tensors = {
        prefix + key: value for prefix, group in groups.items() for key, value in group.items()
    }
    notes = {"clip": repr(trainer.clip), "run": account.run.id, **split.notes}
    metadata = setup.metadata_after(trainer.done)
    content = pack_safetensors(tensors, metadata, **notes)
    account.charge()
    write_files(account.folder, {FILE: content}, private=True)
    account.reached(_releases(metadata))


def _releases(metadata: ModelMetadata) -> int:
    """Count the steps and the calibrations that a run has drawn noise for."""
    assert metadata.guarantee is not None
    *others, training = metadata.guarantee.ledger.entries
    pending = metadata.calibration is not None and metadata.calibration.fitted is None
    return training.steps + sum(entry.steps for entry in others if entry.name == EVENT) - pending


@dataclass(frozen=True, kw_only=True)
class TrainingCheckpoint:
    """A saved DP-SGD run, read from the folder of --out."""

    metadata: ModelMetadata
    schedule: DpSgdSchedule
    guarantee: Guarantee
    notes: Mapping[str, str]
    tensors: Mapping[str, Tensor]

    @classmethod
    def read(cls, folder: Path | None) -> Self | None:
        if folder is None or not (folder / FILE).exists():
            return None
        tensors, metadata, notes = unpack_safetensors(files.read_model_file(folder / FILE), FILE)
        if not (metadata and metadata.schedule and metadata.guarantee and "clip" in notes):
            raise InputError(f"{folder / FILE} is not from train. Choose another --out.")
        return cls(
            metadata=metadata,
            schedule=metadata.schedule,
            guarantee=metadata.guarantee,
            notes=notes if "seed" in notes else {**notes, **_reported_split(folder)},
            tensors=tensors,
        )

    @property
    def done(self) -> int:
        return self.guarantee.ledger.entries[-1].steps

    @property
    def releases(self) -> int:
        """How far the run is, as the folder's spending counts."""
        return _releases(self.metadata)

    @property
    def run(self) -> str:
        """The run's id in the folder's spending."""
        return self.notes.get("run", UNNAMED)

    def check_split(self, split: SplitIdentity) -> None:
        """Refuse to go on with other records than the run began with."""
        if "holdout" not in self.notes and self.guarantee.unit == "person" and not split.holdout:
            raise InputError(
                "This run held people out in a way that its ε did not cover, so it cannot be "
                "resumed. Train again, in another folder."
            )
        for name, now in split.notes.items():
            if (before := self.notes.get(name, now)) != now:
                what = "The list of columns" if name == "columns" else f"--{name}"
                raise InputError(
                    f"{what} differs from the run that is resumed, where it was {before}. That "
                    "can change which records are trained on, so keep it the same."
                )

    @property
    def finished(self) -> bool:
        plan = self.metadata.calibration
        return self.done >= self.schedule.entry.steps and (plan is None or plan.fitted is not None)

    def setup(
        self, origin: StartingPoint, records: Records, request: TrainRequest, privacy: PrivacyBudget
    ) -> DpSgdPlan:
        """Return the plan that continues this run, refusing any setting that has changed.

        Only more epochs and a larger budget can make the run longer.
        """
        metadata, schedule, spent = self.metadata, self.schedule, self.guarantee
        (param, class_weight), plan = split_class_weight(request.param), metadata.calibration
        design = configure_network(metadata.network, param, metadata.design)
        unit = "record" if records.person is None else "person"
        same = {
            "--model": origin.name == metadata.network,
            "--param (but for epochs)": replace(design, epochs=metadata.design.epochs)
            == metadata.design,
            "--param class_weight": weights_by_class(class_weight, metadata.classes or ())
            in (None, plan and plan.class_weight),
            "--delta": privacy.delta == spent.ledger.delta,
            "--noise": privacy.noise in (None, schedule.entry.noise),
            "--clip": privacy.clip in (None, schedule.clip)
            and privacy.adaptive <= schedule.adaptive,
            "--person": unit == spent.unit,
            "The training set's size": is_plausible_count(
                len(records.units), spent.units or 0, spent.ledger.pure
            ),
        }
        if differs := [name for name, agrees in same.items() if not agrees]:
            raise InputError(
                f"{differs[0]} differs from the run that is resumed. Keep it the same."
            )
        if (epsilon := spent.ledger.epsilon()) > privacy.epsilon:
            raise InputError(
                f"The run has already spent ε = {epsilon:.3f}, more than --epsilon "
                f"{privacy.epsilon:g}. What is spent cannot be taken back."
            )
        before = spent.ledger.model_copy(update={"entries": spent.ledger.entries[:-1]})
        start = self._group(_START) or None
        if origin.code is not None:
            load_exact_weights(origin.code, start or {}, FILE)
        setup = DpSgdPlan(
            factory=ModelFactory(
                metadata.model_copy(update={"design": design}), origin.code, start
            ),
            schedule=schedule.model_copy(update={"units": spent.units}),
            before=spent.model_copy(update={"ledger": before}),
        )
        wanted = max(count_steps(design, schedule.entry.rate), self.done)
        if plan and plan.fitted and wanted > self.done:
            # Further steps outdate the calibration, so they need the budget for another too.
            longer = setup.recalibrated()
            if max_steps_within(privacy.epsilon, longer.ledger_after, wanted) <= self.done:
                return setup.stopping_at(self.done, wanted)
            setup = longer
        return setup.within(privacy.epsilon, wanted)

    def restore(self, network: nn.Module, trainer: DpSgdTrainer) -> None:
        load_exact_weights(network, self._group(CHECKPOINT_WEIGHTS), FILE)
        trainer.restore(self._group(_MEMORY), done=self.done, clip=float(self.notes["clip"]))

    def _group(self, prefix: str) -> dict[str, Tensor]:
        items = self.tensors.items()
        return {key.removeprefix(prefix): value for key, value in items if key.startswith(prefix)}


def _reported_split(folder: Path) -> dict[str, str]:
    """Read the seed and column roles from the folder's report, for a checkpoint without them."""
    for path in sorted(folder.glob("report*.json")):
        with suppress(InputError, KeyError):
            provenance = read_report(path).provenance
            seed, settings = {"seed": str(provenance["seed"])}, provenance["settings"]
            if not isinstance(settings, dict):
                return seed
            return seed | _role_notes(settings["label"], settings["person"])
    return {}


def checkpoint_to_resume(
    folder: Path | None, *, resume: bool, overwrite: bool
) -> TrainingCheckpoint | None:
    """Return the checkpoint to resume, or None for a new run.

    Refuses to overwrite an unfinished run unasked, or to resume where there is no checkpoint.
    """
    if overwrite and not resume:
        return None
    earlier = TrainingCheckpoint.read(folder)
    if resume and earlier is None:
        raise InputError(f"--resume needs the {FILE} of an earlier run, in the folder of --out.")
    if not (resume or earlier is None or earlier.finished):
        raise InputError(
            f"--out holds a run that stopped after {earlier.done:,} steps. Go on with --resume, "
            "choose another folder, or start again with --overwrite."
        )
    return earlier if resume else None

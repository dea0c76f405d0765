"""What a deployed site and a deployed server do with their own data."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leakgauge.commands.deploy.folder import NETWORK, SETTINGS, PartyFolder
from leakgauge.commands.federate.partition import ClientDataReader, training_rows
from leakgauge.data.features import ColumnRoles
from leakgauge.data.records import Records
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import MIN_CLIENT_UNITS
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError
from leakgauge.stats.arrays import Mask

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class LocalData:
    """The one data file that a party reads, and its copy of the user's network."""

    folder: PartyFolder

    @cached_property
    def data(self) -> Dataset:
        run, own = self.folder.run, self.folder.settings
        if own.data is None:
            raise InputError(f"{SETTINGS} must name this site's file, as in: data = 'north.csv'")
        task = "regression" if run.terms.regression else "classification"
        reading = ClientDataReader(
            roles=ColumnRoles(label=run.label, person=run.person, drop=run.drop),
            task=None if run.task_assumed else task,
            options=ReadOptions(
                encoding=own.encoding, decimal=own.decimal, sheet=own.sheet, text=run.text
            ),
            image_size=run.image_size,
        )
        path = self.folder.path / own.data
        data = reading.load({"train": path}, reading.classes([path]))
        if run.task_assumed and data.records.classes is None:
            raise InputError(
                f"The labels in {path.name} look like amounts. As classes, each would be sent to "
                "the server. Run deploy again with --task regression or --task classification."
            )
        return data

    @cached_property
    def member(self) -> Mask:
        terms = self.folder.terms
        rows = training_rows(self.data.records, None, terms.seed, private=bool(terms.privacy))
        if rows.sum() < MIN_CLIENT_UNITS:
            raise InputError(f"{self.data.names[0]} has too few records to train on.")
        return rows

    def training(self) -> Records:
        return self.data.records.take(np.flatnonzero(self.member))

    def testing(self) -> Records:
        return self.data.records.take(np.flatnonzero(~self.member))

    def code(self) -> "nn.Module | None":
        run = self.folder.run
        if run.network is None:
            return None
        from leakgauge.commands.federate.config import load_user_network
        from leakgauge.commands.train.starting_point import StartingPoint

        model = f"{self.folder.path / NETWORK}:{run.network}"
        name, code, replaced = load_user_network(
            model, run.terms.seed, private=bool(run.terms.privacy)
        )
        if replaced and self.folder.settings.data:
            origin = StartingPoint(name=name, code=code, replaced=tuple(replaced))
            origin.check_stand_ins(self.data.records)
        return code

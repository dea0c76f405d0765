"""What a deployed site and a deployed server do with their own data."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leakgauge.core.arrays import Mask
from leakgauge.core.errors import InputError
from leakgauge.core.records import Records
from leakgauge.data.features import Roles
from leakgauge.data.partitions import FEWEST
from leakgauge.data.sources import Dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.workflows.federate.clients import training_rows
from leakgauge.workflows.federate.folder import NETWORK, SETTINGS, Folder
from leakgauge.workflows.federate.reading import Reading

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Holdings:
    """The one data file that a party reads, and its copy of the user's network."""

    folder: Folder

    @cached_property
    def data(self) -> Dataset:
        run, own = self.folder.run, self.folder.settings
        if own.data is None:
            raise InputError(f"{SETTINGS} must name this site's file, as in: data = 'north.csv'")
        task = "regression" if run.terms.regression else "classification"
        reading = Reading(
            roles=Roles(label=run.label, person=run.person, drop=run.drop),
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
        if rows.sum() < FEWEST:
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
        from leakgauge.workflows.federate.request import own_code
        from leakgauge.workflows.train.origin import Origin

        model = f"{self.folder.path / NETWORK}:{run.network}"
        name, code, replaced = own_code(model, run.terms.seed, private=bool(run.terms.privacy))
        if replaced and self.folder.settings.data:
            origin = Origin(name=name, code=code, replaced=tuple(replaced))
            origin.check_stand_ins(self.data.records)
        return code

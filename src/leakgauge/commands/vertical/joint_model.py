"""The trained parts together: reading them, and predicting with them."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from leakgauge.commands.vertical.parties import PartySources, RemotePartners, name_parties
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError, listing, quote
from leakgauge.federated.keyfiles import read_stored
from leakgauge.federated.transport import Conversation, InProcessTransport
from leakgauge.federated.vertical import prediction
from leakgauge.federated.vertical.part import PART_SUFFIX, LabelHead, ModelPart
from leakgauge.federated.vertical.rpc import Responder, local_parties
from leakgauge.federated.vertical.tables import PartyData, PartyTable
from leakgauge.stats.arrays import Floats, Values

PREDICTED, NOT_SHARED = "predicted", "not held by every party"
_OPTIONS = ReadOptions()


@dataclass(frozen=True, repr=False)
class JointModel:
    """A model whose parts belong to different parties. It predicts from a table for each.

    Attributes:
        parts: Those that are at hand, the one of the party with the label first.
    """

    parts: Mapping[str, ModelPart]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the label holder's part, from its file or folder, and the parts beside it."""
        files = sorted(path.glob(f"*{PART_SUFFIX}")) if path.is_dir() else [path]
        heads = [part for file in files if (part := read_stored(ModelPart, file)).head]
        if len(heads) != 1:
            raise InputError(
                f"{path} holds {len(heads)} parts of a party with the label. Give --model that "
                f"party's {PART_SUFFIX} file, as `vertical` saved it."
            )
        files = sorted((path if path.is_dir() else path.parent).glob(f"*{PART_SUFFIX}"))
        beside = (read_stored(ModelPart, file) for file in files)
        return cls({heads[0].name: heads[0]} | {p.name: p for p in beside if p.run == heads[0].run})

    @property
    def classes_(self) -> Values:
        return np.array(self._head.classes)

    def predict_proba(self, party: PartySources, *, id: str) -> Floats:
        """For each row of the label holder's table, with NaN for people whom a partner lacks."""
        return self._probabilities(party, id, _OPTIONS, None)[1]

    def predict(self, party: PartySources, *, id: str) -> Values:
        """For each row of the label holder's table, with None for people whom a partner lacks."""
        return self._likeliest(self.predict_proba(party, id=id))

    def table(
        self, party: PartySources, id: str, options: ReadOptions, remote: RemotePartners | None
    ) -> pd.DataFrame:
        """What `vertical_predict` returns."""
        asker, chances = self._probabilities(party, id, options, remote)
        columns = {
            "prediction": pd.Series(self._likeliest(chances), dtype=object),
            **{f"probability_{c}": chances[:, at] for at, c in enumerate(self._head.classes)},
            "status": np.where(np.isnan(chances[:, 0]), NOT_SHARED, PREDICTED),
        }
        return pd.DataFrame({"id" if id in columns else id: asker.written, **columns})

    def __repr__(self) -> str:
        return f"<Joint {self._own.model} of {listing(self._own.parties)}>"

    @property
    def _own(self) -> ModelPart:
        return next(iter(self.parts.values()))

    @property
    def _head(self) -> LabelHead:
        assert self._own.head is not None
        return self._own.head

    def _likeliest(self, chances: Floats) -> Values:
        classes = np.array([*self._head.classes, None], dtype=object)
        return np.asarray(classes[np.where(np.isnan(chances[:, 0]), -1, chances.argmax(axis=1))])

    def _probabilities(
        self, party: PartySources, id: str, options: ReadOptions, remote: RemotePartners | None
    ) -> tuple[PartyData, Floats]:
        own = self._own
        if remote and tuple(remote.keys.roster.members) != own.parties:
            raise InputError(
                f"This part is that of {quote(own.name)}, trained with {listing(own.parties[1:])}. "
                "Use the --keys of parties with these names."
            )
        sheets = [
            PartyTable.open(name, source, options) for name, source in name_parties(party).items()
        ]
        holdings = {
            name: prediction.read_for_part(self.parts[name], sheet, id=id)
            for name, sheet in self._matched(sheets, own.parties[: 1 if remote else None]).items()
        }
        asker = holdings.pop(own.name)
        with remote.talk() if remote else nullcontext(self._simulated(holdings)) as talk:
            return asker, prediction.predict_jointly(talk, asker, own)

    def _simulated(self, partners: Mapping[str, PartyData]) -> Conversation:
        signed = local_parties(self._own.name, list(partners))
        responders = {
            n: Responder(
                signed[n],
                prediction.PredictionPartner(signed[n], h.distinct(), self.parts[n]).handlers,
            )
            for n, h in partners.items()
        }
        return Conversation(signed[self._own.name], InProcessTransport(responders), 0)

    def _matched(self, sheets: list[PartyTable], names: tuple[str, ...]) -> dict[str, PartyTable]:
        """Each party's table: the one with its name, or else the only one with its columns."""
        if missing := [name for name in names if name not in self.parts]:
            raise InputError(
                f"The part of {listing(missing)} from this run is not beside the label holder's. "
                "Put it there, or reach that party with --remote."
            )
        if len(sheets) != len(names):
            raise InputError(f"Give one --party for each of {listing(names)}.")
        found = {sheet.name: sheet for sheet in sheets if sheet.name in names}
        rest = [name for name in names if name not in found]
        for name in sorted(rest, key=lambda name: -len(self.parts[name].encoding.columns)):
            columns = [column.name for column in self.parts[name].encoding.columns]
            free = [sheet for sheet in sheets if all(sheet is not s for s in found.values())]
            fits = [sheet for sheet in free if len(free) == 1 or all(map(sheet.has, columns))]
            if len(fits) != 1:
                raise InputError(
                    f"{len(fits)} of the tables have the columns of {quote(name)}: "
                    f"{listing(columns)}. Name its table with --party {name}=FILE."
                )
            found[name] = fits[0]
        return found

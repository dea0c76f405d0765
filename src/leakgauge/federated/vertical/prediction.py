"""Joint prediction. The party with the label asks, and only it learns the answers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from leakgauge.crypto.formats import Malformed, WireData
from leakgauge.data.plain import as_texts
from leakgauge.data.schema import CategoricalColumn
from leakgauge.errors import quote
from leakgauge.federated.identity import PartyName
from leakgauge.federated.messages import Party, Refused, SignedMessage, log
from leakgauge.federated.transport import Conversation
from leakgauge.federated.vertical.part import ModelPart
from leakgauge.federated.vertical.psi import PsiPartner, align
from leakgauge.federated.vertical.rpc import NO_BODY, Handler, pack_floats, request, unpack_floats
from leakgauge.federated.vertical.tables import PartyData, PartyTable
from leakgauge.stats.arrays import Floats, Ints


class ModelRequest(WireData):
    """The model to use, by the run that trained it."""

    run: PartyName


class PredictionPartner:
    """A partner's side: its part's scores for the people whom all parties have."""

    def __init__(self, party: Party, data: PartyData, part: ModelPart) -> None:
        self._data, self._part, self._agreed = data, part, False
        self.aligner = PsiPartner(party, data.ids)
        self.done = False

    @property
    def handlers(self) -> dict[str, Handler]:
        return self.aligner.handlers | {"model": self._model, "score": self._score}

    def _model(self, message: SignedMessage) -> tuple[WireData, bytes]:
        wanted = ModelRequest.parse(message.body).run, message.header.sender
        if wanted != (self._part.run, self._part.parties[0]):
            raise Refused("its part is from another run. Use parts that were trained together.")
        self._agreed = True
        return NO_BODY, b""

    def _score(self, message: SignedMessage) -> tuple[WireData, bytes]:
        if not self._agreed or self.aligner.shared is None:
            raise Malformed("scores are given after the model and the people are agreed")
        self.done = True
        table = self._data.x.iloc[self._data.rows_of(self.aligner.shared)]
        return NO_BODY, pack_floats(self._part.scores(table))


def read_for_part(
    part: ModelPart, party_table: PartyTable, *, id: str, drop: Sequence[str] = ()
) -> PartyData:
    """Read a party's table as its part needs it, and warn that party of unknown categories."""
    data = party_table.holding(id=id, drop=drop, expected=part.encoding.expected)
    for column in part.encoding.columns:
        if isinstance(column, CategoricalColumn):
            values = pd.Series(as_texts(data.x[column.name]))
            if (rows := np.flatnonzero(~values.isin(column.values))).size:
                log.warning(
                    "Warning: %s, column %s: %s was rare or absent in training, so the model takes "
                    "it for none of the known values (rows like this: %s). Check its spelling.",
                    data.place(int(rows[0])),
                    quote(column.name),
                    quote(values[rows[0]]),
                    f"{rows.size:,}",
                )
    return data


def predict_jointly(conversation: Conversation, data: PartyData, part: ModelPart) -> Floats:
    """The classes' probabilities for each of the asker's rows, and NaN where a partner lacks it."""
    assert part.head is not None
    partners = part.parties[1:]
    for name in partners:
        request(
            conversation, name, "model", lambda _: None, ModelRequest(run=part.run), max_reply=0
        )
    found = align(conversation, list(filter(None, dict.fromkeys(data.ids))))
    found.require_some()
    places = _places(found.shared, data.ids)
    rows, shape = np.flatnonzero(places >= 0), (len(found.shared), part.half.outputs)
    scores = {
        name: request(conversation, name, "score", lambda reply: unpack_floats(reply, *shape))[
            places[rows]
        ]
        for name in partners
    }
    scores[part.name] = part.scores(data.x.iloc[rows])
    probabilities = np.full((len(places), len(part.head.classes)), np.nan)
    probabilities[rows] = np.exp(part.joined(scores))
    return probabilities


def _places(shared: Sequence[str], ids: Sequence[str]) -> Ints:
    place = {each: at for at, each in enumerate(shared)}
    return np.array([place.get(each, -1) for each in ids], np.int64)

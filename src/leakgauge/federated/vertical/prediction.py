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

    def __init__(self, party: Party, holding: PartyData, part: ModelPart) -> None:
        self._holding, self._part, self._agreed = holding, part, False
        self.aligner = PsiPartner(party, holding.ids)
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
        table = self._holding.x.iloc[self._holding.rows_of(self.aligner.shared)]
        return NO_BODY, pack_floats(self._part.scores(table))


def read_for_part(
    part: ModelPart, sheet: PartyTable, *, id: str, drop: Sequence[str] = ()
) -> PartyData:
    """A party's table as its part needs it. Only that party is told of values with no input."""
    holding = sheet.holding(id=id, drop=drop, expected=part.encoding.expected)
    for column in part.encoding.columns:
        if isinstance(column, CategoricalColumn):
            values = pd.Series(as_texts(holding.x[column.name]))
            if (rows := np.flatnonzero(~values.isin(column.values))).size:
                log.warning(
                    "Warning: %s, column %s: %s was rare or absent in training, so the model takes "
                    "it for none of the known values (rows like this: %s). Check its spelling.",
                    holding.place(int(rows[0])),
                    quote(column.name),
                    quote(values[rows[0]]),
                    f"{rows.size:,}",
                )
    return holding


def predict_jointly(talk: Conversation, holding: PartyData, part: ModelPart) -> Floats:
    """The classes' probabilities for each of the asker's rows, and NaN where a partner lacks it."""
    assert part.head is not None
    partners = part.parties[1:]
    for name in partners:
        request(talk, name, "model", lambda _: None, ModelRequest(run=part.run), max_reply=0)
    found = align(talk, list(filter(None, dict.fromkeys(holding.ids))))
    found.require_some()
    places = _places(found.shared, holding.ids)
    rows, shape = np.flatnonzero(places >= 0), (len(found.shared), part.half.outputs)
    scores = {
        name: request(talk, name, "score", lambda reply: unpack_floats(reply, *shape))[places[rows]]
        for name in partners
    }
    scores[part.name] = part.scores(holding.x.iloc[rows])
    probabilities = np.full((len(places), len(part.head.classes)), np.nan)
    probabilities[rows] = np.exp(part.joined(scores))
    return probabilities


def _places(shared: Sequence[str], ids: Sequence[str]) -> Ints:
    place = {each: at for at, each in enumerate(shared)}
    return np.array([place.get(each, -1) for each in ids], np.int64)

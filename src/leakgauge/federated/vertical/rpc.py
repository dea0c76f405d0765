"""Signed request and reply between the leader and one partner. Any failure ends the run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from leakgauge.crypto.formats import Malformed, WireData
from leakgauge.errors import InputError, quote
from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.messages import (
    MAX_BLOB,
    Blob,
    Party,
    RefusalBody,
    Refused,
    SignedMessage,
    log,
    new_run_name,
)
from leakgauge.federated.transport import Conversation, Incident
from leakgauge.stats.arrays import Floats

T = TypeVar("T")
Handler: TypeAlias = Callable[[SignedMessage], tuple[WireData, bytes]]
"""Gives the reply's body and blob. It raises Refused, or Malformed for a request that is wrong."""


class NoBody(WireData):
    """The body of a message whose stage and blob say it all."""


NO_BODY = NoBody()


def local_parties(leader: str, others: list[str]) -> dict[str, Party]:
    """Fresh keys, a roster and a run, for parties in one process."""
    keys = {name: Identity.generate(name) for name in (leader, *others)}
    roster, run = Roster.of(keys[leader].member, [keys[n].member for n in others]), new_run_name()
    return {name: Party(identity, roster, run) for name, identity in keys.items()}


def request(
    conversation: Conversation,
    name: str,
    stage: str,
    accept: Callable[[SignedMessage], T],
    body: WireData = NO_BODY,
    blob: bytes = b"",
    *,
    max_reply: int = MAX_BLOB,
) -> T:
    """Ask one party, and return what `accept` makes of its reply. Each request is a new round."""
    conversation.number += 1
    answers = conversation.ask(stage, {name: body}, accept, blob=Blob(blob), max_reply=max_reply)
    if name in answers:
        return answers[name]
    incidents = [each for each in conversation.incidents if each.round == conversation.number]
    for incident in incidents:
        if incident.refusal and incident.party == name:
            raise InputError(f"{quote(name)} refuses: {incident.reason}")
    why = f" ({incidents[-1].reason})" if incidents else ""
    raise InputError(
        f"{quote(name)} gave no usable answer at the stage {quote(stage)}{why}. Check that it is "
        "running, with the same parties' keys, and start again."
    )


@dataclass
class Responder:
    """A partner's dispatcher: it verifies the leader's requests, and calls each stage's handler."""

    party: Party
    handlers: Mapping[str, Handler]
    incidents: list[Incident] = field(default_factory=list)
    _round: int = -1

    def __call__(self, raw: bytes) -> bytes | None:
        try:
            message = self.party.read(raw)
            header = message.header
            if header.sender != self.party.roster.server.name or header.answers:
                raise Malformed("it is not a request from the party that leads")
            if header.round <= self._round:
                raise Malformed("it repeats an earlier round")
        except Malformed as error:
            self.incidents.append(Incident(max(self._round, 0), "", "(unverified)", str(error)))
            log.warning("%s dropped a message: %s", quote(self.party.name), error)
            return None
        self._round = header.round
        try:
            if header.stage not in self.handlers:
                raise Malformed(f"the stage {quote(header.stage)} is not due")
            body, blob = self.handlers[header.stage](message)
        except (Refused, Malformed) as error:
            reason = str(error)[:500]
            self.incidents.append(Incident(header.round, header.stage, header.sender, reason, True))
            return self.party.reply(message, RefusalBody(reason=reason))
        return self.party.reply(message, body, Blob(blob))


def pack_floats(values: ArrayLike) -> bytes:
    return np.ascontiguousarray(values, "<f8").tobytes()


def unpack_floats(message: SignedMessage, *shape: int) -> Floats:
    """The message's blob, which must be finite numbers of this shape."""
    if len(message.blob.data) != 8 * np.prod(shape):
        raise Malformed("it holds the wrong number of values")
    values = np.frombuffer(message.blob.data, "<f8").reshape(shape).copy()
    if not np.isfinite(values).all():
        raise Malformed("it holds values that are not finite")
    return values

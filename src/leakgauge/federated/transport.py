"""Transports, which carry signed messages, and the asking side of a round over one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from logging import INFO, WARNING
from typing import Protocol, TypeVar

from leakgauge.crypto.formats import Malformed, WireData
from leakgauge.errors import printable, quote
from leakgauge.federated.messages import (
    Blob,
    MessageHeader,
    Party,
    RefusalBody,
    SignedMessage,
    header_of,
    log,
    signature_of,
)


class Transport(Protocol):
    """Anything that can deliver signed requests and bring back the replies."""

    def exchange(self, requests: Iterable[tuple[str, bytes]]) -> Iterable[tuple[str, bytes]]:
        """Send each request to the named party, and give the replies that come in time.

        A reply's name says where it seemed to come from, and is used only in the log.
        """


@dataclass
class InProcessTransport:
    """A transport that calls each party in turn, with one request and reply in memory at a time."""

    parties: Mapping[str, Callable[[bytes], bytes | None]]
    # Whether a request is lost. The header gives its recipient, round and stage.
    drop: Callable[[MessageHeader], bool] = lambda header: False
    # With `record`, `received` keeps every reply: all that the server saw.
    record: bool = False
    received: list[tuple[str, bytes]] = field(default_factory=list, init=False)

    def exchange(self, requests: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        for name, request in requests:
            if not self.drop(header_of(request)) and (reply := self.parties[name](request)):
                if self.record:
                    self.received.append((name, reply))
                yield name, reply


T = TypeVar("T")


@dataclass(frozen=True)
class Incident:
    """A message that was dropped, or a party's signed refusal."""

    round: int
    stage: str
    party: str
    reason: str
    refusal: bool = False


@dataclass
class Conversation:
    """The asking side of one round: it verifies replies, and counts bytes and incidents."""

    party: Party
    transport: Transport
    number: int
    sent: int = 0
    received: int = 0
    incidents: list[Incident] = field(default_factory=list)

    def ask(
        self,
        stage: str,
        bodies: Mapping[str, WireData],
        accept: Callable[[SignedMessage], T],
        *,
        blob: Blob | None = None,
        max_reply: int = 0,
    ) -> dict[str, T]:
        """Send each party its body, and return what `accept` makes of its first good reply.

        `accept` raises Malformed for a bad reply, which is then dropped.

        `blob` goes to every party, and a reply's own blob may take `max_reply` bytes.
        """
        asked: dict[str, bytes] = {}
        answers: dict[str, T] = {}

        def requests() -> Iterator[tuple[str, bytes]]:
            for name, body in bodies.items():
                raw = self.party.write(name, self.number, stage, body, blob)
                asked[name] = signature_of(raw)
                self.sent += len(raw)
                yield name, raw

        for source, raw in self.transport.exchange(requests()):
            self.received += len(raw)
            try:
                reply = self.party.read(raw, max_blob=max_reply)
                header = reply.header
                due = (self.number, stage, asked.get(header.sender))
                if (header.round, header.stage, header.answers) != due:
                    raise Malformed("it answers another request")
                if header.sender in answers:
                    raise Malformed("it repeats an answer")
                source = header.sender
                if header.refusal:
                    self.note(stage, source, RefusalBody.parse(reply.body).reason, refusal=True)
                else:
                    answers[source] = accept(reply)
            except Malformed as error:
                self.note(stage, source, str(error))
        return {name: answers[name] for name in bodies if name in answers}

    def note(self, stage: str, party: str, reason: str, *, refusal: bool = False) -> None:
        incident = Incident(self.number, stage, party, printable(reason), refusal)
        self.incidents.append(incident)
        # A refusal can be routine, as when a budget is spent, and its sender logs the others.
        level, what = (INFO, "refusal by") if refusal else (WARNING, "dropped a message from")
        log.log(
            level,
            "Round %d, %s: %s %s: %s",
            self.number,
            stage,
            what,
            quote(party),
            incident.reason,
        )

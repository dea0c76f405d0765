"""Signed messages, each bound to its roster, run, round, stage, sender and recipient.

On the wire: MAGIC, two 4-byte lengths, a JSON header, a JSON body, raw bytes, and a signature.
"""

import logging
import secrets
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import Field

from leakgauge.crypto.formats import Malformed, WireData
from leakgauge.crypto.masks import digest
from leakgauge.errors import InputError, quote
from leakgauge.federated.identity import MAX_NAME, Identity, PartyName, Roster

log = logging.getLogger("leakgauge.federated")

MAGIC = b"leakgauge\x01"
MAX_HEADER, MAX_BODY, MAX_BLOB = 1 << 13, 1 << 22, 1 << 30
MAX_ROUND = 2**63 - 1
_START, _SIGNATURE = len(MAGIC) + 8, 64


class Refused(Exception):
    """A party declines an authentic request. The reason is sent back, so it must hold no data."""


class RefusalBody(WireData):
    reason: Annotated[str, Field(max_length=500)]


class MessageHeader(WireData):
    run: PartyName
    round: Annotated[int, Field(ge=0, le=MAX_ROUND)]
    stage: PartyName
    sender: PartyName
    recipient: PartyName
    # The signature of the request that this answers, so that it can answer no other.
    answers: bytes = b""
    refusal: bool = False


class Blob:
    """Bulk bytes, which are hashed once however many messages carry them."""

    def __init__(self, data: bytes | memoryview = b"") -> None:
        self.data = memoryview(data).cast("B")

    @cached_property
    def digest(self) -> bytes:
        return digest("blob", self.data)


@dataclass(frozen=True)
class SignedMessage:
    """A message whose signature has been verified. Read `body` with `WireData.parse`."""

    header: MessageHeader
    body: bytes
    blob: Blob
    signature: bytes


def new_run_name() -> str:
    """A name for a run that no earlier run had."""
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Party:
    """One party in one run: it signs what it sends and verifies what it receives."""

    identity: Identity
    roster: Roster
    run: str

    def __post_init__(self) -> None:
        if self.roster.members.get(self.name) != self.identity.member:
            raise InputError(
                f"The keys of {quote(self.name)} are not on the roster. "
                "Use the roster that was made with them."
            )
        if not 0 < len(self.run) <= MAX_NAME:
            raise InputError(f"A run's name needs 1 to {MAX_NAME} characters.")

    @property
    def name(self) -> str:
        return self.identity.name

    def write(
        self, recipient: str, number: int, stage: str, body: WireData, blob: Blob | None = None
    ) -> bytes:
        """Return a signed request for `recipient`, in round `number`."""
        header = MessageHeader(
            run=self.run, round=number, stage=stage, sender=self.name, recipient=recipient
        )
        return self._signed(header, body, blob or Blob())

    def reply(self, request: SignedMessage, body: WireData, blob: Blob | None = None) -> bytes:
        """Return a signed reply that is bound to `request`."""
        changes = {
            "sender": self.name,
            "recipient": request.header.sender,
            "answers": request.signature,
            "refusal": isinstance(body, RefusalBody),
        }
        return self._signed(request.header.model_copy(update=changes), body, blob or Blob())

    def read(self, raw: bytes, *, max_blob: int = MAX_BLOB) -> SignedMessage:
        """Verify and parse a message. Raises Malformed unless it is for this party and run.

        Whether its round and stage are due is for the protocol to judge.
        """
        if len(raw) < _START + _SIGNATURE or not raw.startswith(MAGIC):
            raise Malformed("it is not a message of this version of leakgauge")
        body_at = _START + int.from_bytes(raw[_START - 8 : _START - 4])
        blob_at = body_at + int.from_bytes(raw[_START - 4 : _START])
        end = len(raw) - _SIGNATURE
        if (
            body_at - _START > MAX_HEADER
            or blob_at - body_at > MAX_BODY
            or end - blob_at > max_blob
        ):
            raise Malformed("it is too large")
        if blob_at > end:
            raise Malformed("it is cut short")
        header = MessageHeader.parse(raw[_START:body_at])
        blob = Blob(memoryview(raw)[blob_at:end])
        self.roster.verify(header.sender, self._statement(raw[:blob_at], blob), raw[end:])
        if header.run != self.run:
            raise Malformed("it belongs to another run")
        if header.recipient != self.name:
            raise Malformed("it is meant for another party")
        return SignedMessage(header, raw[body_at:blob_at], blob, raw[end:])

    def _signed(self, header: MessageHeader, body: WireData, blob: Blob) -> bytes:
        head, text = header.to_bytes(), body.to_bytes()
        if len(text) > MAX_BODY or len(blob.data) > MAX_BLOB:
            raise InputError(
                f"A message holds at most {MAX_BLOB:,} bytes of data and {MAX_BODY:,} of "
                "description. Use a smaller model."
            )
        front = MAGIC + len(head).to_bytes(4) + len(text).to_bytes(4) + head + text
        return b"".join((front, blob.data, self.identity.sign(self._statement(front, blob))))

    def _statement(self, front: bytes, blob: Blob) -> bytes:
        return digest("message", self.roster.fingerprint, front, blob.digest)


def signature_of(raw: bytes) -> bytes:
    return raw[-_SIGNATURE:]


def header_of(raw: bytes) -> MessageHeader:
    """The header, unverified: for a transport that looks at messages it was given to carry."""
    return MessageHeader.parse(raw[_START : _START + int.from_bytes(raw[_START - 8 : _START - 4])])

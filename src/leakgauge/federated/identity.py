"""Who takes part: each party's secret keys, and the roster of public keys that all of them hold."""

import secrets
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Literal, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field, model_validator

from leakgauge.crypto.formats import Bytes32, Malformed, StoredData
from leakgauge.crypto.masks import KeyExchange, digest
from leakgauge.errors import InputError, listing, quote

MAX_NAME = 200
PartyName = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]


class Member(StoredData):
    """A party's name and public keys."""

    name: PartyName
    verifying_key: Bytes32
    exchange_key: Bytes32
    # The public key of its Flower node, in OpenSSH's form. The roster does not hold it.
    node_key: bytes | None = Field(default=None, exclude_if=lambda key: key is None)

    @property
    def listed(self) -> Self:
        """This member without its node key, as a roster holds it."""
        return self.model_copy(update={"node_key": None})


class Identity(StoredData):
    """A party's secret keys: Ed25519 to sign, X25519 to reach its peers through the server."""

    kind: Literal["identity"] = "identity"
    name: PartyName
    signing_secret: Bytes32 = Field(repr=False)
    exchange_secret: Bytes32 = Field(repr=False)

    @classmethod
    def generate(cls, name: str) -> Self:
        if not 0 < len(name) <= MAX_NAME:
            raise InputError(f"A party's name needs 1 to {MAX_NAME} characters: {quote(name)}.")
        return cls(
            name=name,
            signing_secret=secrets.token_bytes(32),
            exchange_secret=secrets.token_bytes(32),
        )

    @cached_property
    def _signer(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.signing_secret)

    @cached_property
    def exchange(self) -> KeyExchange:
        return KeyExchange(self.exchange_secret)

    @cached_property
    def member(self) -> Member:
        """This party's name and public keys, as the roster lists them."""
        return Member(
            name=self.name,
            verifying_key=self._signer.public_key().public_bytes_raw(),
            exchange_key=self.exchange.public,
        )

    @property
    def enrolment(self) -> Member:
        """What a site hands to `deploy`: all its public keys."""
        return self.member.model_copy(update={"node_key": self.node_keys()[1]})

    def node_keys(self) -> tuple[bytes, bytes]:
        """The private and the public key with which its Flower node logs in."""
        from leakgauge.crypto import certificates

        return certificates.node_keys(self.signing_secret)

    def sign(self, statement: bytes) -> bytes:
        return self._signer.sign(statement)


class Roster(StoredData):
    """The public keys of the server and all clients.

    Every party must get it by a route that the server cannot alter.
    """

    server: Member
    clients: tuple[Member, ...]

    @classmethod
    def of(cls, server: Member, clients: Iterable[Member]) -> Self:
        server, listed = server.listed, (member.listed for member in clients)
        members = tuple(sorted(listed, key=lambda member: member.name))
        _check_distinct((server, *members))
        # One client's unusable key would stop all its neighbours in every round.
        probe = KeyExchange(secrets.token_bytes(32))
        for member in members:
            try:
                probe.agree(member.exchange_key, b"")
            except Malformed as error:
                raise InputError(f"{quote(member.name)} needs new keys: {error}.") from None
        return cls(server=server, clients=members)

    @model_validator(mode="after")
    def _checked(self) -> Self:
        _check_distinct((self.server, *self.clients))
        return self

    @cached_property
    def members(self) -> dict[str, Member]:
        return {member.name: member for member in (self.server, *self.clients)}

    @cached_property
    def fingerprint(self) -> bytes:
        """The roster's hash, for sites to compare with each other. Every signature covers it."""
        return digest("roster", self.to_bytes())

    @cached_property
    def places(self) -> dict[str, bytes]:
        """Each client's sort key on the ring that decides its neighbours in secure aggregation.

        It depends on the clients' keys alone: the server has no run, round or key to retry.
        """
        seed = digest("ring", *sorted(member.verifying_key for member in self.clients))
        return {m.name: digest("place", seed, m.verifying_key) for m in self.clients}

    def verify(self, name: str, statement: bytes, signature: bytes) -> None:
        """Raise `Malformed` unless the party `name` signed `statement`."""
        if name not in self.members:
            raise Malformed(f"{quote(name)} is not on the roster")
        key = Ed25519PublicKey.from_public_bytes(self.members[name].verifying_key)
        try:
            key.verify(signature, statement)
        except InvalidSignature:
            raise Malformed(
                f"the signature is not that of {quote(name)}, or its roster differs"
            ) from None


def _check_distinct(members: tuple[Member, ...]) -> None:
    for field in ("name", "verifying_key", "exchange_key"):
        counts = Counter(getattr(member, field) for member in members)
        if twice := {member.name for member in members if counts[getattr(member, field)] > 1}:
            raise InputError(
                f"Parties share a {field.replace('_', ' ')}: {listing(sorted(twice))}. "
                "Give each its own."
            )

"""Keys and addresses, for parties that each run on their own machine."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from leakgauge.core.errors import InputError, listing, quote, suggestion
from leakgauge.federated.conversation import Conversation
from leakgauge.federated.identity import Identity, Member, Roster
from leakgauge.federated.messages import Party, new_run
from leakgauge.federated.vertical import wire
from leakgauge.workflows.federate.keys import IDENTITY, MEMBER_SUFFIX, check_names, read_stored


@dataclass(frozen=True)
class Keys:
    """A party's own secret keys, and the roster of every .member file beside them."""

    identity: Identity
    roster: Roster

    @classmethod
    def read(cls, folder: Path, leader: str | None = None) -> Self:
        """Without `leader`, this party leads."""
        identity = read_stored(Identity, folder / IDENTITY)
        paths = sorted(folder.glob(f"*{MEMBER_SUFFIX}"))
        members = [read_stored(Member, path).listed for path in paths]
        members += [] if identity.member in members else [identity.member]
        check_names(names := [member.name for member in members])
        if len(members) < 2:
            raise InputError(f"Copy every other party's {MEMBER_SUFFIX} file into {folder}.")
        if leader is not None and leader not in (others := set(names) - {identity.name}):
            raise InputError(
                f"--leader {quote(leader)} is no other party in {folder}. "
                f"{suggestion(leader, sorted(others))}"
            )
        first = members.pop(names.index(leader or identity.name))
        return cls(identity, Roster.of(first, members))


@dataclass(frozen=True)
class Remote:
    """The leader's way to its partners."""

    keys: Keys
    addresses: dict[str, wire.Address]

    @classmethod
    def of(
        cls, remote: Mapping[str, str], folder: str | os.PathLike[str] | None, local: int
    ) -> Self | None:
        """`local` is the number of tables that were given."""
        if not remote and folder is None:
            return None
        if not remote or folder is None or local != 1:
            raise InputError(
                "--remote and --keys go together, with your own file as the one --party."
            )
        keys = Keys.read(Path(folder))
        if set(remote) != set(names := [member.name for member in keys.roster.clients]):
            raise InputError(
                f"{folder} has the keys of {listing(names)}, and --remote names {listing(remote)}. "
                f"Give each partner's {MEMBER_SUFFIX} file and address, and no other's."
            )
        return cls(keys, {name: _address(remote[name]) for name in names})

    @property
    def name(self) -> str:
        return self.keys.identity.name

    @contextmanager
    def talk(self) -> Iterator[Conversation]:
        party = Party(self.keys.identity, self.keys.roster, new_run())
        with wire.connected(party, self.addresses) as connections:
            yield Conversation(party, connections, 0)


def _address(text: str) -> wire.Address:
    host, _, port = str(text).rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(
            f"--remote takes NAME=HOST:PORT, as in railway=127.0.0.1:8470, not {quote(text)}."
        )
    return host.strip("[]"), int(port)

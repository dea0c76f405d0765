"""Finding the people whom all parties know, by private set intersection (openmined-psi).

The leader sends its ids blinded, and each partner blinds them again and sends its own blinded ids.
Plain pairwise intersection would show the leader everyone whom it shares with any one partner. So
the partners all shuffle their answers in one way that the leader does not know. It sees which
places match everywhere, and only those are traced back. It still learns how many people each group
of parties that includes it has in common. All are assumed to follow the protocol.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leakgauge.crypto.formats import Malformed, WireData
from leakgauge.crypto.masks import apply_masks, digest, seal, unseal
from leakgauge.errors import InputError, listing, require
from leakgauge.federated.messages import Party, SignedMessage
from leakgauge.federated.transport import Conversation
from leakgauge.federated.vertical.rpc import NO_BODY, Handler, request
from leakgauge.stats.arrays import Ints

MAX_IDS = 5_000_000
_POINT, _TAG = 35, 16


class ShuffleSeed(WireData):
    """The seed of the partners' shuffle, sealed by the first of them for each of the others."""

    sealed: dict[str, bytes]


class BlindedIds(ShuffleSeed):
    """A partner's reply. Its blob is its own blinded ids, then the leader's, blinded again."""

    own_bytes: int


@dataclass(frozen=True)
class Alignment:
    """What the leader learns from private set intersection.

    Attributes:
        shared: The ids that every party has, sorted, so that no file's order shows.
        sizes: How many ids each party has.
    """

    shared: list[str]
    sizes: dict[str, int]

    def require_some(self) -> None:
        if not self.shared:
            raise InputError(
                f"No id is held by all of {listing(self.sizes)}. Check that --id names the same "
                "kind of id in each file, with the same prefix, punctuation and leading zeros."
            )


def align(conversation: Conversation, ids: Sequence[str]) -> Alignment:
    """Find the shared ids, as the leader. `ids` are cleaned and distinct."""
    psi, names = _import_psi(), [member.name for member in conversation.party.roster.clients]
    mixed = [ids[at] for at in _permutation(secrets.token_bytes(32), len(ids))]
    client = psi.client.CreateWithNewKey(True)
    blinded = client.CreateRequest(mixed).SerializeToString()

    def matches(reply: SignedMessage) -> tuple[BlindedIds, int, set[int]]:
        body = BlindedIds.parse(reply.body)
        theirs = _parse_protobuf(psi.ServerSetup(), reply.blob.data[: body.own_bytes])
        mine = _parse_protobuf(psi.Response(), reply.blob.data[body.own_bytes :])
        if len(mine.encrypted_elements) != len(ids) or not theirs.HasField("raw"):
            raise Malformed("it does not answer each id exactly")
        places = _call_psi(client.GetIntersection, theirs, mine)
        return body, len(theirs.raw.encrypted_elements), set(places)

    sizes, everywhere, seeds = (
        {conversation.party.name: len(ids)},
        set(range(len(ids))),
        ShuffleSeed(sealed={}),
    )
    for name in names:
        ask = partial(request, conversation, name, max_reply=_POINT * (MAX_IDS + len(ids)) + 64)
        body, sizes[name], places = ask("match", matches, seeds, blinded)
        seeds = ShuffleSeed(sealed=body.sealed) if name == names[0] else seeds
        everywhere &= places

    def traced(reply: SignedMessage) -> Ints:
        found = _parse_places(reply, len(ids))
        if len(found) != len(everywhere):
            raise Malformed("it traces another number of places")
        return found

    asked = np.array(sorted(everywhere), "<u4").tobytes()
    shared = sorted(
        mixed[at] for at in request(conversation, names[0], "trace", traced, blob=asked)
    )
    tags = b"".join(_tag(conversation.party, each) for each in shared)
    for name in names:
        request(conversation, name, "shared", lambda _: None, blob=tags)
    return Alignment(shared, sizes)


class PsiPartner:
    """A partner's side of the intersection. It answers once, so the leader cannot try more lists.

    Attributes:
        shared: As the leader has them, once that is known.
        asked: How many ids the leader has.
    """

    def __init__(self, party: Party, ids: Sequence[str]) -> None:
        self._party, self._ids = party, list(ids)
        self._order: Ints | None = None
        self._traced = False
        self.shared: list[str] | None = None
        self.asked = 0

    @property
    def handlers(self) -> dict[str, Handler]:
        return {"match": self._match, "trace": self._trace, "shared": self._shared}

    def _match(self, message: SignedMessage) -> tuple[WireData, bytes]:
        """Answer with this partner's blinded ids, and the leader's blinded again and shuffled."""
        psi = _import_psi()
        if self._order is not None or len(message.blob.data) > _POINT * MAX_IDS + 64:
            raise Malformed(f"ids are matched once, and at most {MAX_IDS:,} of them")
        asked = _parse_protobuf(psi.Request(), message.blob.data)
        self.asked = len(asked.encrypted_elements)
        seed, sealed = self._seed(ShuffleSeed.parse(message.body))
        self._order = _permutation(seed, self.asked)
        server = psi.server.CreateWithNewKey(True)
        again = list(_call_psi(server.ProcessRequest, asked).encrypted_elements)
        answer = psi.Response(encrypted_elements=[again[at] for at in self._order])
        # Whole points, and no filter: a false positive would join two different people.
        setup = server.CreateSetupMessage(0.0, self.asked, self._ids, psi.DataStructure.RAW)
        own = setup.SerializeToString()
        return BlindedIds(sealed=sealed, own_bytes=len(own)), own + answer.SerializeToString()

    def _trace(self, message: SignedMessage) -> tuple[WireData, bytes]:
        """Undo the shuffle for the positions that matched at every partner."""
        if self._order is None or self._traced or self._party.name != self._first:
            raise Malformed("places are traced once, by the first partner, after matching")
        self._traced = True
        # Sorted, so that no place can be tied to its id.
        return NO_BODY, np.sort(self._order[_parse_places(message, self.asked)]).astype(
            "<u4"
        ).tobytes()

    def _shared(self, message: SignedMessage) -> tuple[WireData, bytes]:
        """Learn the intersection from the hashes of its ids, which the leader sends."""
        if self._order is None or self.shared is not None:
            raise Malformed("the shared ids are named once, after matching")
        self.shared, raw = [], bytes(message.blob.data)
        tags = {raw[at : at + _TAG] for at in range(0, len(raw), _TAG)}
        shared = sorted(each for each in self._ids if _tag(self._party, each) in tags)
        if len(shared) * _TAG != len(raw):
            raise Malformed("it names ids that are not shared")
        self.shared = shared
        return NO_BODY, b""

    @property
    def _first(self) -> str:
        """The name of the partner that draws the shuffle's seed and traces the matches back."""
        return self._party.roster.clients[0].name

    def _seed(self, given: ShuffleSeed) -> tuple[bytes, dict[str, bytes]]:
        """Return the shuffle's seed and, from the first partner, a sealed copy for each other."""
        party = self._party
        context = digest("shuffle", party.roster.fingerprint, party.run.encode())

        def key(name: str) -> bytes:
            return party.identity.exchange.agree(party.roster.members[name].exchange_key, context)

        if party.name != self._first:
            return unseal(key(self._first), given.sealed.get(party.name, b""), context), {}
        seed = secrets.token_bytes(32)
        return seed, {m.name: seal(key(m.name), seed, context) for m in party.roster.clients[1:]}


def _permutation(seed: bytes, count: int) -> Ints:
    keys = np.zeros(count, "<u8")
    apply_masks(keys, [(seed, True)])
    return np.argsort(keys, kind="stable")


def _tag(party: Party, cleaned: str) -> bytes:
    return digest("id", party.run.encode(), cleaned.encode())[:_TAG]


def _parse_places(message: SignedMessage, count: int) -> Ints:
    raw = message.blob.data
    places = np.frombuffer(raw[: len(raw) // 4 * 4], "<u4").astype(np.int64)
    if len(raw) % 4 or (places >= count).any() or (np.diff(places) <= 0).any():
        raise Malformed("its places are not those of distinct ids")
    return places


def _import_psi() -> Any:
    require("vertical", "private_set_intersection")
    from private_set_intersection import python as psi

    return psi


def _parse_protobuf(empty: Any, raw: memoryview) -> Any:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        empty.ParseFromString(bytes(raw))
    except DecodeError:
        raise Malformed("its blinded ids cannot be read") from None
    return empty


def _call_psi(step: Any, *arguments: Any) -> Any:
    try:
        return step(*arguments)
    except RuntimeError:
        raise Malformed("its blinded ids are not points of the curve") from None

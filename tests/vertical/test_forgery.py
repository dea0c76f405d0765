"""An intruder on the line while two parties look for their common people."""

from dataclasses import dataclass

from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.messages import Party
from leakgauge.federated.transport import Conversation
from leakgauge.federated.vertical.psi import PsiPartner, ShuffleSeed, align
from leakgauge.federated.vertical.rpc import Responder, local_parties


@dataclass
class Intruder:
    """A transport that sends a forgery each way ahead of the first real messages."""

    airline: Responder
    forged: int = 0

    def exchange(self, requests):
        for name, request in requests:
            first = not self.forged
            if first:
                self.forged += 1
                if answer := self.airline(self._resigned(request)):
                    yield name, answer
            reply = self.airline(request)
            if first:
                self.forged += 1
                # One bit of the blinded ids, which lie just before the signature.
                yield name, reply[:-70] + bytes([reply[-70] ^ 1]) + reply[-69:]
            yield name, reply

    def _resigned(self, request):
        """The same request in the app's name, signed with a key of the intruder's own."""
        real, keys = self.airline.party.read(request), Identity.generate("app")
        roster = Roster.of(keys.member, self.airline.party.roster.clients)
        header, body = real.header, ShuffleSeed.parse(real.body)
        posing = Party(keys, roster, header.run)
        return posing.write(header.recipient, header.round, header.stage, body, real.blob)


def test_forgeries_are_dropped_and_the_parties_still_find_their_common_people():
    parties = local_parties("app", ["airline"])
    aligner = PsiPartner(parties["airline"], [*map(str, range(300))])
    airline = Responder(parties["airline"], aligner.handlers)
    line = Intruder(airline)
    talk = Conversation(parties["app"], line, 0)
    assert len(align(talk, [*map(str, range(100, 500))]).shared) == 200
    assert (line.forged, len(airline.incidents), len(talk.incidents)) == (2, 1, 1)
    assert all("signature is not" in each.reason for each in (*airline.incidents, *talk.incidents))

"""An intruder on the line while the app and the airline look for their common travellers.

The commands carry their messages themselves, so this step alone uses the layer beneath them.
"""

from dataclasses import dataclass

from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.messages import Party
from leakgauge.federated.transport import Conversation
from leakgauge.federated.vertical.psi import PsiPartner, ShuffleSeed, align
from leakgauge.federated.vertical.rpc import Responder, local_parties
from leakgauge.report.schema import Finding, Legend, Row
from leakgauge.stats.estimate import Estimate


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


def forged_messages(app_ids, airline_ids):
    """A finding on what became of the forgeries."""
    parties = local_parties("app", ["airline"])
    aligner = PsiPartner(parties["airline"], [*map(str, airline_ids)])
    airline = Responder(parties["airline"], aligner.handlers)
    line = Intruder(airline)
    talk = Conversation(parties["app"], line, 0)
    common = align(talk, [*map(str, app_ids)]).shared

    forgeries = {
        "a request in the app's name, signed with another key": airline.incidents,
        "the airline's answer, with one bit changed": talk.incidents,
    }
    rows = [
        Row(
            name=what,
            metrics={"dropped": Estimate.exact(len(incidents))},
            note="; ".join(f"Dropped: {incident.reason}." for incident in incidents),
        )
        for what, incidents in forgeries.items()
    ]
    dropped = sum(map(len, forgeries.values()))
    return Finding(
        status="measured" if dropped == line.forged else "fail",
        title="Signed messages",
        summary=f"An intruder sent {line.forged} forged messages, and {dropped} were dropped. The "
        f"app and the airline went on to find their {len(common):,} common travellers.",
        meaning="Every message of every stage is signed with Ed25519, and checked in this way.",
        metrics={"forged": Estimate.exact(line.forged), "dropped": Estimate.exact(dropped)},
        rows=rows,
        rows_title="Forgeries",
        legend={
            "forged": Legend(label="Forged messages sent", unit="count"),
            "dropped": Legend(label="Dropped", unit="count"),
        },
    )

"""A federation in one process, for tests."""

import json
from functools import cache

import numpy as np

from leakgauge.crypto.formats import WireData
from leakgauge.crypto.keys import generate_key
from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.messages import Blob, Party, RefusalBody, new_run_name
from leakgauge.federated.secagg import protocol
from leakgauge.federated.secagg.client import ClientRequirements, SecAggClient
from leakgauge.federated.secagg.encoding import SCHEMES, ClientUpdate, FixedPoint
from leakgauge.federated.secagg.protocol import AggregationPlan, BlobManifest
from leakgauge.federated.secagg.server import SecAggServer
from leakgauge.federated.transport import InProcessTransport

STAGES = ("share", "input", "confirm", "unmask")
PROTECTIONS = ["none", "masked", "encrypted", "dghv"]


@cache
def identity(name):
    return Identity.generate(name)


@cache
def shared_key(protect):
    return generate_key(SCHEMES[protect]) if protect in SCHEMES else None


class Federation:
    """Clients send `updates[name]`, and `calls` lists each call of a callback."""

    def __init__(self, count, protect="masked", *, size=8, **rules):
        self.names = tuple(f"c{i}" for i in range(count))
        self.protect, self.size, self.run = protect, size, new_run_name()
        self.roster = Roster.of(identity("server").member, [identity(n).member for n in self.names])
        self.key, self.calls = shared_key(protect), []
        self.rng = np.random.default_rng(count)
        self.train()
        self.clients = {
            name: SecAggClient(
                party=self.party(name),
                rules=ClientRequirements(protect=protect, **rules),
                contribute=lambda task, plan, name=name: self._contribute(name, task),
                key=self.key,
            )
            for name in self.names
        }
        self.handlers = {name: client.handle for name, client in self.clients.items()}
        self.transport = InProcessTransport(self.handlers, record=True)
        self.server = SecAggServer(
            party=self.party("server"), transport=self.transport, key=self.key and self.key.public
        )

    def train(self):
        self.updates = {
            name: ClientUpdate(self.rng.uniform(-1, 1, self.size), int(self.rng.integers(1, 100)))
            for name in self.names
        }

    def _contribute(self, name, task):
        self.calls.append((name, task))
        return self.updates[name]

    def party(self, name):
        return Party(identity(name), self.roster, self.run)

    def plan(self, **changes):
        encoding = FixedPoint.fit(self.protect, clients=len(self.names), clip=4, max_weight=100)
        terms = {"protect": self.protect, "cohort": self.names, "size": self.size}
        return AggregationPlan(**{**terms, "encoding": encoding, **changes})

    def opened(self, outcome):
        return outcome.sum or outcome.encrypted.decrypt(self.key)

    def mean(self, names):
        values = [self.updates[name].values for name in names]
        return np.average(values, axis=0, weights=[self.updates[name].weight for name in names])

    def assert_right(self, outcome, survivors):
        assert set(outcome.survivors) == set(survivors)
        np.testing.assert_allclose(self.opened(outcome).mean, self.mean(survivors), atol=1e-5)

    def alter(self, name, stage, change):
        """Make one client send, properly signed, `change(body, blob)` at a stage."""

        def handle(raw):
            reply = self.clients[name].handle(raw)
            request = self.party(name).read(raw)
            if request.header.stage != stage:
                return reply
            message = self.party("server").read(reply)
            body, blob = change(json.loads(message.body), bytes(message.blob.data))
            return self.party(name).reply(request, Anything(**body), Blob(blob))

        self.handlers[name] = handle


class Anything(WireData, extra="allow"):
    pass


class LyingServer:
    """Drives a masked round by hand. Each step gives a reply's body, or the refusal's reason."""

    def __init__(self, federation, number=1):
        self.fed, self.number, self.party = federation, number, federation.party("server")
        self.dealt, self.models = {}, {}

    def send(self, name, stage, body, kind, blob=None):
        raw = self.party.write(name, self.number, stage, body, blob)
        reply = self.party.read(self.fed.handlers[name](raw))
        return (
            RefusalBody.parse(reply.body).reason if reply.header.refusal else kind.parse(reply.body)
        )

    def share(self, names, model=b"model", **changes):
        contents, blob = BlobManifest.pack(model, None)
        opening = protocol.RoundOpening(plan=self.fed.plan(**changes), contents=contents)
        for name in names:
            self.dealt[name] = self.send(name, "share", opening, protocol.DealtShares)
            self.models[name] = blob
        return self.dealt[names[0]]

    def input(self, name, peers=None, blob=None):
        parcels = {
            peer: (dealt.mask_key, dealt.parcels[name])
            for peer, dealt in self.dealt.items()
            if peer != name and name in dealt.parcels and (peers is None or peer in peers)
        }
        body = protocol.ForwardedShares(parcels=parcels)
        return self.send(name, "input", body, protocol.MaskedInput, blob or self.models[name])

    def start(self, **changes):
        self.share(self.fed.names, **changes)
        for name in self.fed.names:
            assert self.input(name) == protocol.MaskedInput(skipped=())
        return self

    def confirm(self, name, survivors):
        return self.send(
            name,
            "confirm",
            protocol.SurvivorList(names=tuple(survivors)),
            protocol.SurvivorSignature,
        )

    def signatures(self, names, survivors):
        return {name: self.confirm(name, survivors).signature for name in names}

    def unmask(self, name, signatures):
        return self.send(
            name, "unmask", protocol.SurvivorQuorum(signatures=signatures), protocol.RevealedShares
        )

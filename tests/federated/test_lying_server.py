"""What a client enforces for itself."""

import stat
from dataclasses import replace

import numpy as np
import pytest
from federated.parties import PROTECTIONS, Federation, LyingServer

from leakgauge.crypto import shamir
from leakgauge.crypto.masks import apply_masks
from leakgauge.errors import InputError
from leakgauge.federated.messages import Blob, header_of
from leakgauge.federated.secagg import protocol
from leakgauge.federated.secagg.client import ClientState
from leakgauge.federated.secagg.encoding import ExactEncoding, FixedPoint, frame
from leakgauge.federated.secagg.graph import NeighbourGraph
from leakgauge.federated.secagg.protocol import BlobManifest, RoundAborted
from leakgauge.federated.store import FileStore, MemoryStore


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"cohort": ("c0", "c1", "c2", "c3")}, "the cohort, 4, is below"),
        ({"min_survivors": 3}, "the fewest survivors, 3, is below"),
        ({"threshold": 0.55}, "the threshold, 0.55, is below"),
        ({"threshold": 0.3}, "from 0.5 to 1"),
        ({"cohort": ("c0", "c1", "c1", "c1", "c1")}, "twice"),
        ({"cohort": ("c0", "c1", "c2", "c3", "invented")}, "no client named"),
        ({"cohort": ("c0", "c1", "c2", "c3", "server")}, "no client named"),
        ({"cohort": ("c1", "c2", "c3", "c4", "c5")}, "not in the cohort"),
        ({"protect": "none"}, "under masked, not none"),
        ({"encoding": FixedPoint(clip=1e300, max_weight=1, scale=1e300)}, "could overflow"),
        ({"size": 2**40}, "a message holds"),
    ],
)
def test_a_client_refuses_terms_below_its_own(changes, reason):
    fed = Federation(6, min_cohort=5, min_survivors=4, min_threshold=0.6)
    terms = {"min_survivors": 4, "threshold": 0.6}
    assert reason in LyingServer(fed).share(["c0"], **terms | changes)
    assert isinstance(LyingServer(fed).share(["c0"], **terms), protocol.DealtShares)


def test_a_client_cannot_be_talked_out_of_its_protection():
    fed, (contents, blob) = Federation(3), BlobManifest.pack(b"", None)
    for protect in ("none", "masked"):
        opening = protocol.RoundOpening(plan=fed.plan(protect=protect), contents=contents)
        assert isinstance(
            LyingServer(fed).send("c0", "input", opening, protocol.PlainInput, blob), str
        )
    assert not fed.calls
    fed = Federation(3, "encrypted")
    assert "not masked" in LyingServer(fed).share(["c0"], protect="masked")
    assert fed.server.sum(2, fed.plan(protect="masked", encoding=ExactEncoding())).sum.clients == 3


def test_a_client_that_is_cut_off_from_its_peers_does_not_train():
    fed = Federation(7)
    server = LyingServer(fed)
    server.share(fed.names)
    assert "too few of its neighbours" in server.input("c0", peers=["c1", "c2"])
    assert not fed.calls


@pytest.mark.parametrize("other", [{"model": b"trap"}, {"cohort": ("c0", "c1", "c2")}])
def test_a_client_that_is_told_another_model_or_cohort_sends_nothing(other):
    fed = Federation(4)
    server = LyingServer(fed)
    server.share(fed.names[1:])
    server.share(["c0"], **other)
    assert "too few of its neighbours" in server.input("c0", peers=["c1", "c2"])
    assert "not the one that the round announced" in server.input("c1", blob=Blob(b"trap"))
    assert not fed.calls


def test_the_server_cannot_swap_in_its_own_mask_key():
    fed = Federation(5)
    server = LyingServer(fed)
    server.share(fed.names)
    server.dealt["c1"] = server.dealt["c1"].model_copy(update={"mask_key": bytes(range(32))})
    assert server.input("c0").skipped == ("c1",)
    assert "did not mask with" in server.confirm("c0", fed.names)


def test_a_client_will_not_sign_too_few_or_invented_survivors():
    fed = Federation(7)
    server = LyingServer(fed).start(min_survivors=6)
    assert "too few survivors" in server.confirm("c0", fed.names[:5])
    for names in (fed.names[1:], (*fed.names[:5], "c0"), (*fed.names[:5], "invented")):
        assert "not a part of the cohort" in server.confirm("c0", names)
    assert isinstance(server.confirm("c0", fed.names[:6]), protocol.SurvivorSignature)


def test_telling_two_halves_different_survivors_gets_no_share():
    fed = Federation(6)
    server = LyingServer(fed).start()
    alive = server.signatures(fed.names[:3], fed.names)
    dead = server.signatures(fed.names[3:], fed.names[1:])
    for name in fed.names:
        assert "out of order" in server.confirm(name, fed.names[1:])
        for signatures in (alive, dead, alive | dead, alive | {"server": alive["c0"]}):
            assert isinstance(server.unmask(name, signatures), str)


def test_signatures_from_an_earlier_round_are_no_agreement():
    fed = Federation(3)
    old = LyingServer(fed, 1).start().signatures(fed.names, fed.names)
    fed.train()
    server = LyingServer(fed, 2).start()
    server.confirm("c0", fed.names)
    assert "did not sign the same" in server.unmask("c0", old)


def test_all_that_is_revealed_leaves_each_input_masked():
    """c0's input arrives, and the server claims that it did not."""
    fed = Federation(5, size=4000)
    vectors = {}
    for name in fed.names:
        fed.alter(name, "input", lambda body, blob, n=name: (body, vectors.setdefault(n, blob)))
    server, survivors = LyingServer(fed).start(), fed.names[1:]
    signatures = server.signatures(survivors, survivors)
    # From here on, the other kind of share no longer exists.
    held = ClientState.from_bytes(fed.clients["c1"].store.load()).secrets.held
    assert all(pair.count(b"") == 1 for pair in held.values())
    revealed = {name: server.unmask(name, signatures).shares for name in survivors}
    assert "out of order" in server.unmask("c1", signatures)
    assert ClientState.from_bytes(fed.clients["c1"].store.load()).secrets is None

    plan, ring = fed.plan(), NeighbourGraph(fed.roster, fed.names, 0.55).ring
    for owner in fed.names:
        secret = shamir.combine({ring.index(name): revealed[name][owner] for name in survivors})
        is_seed = protocol.commitment(secret) == server.dealt[owner].seed_hash
        assert is_seed == (owner in survivors)
        vector = np.frombuffer(vectors[owner], f"<u{plan.word}").copy()
        apply_masks(vector, [(secret, False)])
        plain = frame(plan.encoding, fed.updates[owner], masked=True)
        assert abs(np.corrcoef(vector.view(f"<i{plan.word}"), plain)[0, 1]) < 0.1
        assert abs(np.unpackbits(vector.view(np.uint8)).mean() - 0.5) < 0.01


def test_on_a_ring_the_server_cannot_pick_neighbours_or_cut_out_an_arc():
    fed = Federation(33)
    graph, server = NeighbourGraph(fed.roster, fed.names, 0.55), LyingServer(fed)
    server.share(fed.names)
    first = graph.ring[0]
    stranger = next(name for name in fed.names if name not in graph.holders(first))
    parcel = server.dealt[stranger].mask_key, server.dealt[stranger].parcels[stranger]
    body = protocol.ForwardedShares(parcels={stranger: parcel})
    assert "not its neighbour" in server.send(first, "input", body, protocol.MaskedInput)
    for name in fed.names:
        server.input(name)
    arc = graph.ring[: graph.quorum + 1]
    assert "too few survivors" in server.confirm(arc[10], arc)
    assert "too few survivors signed" in server.unmask(arc[10], server.signatures(arc, fed.names))


def on_disk(fed, folder):
    """Make a new client for each message, as a new process would."""
    for name, client in fed.clients.items():
        fed.handlers[name] = lambda raw, client=client, path=folder / name: replace(
            client, store=FileStore(path)
        ).handle(raw)


def test_an_update_is_not_resent_to_another_cohort_after_an_abort_and_a_restart(tmp_path):
    fed = Federation(4)
    on_disk(fed, tmp_path)
    fed.transport.drop = lambda header: header.stage == "confirm"
    with pytest.raises(RoundAborted):
        fed.server.sum(1, fed.plan())
    fed.transport.drop = lambda header: False
    with pytest.raises(RoundAborted, match="out of order"):
        fed.server.sum(1, fed.plan(cohort=fed.names[:3]))
    with pytest.raises(RoundAborted, match="already sent this update to another cohort"):
        fed.server.sum(2, fed.plan(cohort=fed.names[:3]), payload=b"looks new")
    fed.assert_right(fed.server.sum(3, fed.plan()), fed.names)
    assert stat.S_IMODE((tmp_path / "c0").stat().st_mode) == 0o600


def test_an_update_is_not_unmasked_again_with_one_client_fewer():
    fed = Federation(5)
    fed.server.sum(1, fed.plan())
    fed.transport.drop = lambda header: header.recipient == "c0"
    with pytest.raises(RoundAborted, match="another set of survivors"):
        fed.server.sum(2, fed.plan())


@pytest.mark.parametrize("protect", PROTECTIONS)
def test_no_request_is_served_twice(protect):
    fed, requests = Federation(3, protect), []

    def twice(raw):
        reply = fed.clients["c0"].handle(raw)
        requests.append(raw)
        assert all(header_of(fed.clients["c0"].handle(old)).refusal for old in requests)
        return reply

    fed.handlers["c0"] = twice
    for number in (1, 2):
        fed.train()
        fed.assert_right(fed.server.sum(number, fed.plan()), fed.names)
    assert [task.number for name, task in fed.calls if name == "c0"] == [1, 2]


def test_a_crash_in_the_callback_does_not_earn_a_second_call():
    fed = Federation(3)
    server = LyingServer(fed)
    server.share(fed.names)
    del fed.updates["c0"]
    with pytest.raises(KeyError):
        server.input("c0")
    assert "out of order" in server.input("c0")
    assert len(fed.calls) == 1


@pytest.mark.parametrize("disk", [False, True])
def test_of_two_requests_at_once_only_one_is_answered(tmp_path, disk):
    fed, store = Federation(4), FileStore(tmp_path / "c0") if disk else MemoryStore()
    fed.handlers["c0"] = replace(fed.clients["c0"], store=store).handle
    server = LyingServer(fed).start()
    before = store.load()
    assert isinstance(server.confirm("c0", fed.names), protocol.SurvivorSignature)

    class LoadedEarlier:
        load, swap = staticmethod(lambda: before), store.swap

    fed.handlers["c0"] = replace(fed.clients["c0"], store=LoadedEarlier).handle
    assert "two requests at once" in server.confirm("c0", fed.names[:3])


def test_foreign_or_damaged_state_stops_the_client(tmp_path):
    fed, other = Federation(3), Federation(3)
    fed.server.sum(1, fed.plan())
    (tmp_path / "state").write_bytes(b"not a database, and long enough to tell" * 9)
    for store, cause in (
        (fed.clients["c0"].store, "another run"),
        (MemoryStore(b"{"), "damaged"),
        (FileStore(tmp_path / "state"), "Cannot keep"),
    ):
        other.handlers["c0"] = replace(other.clients["c0"], store=store).handle
        with pytest.raises(InputError, match=cause):
            other.server.sum(1, other.plan())

"""Bad messages from the network, and well-signed nonsense from one client."""

import base64
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from federated.parties import PROTECTIONS, STAGES, Anything, Federation, identity
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.crypto import shamir
from leakgauge.crypto.formats import Malformed
from leakgauge.crypto.keys import generate_key
from leakgauge.errors import InputError
from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.messages import Blob, Party, header_of
from leakgauge.federated.secagg.protocol import RoundAborted

FED = Federation(3)
RAW = FED.party("c0").write("server", 1, "input", Anything(a=1), Blob(b"values"))


def noise(length):
    return base64.urlsafe_b64encode(os.urandom(length)).decode()


def blamed(outcome):
    return {incident.party for incident in outcome.traffic.incidents}


def test_no_byte_of_a_message_can_be_changed_or_cut():
    server = FED.party("server")
    assert bytes(server.read(RAW).blob.data) == b"values"
    for at in range(len(RAW)):
        for raw in (RAW[:at], RAW[:at] + bytes([RAW[at] ^ 1]) + RAW[at + 1 :]):
            with pytest.raises(Malformed):
                server.read(raw)


@given(st.integers(0, len(RAW)), st.binary(min_size=1, max_size=300))
def test_a_client_drops_rubbish_and_keeps_its_state(at, rubbish):
    assert FED.clients["c0"].handle(RAW[:at] + rubbish) is None
    assert FED.clients["c0"].store.load() == b""


def test_a_message_is_bound_to_its_sender_run_roster_and_recipient(caplog):
    server, impostor = FED.party("server"), Identity.generate("c0")
    forged = Party(impostor, Roster.of(server.identity.member, [impostor.member]), FED.run)
    object.__setattr__(forged, "roster", FED.roster)
    wider = Roster.of(FED.roster.server, [*FED.roster.clients, identity("c9").member])
    for sender, recipient, reason in (
        (forged, "server", "signature is not that of 'c0'"),
        (Party(identity("c0"), wider, FED.run), "server", "roster differs"),
        (Party(identity("c9"), wider, FED.run), "server", "not on the roster"),
        (replace(FED.party("c0"), run="earlier"), "server", "another run"),
        (FED.party("c0"), "c1", "another party"),
    ):
        with pytest.raises(Malformed, match=reason):
            server.read(sender.write(recipient, 1, "input", Anything()))
    with pytest.raises(Malformed, match="too large"):
        server.read(RAW, max_blob=5)
    assert FED.clients["c0"].handle(FED.party("c1").write("c0", 1, "share", Anything())) is None
    assert "not a request from the server" in caplog.text


def test_rosters_and_identities_are_stored_and_checked():
    me = Identity.from_bytes(identity("c0").to_bytes())
    roster = Roster.from_bytes(FED.roster.to_bytes())
    assert (
        Party(me, roster, FED.run).write("server", 1, "input", Anything(a=1), Blob(b"values"))
        == RAW
    )
    assert "secret" not in repr(me)
    for twin in (Identity.generate("c0").member, me.member.model_copy(update={"name": "twin"})):
        with pytest.raises(InputError, match="Parties share a"):
            Roster.of(roster.server, [me.member, twin])
    with pytest.raises(InputError, match="needs new keys"):
        Roster.of(roster.server, [me.member.model_copy(update={"exchange_key": bytes(32)})])
    with pytest.raises(InputError, match="not on the roster"):
        Party(Identity.generate("c0"), roster, FED.run)


@pytest.mark.parametrize("protect", PROTECTIONS)
def test_replayed_and_altered_replies_are_logged_and_the_round_goes_on(protect, caplog):
    fed = Federation(3, protect)
    fed.server.sum(1, fed.plan())
    fed.train()

    class Noisy:
        def exchange(self, requests):
            yield from list(fed.transport.received)
            for name, raw in fed.transport.exchange(requests):
                yield from ((name, raw[:-1] + bytes([raw[-1] ^ 1])), (name, raw), (name, raw))

    fed.assert_right(replace(fed.server, transport=Noisy()).sum(2, fed.plan()), fed.names)
    for reason in ("answers another request", "signature is not", "repeats an answer"):
        assert reason in caplog.text


@pytest.mark.parametrize("stage", STAGES)
def test_a_malformed_body_counts_as_a_dropout(stage):
    fed = Federation(5)
    fed.alter("c0", stage, lambda body, blob: ({"what": "ever"}, blob))
    outcome = fed.server.sum(1, fed.plan())
    fed.assert_right(outcome, fed.names[stage in STAGES[:2] :])
    assert blamed(outcome) == {"c0"}


@pytest.mark.parametrize("protect", PROTECTIONS)
@pytest.mark.parametrize("cut", [slice(0), slice(-4)])
def test_an_input_of_the_wrong_length_is_dropped(protect, cut):
    fed = Federation(4, protect)
    fed.alter("c0", "input", lambda body, blob: (body, blob[cut]))
    fed.assert_right(fed.server.sum(1, fed.plan()), fed.names[1:])


def test_a_plain_update_that_is_not_finite_is_dropped():
    fed = Federation(3, "none")
    fed.alter("c0", "input", lambda body, blob: (body, np.full(8, np.nan).tobytes()))
    fed.assert_right(fed.server.sum(1, fed.plan()), fed.names[1:])


@pytest.mark.parametrize("victims", [["c1"], ["c1", "c2"], ["c1", "c2", "c3", "c4", "c5", "c6"]])
@pytest.mark.parametrize(("field", "length"), [("sealed", 94), ("seed_hash", 32)])
def test_a_dealer_of_bad_parcels_is_left_out(victims, field, length):
    def spoil(body, blob):
        for victim in victims:
            body["parcels"][victim][field] = noise(length)
        return body, blob

    fed = Federation(7)
    fed.alter("c0", "share", spoil)
    outcome = fed.server.sum(1, fed.plan())
    fed.assert_right(outcome, fed.names[1:])
    assert blamed(outcome) == {"c0"}


def test_a_client_that_accuses_everyone_is_the_one_left_out():
    fed = Federation(5)
    fed.alter("c0", "input", lambda body, blob: ({"skipped": list(fed.names[1:])}, blob))
    fed.assert_right(fed.server.sum(1, fed.plan()), fed.names[1:])


@pytest.mark.parametrize(
    ("stage", "body"),
    [
        ("confirm", {"signature": noise(64)}),
        ("unmask", {"shares": {f"c{i}": noise(33) for i in range(5)}}),
        ("unmask", {"shares": {"invented": noise(33)}}),
    ],
)
def test_a_wrong_signature_or_share_is_dropped(stage, body):
    fed = Federation(5)
    fed.alter("c0", stage, lambda _, blob: (body, blob))
    outcome = fed.server.sum(1, fed.plan())
    fed.assert_right(outcome, fed.names)
    assert blamed(outcome) == {"c0"}


@pytest.mark.parametrize("leaves", [False, True])
def test_shares_of_the_wrong_secret_abort_and_name_the_dealer(monkeypatch, leaves):
    fed, split = Federation(5), shamir.split

    def cheat(raw):
        with monkeypatch.context() as patch:
            patch.setattr(shamir, "split", lambda _, **terms: split(os.urandom(32), **terms))
            stays = not leaves or header_of(raw).stage == "share"
            return fed.clients["c0"].handle(raw) if stays else None

    fed.handlers["c0"] = cheat
    with pytest.raises(RoundAborted, match="masks of 'c0' cannot be removed"):
        fed.server.sum(1, fed.plan())


def test_a_wrongly_masked_vector_aborts():
    fed = Federation(4)
    fed.alter("c0", "input", lambda body, blob: (body, bytes([blob[0] ^ 1]) + blob[1:]))
    with pytest.raises(RoundAborted, match="fails its checksum"):
        fed.server.sum(1, fed.plan())


@pytest.mark.parametrize("protect", ["encrypted", "dghv"])
def test_a_client_with_another_key_never_gives_a_silently_wrong_sum(protect):
    fed = Federation(3, protect)
    fed.handlers["c0"] = replace(fed.clients["c0"], key=generate_key(fed.key.scheme)).handle
    fed.assert_right(fed.server.sum(1, fed.plan()), fed.names[1:])
    # If it lies about which key it used, only those who can decrypt can tell.
    fed.clients["c0"] = fed.handlers["c0"].__self__
    fed.alter("c0", "input", lambda body, blob: (body, fed.key.key_id + blob[32:]))
    spoiled = fed.server.sum(2, fed.plan()).encrypted
    with pytest.raises(RoundAborted, match="fails its checksum"):
        fed.server.sum(3, fed.plan(cohort=fed.names[1:]), previous=spoiled)


def test_a_client_imports_nothing_heavy():
    code = "import sys, leakgauge.federated.secagg.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "leakgauge.crypto.masks" in loaded
    assert not {"pandas", "scipy", "sklearn", "torch", "tenseal", "flwr"} & set(loaded)

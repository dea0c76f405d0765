"""Rounds with an honest server."""

import base64
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from federated.parties import PROTECTIONS, STAGES, Federation
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgauge.errors import InputError
from leakgauge.federated.secagg.encoding import ClientUpdate, ExactEncoding, FixedPoint
from leakgauge.federated.secagg.graph import NeighbourGraph
from leakgauge.federated.secagg.protocol import EncryptedSum, RoundAborted

every_protection = pytest.mark.parametrize("protect", PROTECTIONS)


def with_dropouts(fed, leaves):
    """Client i leaves before stage leaves[i]; 4 is never. Gives whether the round completed."""
    stage = dict(zip(fed.names, leaves, strict=True))
    fed.transport.drop = lambda header: STAGES.index(header.stage) >= stage[header.recipient]
    fed.updates = {n: ClientUpdate(fed.rng.integers(-999, 999, fed.size)) for n in fed.names}
    accepted = [name for name in fed.names if stage[name] > 1]
    try:
        outcome = fed.server.sum(1, fed.plan(encoding=FixedPoint(clip=999, max_weight=1, scale=1)))
    except RoundAborted as error:
        assert "too few survivors" in str(error)  # noqa: PT017
        return False
    assert list(outcome.survivors) == accepted
    assert np.array_equal(fed.opened(outcome).total, sum(fed.updates[n].values for n in accepted))
    return True


@pytest.mark.slow
@settings(max_examples=100)
@given(st.lists(st.sampled_from([4, 4, 4, 4, 0, 1, 2, 3]), min_size=3, max_size=9))
def test_dropouts_at_every_stage_give_the_exact_sum_or_an_abort(leaves):
    fed = Federation(len(leaves))
    enough = leaves.count(4) > 0.55 * len(leaves) and sum(stage > 1 for stage in leaves) >= 3
    assert with_dropouts(fed, leaves) == enough
    fed.transport.drop = lambda header: False
    fed.train()
    fed.assert_right(fed.server.sum(2, fed.plan()), fed.names)


@pytest.mark.slow
@settings(max_examples=5)
@given(st.permutations([0, 1, 2, 3] * 2 + [1, 2] + [4] * 23))
def test_a_sparse_graph_survives_three_in_ten_leaving(leaves):
    fed = Federation(33)
    assert not NeighbourGraph(fed.roster, fed.names, 0.55).complete
    assert with_dropouts(fed, leaves)


@pytest.mark.parametrize("stage", range(4))
def test_a_sparse_graph_aborts_when_one_neighbourhood_empties(stage):
    fed = Federation(33)
    graph = NeighbourGraph(fed.roster, fed.names, 0.55)
    gone = graph.ring[: graph.dropouts + 1]
    assert len(fed.names) - len(gone) >= graph.quorum
    assert not with_dropouts(fed, [stage if name in gone else 4 for name in fed.names])


@pytest.mark.parametrize("protect", ["none", "encrypted", "dghv"])
@settings(max_examples=10)
@given(leaves=st.lists(st.sampled_from([4, 1]), min_size=1, max_size=5))
def test_dropouts_without_masking(protect, leaves):
    assert with_dropouts(Federation(len(leaves), protect), leaves) == (4 in leaves)


@every_protection
@pytest.mark.parametrize(("least", "most"), [(40, 9000), (30_000, 30_000), (10, 10**6)])
def test_the_mean_is_within_its_bound_for_clients_of_any_size(protect, least, most):
    fed = Federation(20, protect, size=40)
    weights = np.geomspace(least, most, 20).round().tolist()
    for name, weight in zip(fed.names, weights, strict=True):
        fed.updates[name] = ClientUpdate(np.append(fed.rng.uniform(-8, 8, 39), 1.0), weight)
    encoding = FixedPoint.fit(protect, clients=20, clip=8, max_weight=most, min_weight=least)
    # The largest clients leave, which is the hard case for a fixed scale.
    fed.transport.drop = lambda header: header.recipient in fed.names[14:]
    result = fed.opened(fed.server.sum(1, fed.plan(encoding=encoding)))
    error = np.abs(result.mean - fed.mean(fed.names[:14])).max()
    assert error <= result.error_bound + 1e-14 <= 1e-4
    assert result.weight == pytest.approx(sum(weights[:14]), rel=1e-5)


@pytest.mark.parametrize("protect", PROTECTIONS[1:])
@pytest.mark.parametrize("count", [4, 5])
def test_the_largest_inputs_do_not_wrap_and_the_clipped_share_is_reported(protect, count):
    fed = Federation(count, protect, size=4)
    fed.updates = dict.fromkeys(fed.names, ClientUpdate(np.array([4, -4, 1e30, 0.5]), 100))
    result = fed.opened(fed.server.sum(1, fed.plan()))
    assert result.mean.tolist() == [4, -4, 4, 0.5]
    assert result.clipped_share == 0.25


def test_the_clipped_count_can_be_left_out():
    encoding = FixedPoint(clip=1, max_weight=1, scale=8, count_clipped=False)
    integers = encoding.encode(ClientUpdate(np.array([5.0])))
    assert integers.tolist() == [8, 8, 0]
    assert encoding.decode(integers, 1).clipped_share is None


@pytest.mark.parametrize(
    ("protect", "scale"), [("masked", 2.0**62), ("encrypted", 2.0**40), ("dghv", 2.0**36)]
)
def test_overflow_is_refused_before_the_round(protect, scale):
    fed = Federation(3, protect)
    with pytest.raises(InputError, match="could overflow"):
        fed.server.sum(1, fed.plan(encoding=FixedPoint(clip=4, max_weight=100, scale=scale)))
    assert not fed.transport.received


@every_protection
def test_zero_updates_and_zero_weights(protect):
    fed = Federation(4, protect)
    fed.updates = dict.fromkeys(fed.names, ClientUpdate(np.zeros(8), 5))
    assert not fed.opened(fed.server.sum(1, fed.plan())).mean.any()
    fed.updates = dict.fromkeys(fed.names, ClientUpdate(np.zeros(8), 0))
    assert fed.opened(fed.server.sum(2, fed.plan(cohort=fed.names[:3]))).mean is None


@every_protection
def test_counts_and_moments_add_exactly(protect):
    fed = Federation(3, protect, size=4)
    rows = [[2**52, 1e30, 0.1, -3e-12], [1, 1.5, 0.2, 1e-12], [2, -1e30, 0.3, 7e-13]]
    fed.updates = {n: ClientUpdate(np.array(row)) for n, row in zip(fed.names, rows, strict=True)}
    total = fed.opened(fed.server.sum(1, fed.plan(encoding=ExactEncoding()))).total
    assert total.tolist() == [math.fsum(column) for column in zip(*rows, strict=True)]


@given(st.integers(0, 2**32), st.floats(0, 1), st.integers(1, 1000))
def test_rounding_stays_within_its_l2_bound(seed, share, clients):
    values = np.random.default_rng(seed).uniform(-3, 3, 50)
    encoding = FixedPoint.fit("masked", clients=clients, clip=3, max_weight=7)
    sent = encoding.decode(encoding.encode(ClientUpdate(values, 7 * share)), 1).total
    assert np.linalg.norm(sent - 7 * share * values) <= encoding.rounding_l2(50)


def test_the_l2_bound_is_nearly_reached():
    encoding, values = FixedPoint(clip=1, max_weight=2, scale=16), np.full(100, 0.5 / 16)
    sent = encoding.decode(encoding.encode(ClientUpdate(values, 2)), 1).total
    assert np.linalg.norm(sent - 2 * values) > 0.98 * encoding.rounding_l2(100)


@every_protection
@pytest.mark.parametrize(
    "update",
    [
        None,
        ClientUpdate(np.full(8, np.nan)),
        ClientUpdate(np.ones(7)),
        ClientUpdate(np.ones(8), -1),
        ClientUpdate(np.ones(8), 101),
    ],
)
def test_a_client_with_no_usable_update_is_left_out(protect, update):
    fed = Federation(4, protect)
    fed.updates["c0"] = update
    outcome = fed.server.sum(1, fed.plan())
    fed.assert_right(outcome, fed.names[1:])
    assert [incident.party for incident in outcome.traffic.incidents] == ["c0"]
    assert outcome.traffic.declined == (() if update else ("c0",))
    assert sorted(name for name, _ in fed.calls) == list(fed.names)


@pytest.mark.parametrize("protect", ["encrypted", "dghv"])
def test_the_server_carries_the_model_as_ciphertext(protect):
    fed = Federation(2, protect)
    first = fed.server.sum(1, fed.plan())
    assert (first.sum, first.updates) == (None, None)
    restored = EncryptedSum.from_bytes(first.encrypted.to_bytes())
    fed.server.sum(2, fed.plan(), payload=b"settings", previous=restored)
    task = fed.calls[-1][1]
    assert task.payload == b"settings"
    np.testing.assert_allclose(task.previous.mean, fed.mean(fed.names), atol=1e-7)

    fed.handlers["c0"] = replace(
        fed.clients["c0"], answer=lambda t: b"%d" % t.previous.clients
    ).handle
    answers, traffic = fed.server.ask(3, fed.names, previous=restored)
    assert (answers, traffic.declined) == ({"c0": b"2"}, ("c1",))
    with pytest.raises(InputError, match="public part"):
        replace(fed.server, key=fed.key).sum(4, fed.plan())


def test_single_updates_are_available_only_without_protection():
    fed = Federation(3, "none")
    outcome = fed.server.sum(1, fed.plan())
    assert outcome.traffic.received == sum(len(raw) for _, raw in fed.transport.received)
    for name, update in fed.updates.items():
        assert np.array_equal(outcome.updates[name].values, update.values)
        assert outcome.updates[name].weight == update.weight
    masked = Federation(3)
    assert masked.server.sum(1, masked.plan()).updates is None


def test_two_clients_must_both_consent_to_a_sum_of_two():
    fed = Federation(2)
    with pytest.raises(InputError, match="at least 3 clients"):
        fed.server.sum(1, fed.plan())
    with pytest.raises(RoundAborted, match="below its own minimum of 3"):
        fed.server.sum(1, fed.plan(min_survivors=2))
    fed = Federation(2, min_cohort=2, min_survivors=2)
    fed.assert_right(fed.server.sum(1, fed.plan(min_survivors=2)), fed.names)


def everything_in(fed):
    """Each reply as it came, and each base64 field of it decoded."""

    def fields(value):
        if isinstance(value, dict):
            for inner in value.values():
                yield from fields(inner)
        elif isinstance(value, str) and len(value) > 40:
            yield base64.urlsafe_b64decode(value + "==")

    for _, raw in fed.transport.received:
        yield raw
        yield from fields(json.loads(fed.party("server").read(raw).body))


@every_protection
def test_the_server_receives_a_plain_update_only_without_protection(protect):
    fed = Federation(5, protect, size=60)
    fed.updates = {n: ClientUpdate(u.values, 77.125) for n, u in fed.updates.items()}
    fed.transport.drop = lambda header: (header.recipient, header.stage) == ("c0", "confirm")
    plan = fed.plan()
    fed.server.sum(1, plan)
    seen = b"".join(everything_in(fed))
    found = set()
    for name, update in fed.updates.items():
        integers = plan.encoding.encode(update)[:-2]
        forms = [
            v.astype(t) for v in (update.values, update.values * 77.125) for t in ("<f4", "<f8")
        ]
        forms += [integers.astype("<i4"), integers.astype("<i8")]
        if any(form[at : at + 2].tobytes() in seen for form in forms for at in range(0, 58, 7)):
            found.add(name)
    assert found == (set(fed.names) if protect == "none" else set())
    assert (b"77.125" in seen) == (protect == "none")

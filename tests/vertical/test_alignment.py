import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.data.identifiers import clean_id
from leakgauge.federated.transport import Conversation, InProcessTransport
from leakgauge.federated.vertical.psi import PsiPartner, align
from leakgauge.federated.vertical.rpc import NO_BODY, Responder, local_parties
from leakgauge.federated.vertical.tables import PartyTable


def aligned(first, *others):
    names = [f"partner{at}" for at in range(len(others))]
    parties = local_parties("leader", names)
    aligners = {n: PsiPartner(parties[n], list(ids)) for n, ids in zip(names, others, strict=True)}
    responders = {n: Responder(parties[n], each.handlers) for n, each in aligners.items()}
    talk = Conversation(parties["leader"], InProcessTransport(responders, record=True), 0)
    return align(talk, list(first)), aligners, talk


@settings(max_examples=15)
@given(st.lists(st.sets(st.text("ab é", max_size=2), min_size=1), min_size=2, max_size=4))
def test_all_parties_find_exactly_the_ids_that_all_have(sets):
    found, aligners, _ = aligned(*sets)
    assert found.shared == sorted(set.intersection(*sets))
    assert all(each.shared == found.shared for each in aligners.values())
    assert list(found.sizes.values()) == [len(each) for each in sets]


def test_no_id_is_in_any_reply():
    ids = [f"passport-{number}" for number in range(30)]
    _, _, talk = aligned(ids[:20], ids[10:])
    assert not any(b"passport" in raw for _, raw in talk.transport.received)


def test_the_leader_cannot_tell_whom_it_shares_with_one_partner_only(monkeypatch):
    from private_set_intersection.python import client

    asked, matched, request, intersect = [], [], client.CreateRequest, client.GetIntersection
    monkeypatch.setattr(
        client, "CreateRequest", lambda c, ids: asked.extend(ids) or request(c, ids)
    )
    monkeypatch.setattr(
        client, "GetIntersection", lambda *given: matched.append(intersect(*given)) or matched[-1]
    )
    ids = [str(number) for number in range(200)]
    found, _, _ = aligned(ids, ids[:100], ids[90:])
    assert set(found.shared) == set(ids[90:100])
    # Reading the places as its own order, as plain PSI allows, does no better than chance.
    assert len({asked[place] for place in matched[0]} & set(ids[:100])) < 75


def test_a_partners_blinded_ids_come_sorted_and_not_in_its_files_order(monkeypatch):
    from private_set_intersection.python import client

    seen, intersect = [], client.GetIntersection
    monkeypatch.setattr(
        client, "GetIntersection", lambda *given: seen.append(given[1]) or intersect(*given)
    )
    aligned(["1"], map(str, range(30)))
    assert list(seen[0].raw.encrypted_elements) == sorted(seen[0].raw.encrypted_elements)


def test_no_overlap_is_a_clear_message():
    with pytest.raises(InputError, match="No id is held by all"):
        aligned(["1"], ["2"])[0].require_some()


def test_a_partner_matches_only_once():
    _, _, talk = aligned(["1", "2"], ["2"])
    with pytest.raises(InputError, match="matched once"):
        align(talk, ["3"])


def test_forged_replayed_and_a_partners_requests_are_dropped():
    parties, strangers = (local_parties("leader", ["a", "b"]) for _ in range(2))
    respond = Responder(parties["a"], {"ping": lambda _: (NO_BODY, b"")})
    good = parties["leader"].write("a", 1, "ping", NO_BODY)
    assert respond(strangers["leader"].write("a", 1, "ping", NO_BODY)) is None
    assert respond(parties["b"].write("a", 1, "ping", NO_BODY)) is None
    assert respond(good)
    assert respond(good) is None
    assert len(respond.incidents) == 3


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("AB 12", " ab12\u00a0", True),
        ("Ｔ７", "t7", True),
        ("7.0", "7", True),
        ("1,234,567", "1234567", True),
        ("007", "7", False),
        ("7.10", "7.1", False),
        ("a-1", "a1", False),
    ],
)
def test_ids_are_compared_without_case_or_spacing(one, other, same):
    assert (clean_id(one) == clean_id(other)) == same


def held(tmp_path, text):
    (path := tmp_path / "own.csv").write_text(text)
    return PartyTable.open("own", path).holding(id="id").distinct()


def test_long_ids_stay_exact_and_repeated_rows_count_once(tmp_path):
    holding = held(tmp_path, "id,x\n12345678901234567891,1\n12345678901234567892,2\nA 1,3\na1,3\n")
    assert holding.ids == ["12345678901234567891", "12345678901234567892", "a1"]
    assert (holding.repeats, list(holding.x.x)) == (1, [1, 2, 3])


def test_numeric_ids_match_their_text():
    frame = pd.DataFrame({"id": [7.0, 8.0], "x": [1, 2]})
    assert PartyTable.open("own", frame).holding(id="id").ids == ["7", "8"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a1,1\nb,1\nA1,2\n", r"line 4: the id 'A1' is a duplicate of 'a1' \(own.csv, line 2\)"),
        ("a,1\n,2\n", "line 3: the id is missing"),
        ("a,1\n1.23457E+11,2\n", "line 3: .* was rounded"),
    ],
)
def test_unclear_ids_are_refused_by_line(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        held(tmp_path, "id,x\n" + rows)

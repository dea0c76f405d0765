"""What callers get from a real server with round:1, 60 records a minute and three repeats."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from leakgauge.commands.keys import add_key, revoke_key
from leakgauge.runtime.files import sha256_of
from leakgauge.service.body import MAX_BYTES, MAX_RECORDS

PREDICT = "/v1/predict"
ONE = {"age": 40, "dose": 1, "weight": None, "ward": "east"}


def ask(client, *records):
    # Python's own encoder, unlike the client's, writes NaN.
    return client.post(PREDICT, content=json.dumps({"records": records}))


def used(client):
    return 10_000 - client.get("/v1/model").json()["limits"]["budget_left"]


@pytest.fixture
def client(service):
    with service.client() as client:
        yield client


def test_answers_are_the_models_own_rounded(client, fitted, records, saved):
    answers = ask(client, *records[:50]).json()["predictions"]
    truth = fitted.predict_proba(pd.DataFrame(records[:50]))
    given = np.array([[each["probabilities"][c] for c in ("ill", "well")] for each in answers])
    assert np.abs(given - truth).max() <= 0.05 + 1e-9
    assert set(given.ravel()) <= {tenths / 10 for tenths in range(11)}
    assert [each["label"] for each in answers] == list(fitted.classes_[given.argmax(axis=1)])
    about = client.get("/v1/model").json()
    assert (about["model_sha256"], about["outputs"]) == (sha256_of(saved), "round:1")
    assert used(client) == 50
    assert "east" not in json.dumps(about)


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer lg_wrong", b"Basic a", b"Bearer \xe9"])
def test_no_key_no_answer(client, header):
    client.headers.update({b"Authorization": header})
    for response in ask(client, ONE), client.get("/v1/model"), client.post("/v1/lease/00"):
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_a_revoked_key_stops_at_once(service, client):
    with service.client(add_key("leaver", state=service.state)) as leaver:
        assert ask(leaver, ONE).status_code == 200
        revoke_key("leaver", state=service.state)
        assert ask(leaver, ONE).status_code == 401
    assert ask(client, ONE).status_code == 200


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("dose", bad) for bad in (np.nan, np.inf, -np.inf, 1e39, 10**400, "1.5", [1], {"a": 1})),
        ("ward", 3),
        ("wart", "east"),
    ],
)
def test_a_bad_value_names_its_column_and_costs_nothing(client, records, column, value):
    response = ask(client, *records[:59], ONE | {column: value})
    assert (response.status_code, response.json()["column"]) == (422, column)
    assert f"records[59], column '{column}'" in response.json()["detail"]
    assert ask(client, *records[:60]).status_code == 200
    assert used(client) == 60


def test_a_missing_column_is_named(client):
    response = ask(client, {"age": 40, "dose": 1, "ward": "east"})
    assert (response.status_code, response.json()["column"]) == (422, "weight")


@pytest.mark.parametrize("ward", ["north", "NA", "", None])
def test_an_unseen_category_is_answered_and_charged_like_a_seen_one(client, ward):
    seen, unseen = ask(client, ONE), ask(client, ONE | {"ward": ward})
    assert (seen.status_code, unseen.status_code, used(client)) == (200, 200, 2)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff", b"[]", b'{"records": []}', b'{"records": [1]}', b'{"records": {}}', None],
)
def test_malformed_bodies(client, body):
    deep = b'{"records": ' + b"[" * 100_000
    assert client.post(PREDICT, content=deep if body is None else body).status_code == 422


def test_oversized_bodies(client):
    chunked = (b" " * 2**20 for _ in range(MAX_BYTES // 2**20 + 1))
    many = b'{"records": [' + b"{}," * MAX_RECORDS + b"{}]}"
    for body in chunked, b" " * (MAX_BYTES + 1), many, b"[" + b"[]," * 2_000_000:
        assert client.post(PREDICT, content=body).status_code == 413
    assert ask(client, ONE | {"age": '\\"{' * 2 * MAX_RECORDS}).status_code == 422
    assert used(client) == 0


def test_the_rate_counts_records(client, records):
    assert ask(client, *records[:61]).status_code == 413
    assert ask(client, *records[:40]).status_code == 200
    refused = ask(client, *records[:21])
    assert (refused.status_code, refused.json()["code"]) == (429, "rate")
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
    assert ask(client, *records[:20]).status_code == 200
    assert used(client) == 60


def test_repeats_are_capped_however_the_record_is_written(service, client):
    assert ask(client, ONE, dict(reversed(ONE.items()))).status_code == 200
    assert ask(client, ONE | {"age": 40.0, "dose": True}).status_code == 200
    refused = ask(client, ONE | {"age": 41}, ONE | {"dose": 1.0, "ward": " east"})
    assert (refused.status_code, refused.json()["code"]) == (429, "repeats")
    assert "records[1]" in refused.json()["detail"]
    assert used(client) == 3
    with service.client() as other:
        assert ask(other, ONE).status_code == 200


def test_no_value_and_no_key_is_kept_or_echoed(service):
    key = service.key()
    with service.client(key) as client:
        responses = [
            ask(client, ONE | {"dose": 0.918273}),
            ask(client, ONE | {"ward": "tell-tale"}),
            ask(client, ONE | {"age": "tell-tale"}),
            client.post(PREDICT, content=b'{"records": tell-tale'),
            client.post(f"{PREDICT}?ward=tell-tale"),
            client.get("/tell-tale"),
            client.post("/v1/lease/tell-tale"),
        ]
    assert [each.status_code for each in responses] == [200, 200, 422, 422, 422, 404, 403]
    log = service.log.read_bytes()
    assert re.search(rb"/v1/predict key='caller-\d+' status=200 code=- records=1\n", log)
    kept = [log, *(path.read_bytes() for path in service.state.iterdir())]
    for secret in b"tell-tale", b"918273", key.encode(), b"Traceback":
        assert not any(secret in place for place in [*kept, *(r.content for r in responses)])


def test_health_and_the_openapi_page_need_no_key_and_no_other_host(service):
    with service.client("none") as client:
        assert client.get("/health").json() == {"status": "ok"}
        page, document = client.get("/docs").text, client.get("/openapi.json").json()
    assert "POST /v1/predict" in page
    assert not re.search(r"<script|<link|src=|url\(|//", page)
    predict = document["paths"][PREDICT]["post"]
    assert set(predict["responses"]) == {"200", "401", "413", "422", "429"}
    assert set(predict["security"][0]) == set(document["components"]["securitySchemes"])
    schemas = set(re.findall(r'"\$ref": "([^"]+)"', json.dumps(document)))
    assert schemas <= {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}

"""Sealed files, and the leases under which a holder serves them."""

import asyncio
import ssl
import time

import httpx
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.commands.keys import add_key, revoke_key
from leakgauge.crypto.sealing import SealedFile, seal
from leakgauge.runtime.files import sha256_of
from leakgauge.service.app import build_app
from leakgauge.service.lease import hold_lease
from leakgauge.service.state import ServiceState


def sealed_for(name, saved, state, folder, **options):
    key = add_key(name, state=state)
    return key, leakgauge.seal(saved, state=state, holder=name, out=folder / "m.sealed", **options)


def test_every_altered_byte_and_every_cut_is_noticed():
    sealed, key = seal("модель.skops", b"\0weights")
    assert sealed.open(key, "f") == ("модель.skops", b"\0weights")
    assert b"weights" not in sealed.content
    assert seal("модель.skops", b"\0weights")[1] != key
    content = sealed.content
    for at in range(len(content)):
        for other in content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], content[:at]:
            with pytest.raises(InputError, match="altered"):
                SealedFile.read(other, "f").open(key, "f")


@pytest.mark.slow
def test_an_altered_file_another_holder_and_a_revoked_one_are_refused(
    start, service, saved, tmp_path
):
    key, path = sealed_for("lab", saved, service.state, tmp_path)
    altered = bytearray(path.read_bytes())
    altered[len(altered) // 2] ^= 1
    (tmp_path / "altered.sealed").write_bytes(altered)

    def refusal(path, key):
        holder = start(path, tmp_path / "state", "--owner", service.url, LEAKGAUGE_KEY=key)
        assert (holder.url, holder.exit_code()) == ("", 2)
        return holder.log.read_text()

    assert "was altered or damaged" in refusal(tmp_path / "altered.sealed", key)
    assert "another holder" in refusal(path, service.key())
    assert "LEAKGAUGE_KEY" in refusal(path, "")
    revoke_key("lab", state=service.state)
    assert "revoked" in refusal(path, key)


@pytest.mark.slow
def test_a_holder_serves_until_revoked_and_keeps_no_plain_weights(
    start, service, saved, records, tmp_path
):
    key, path = sealed_for("clinic", saved, service.state, tmp_path, lease=4)
    flags = ["--owner", service.url, "--outputs", "round:1"]
    holder = start(path, tmp_path / "state", *flags, LEAKGAUGE_KEY=key, TMPDIR=str(tmp_path))
    while holder.process.is_alive() and service.log.read_text().count("key='clinic'") < 5:
        time.sleep(0.1)
    # Four renewals on, the first lease is long over.
    with holder.client() as theirs, service.client() as ours:
        answers = [c.post("/v1/predict", json={"records": records[:9]}) for c in (theirs, ours)]
        assert theirs.get("/v1/model").json()["model_sha256"] == sha256_of(saved)
    assert answers[0].json()["predictions"] == answers[1].json()["predictions"]
    files = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert b"RandomForestClassifier" in saved.read_bytes()
    assert not any(b"RandomForestClassifier" in each.read_bytes() for each in files)
    revoke_key("clinic", state=service.state)
    assert holder.exit_code() == 2
    assert "revoked" in holder.log.read_text()


@pytest.mark.slow
def test_over_tls_a_holder_stops_when_the_owner_is_gone(start, saved, tls, tmp_path):
    key, path = sealed_for("clinic", saved, tmp_path / "owner", tmp_path, lease=4)
    owner = start(saved, tmp_path / "owner", "--tls-cert", tls[0], "--tls-key", tls[1])
    with owner.client(verify=ssl.create_default_context(cafile=tls[0])) as client:
        assert (client.base_url.scheme, client.get("/health").status_code) == ("https", 200)
    with (
        pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"),
        hold_lease(owner.url, key, "0"),
    ):
        pass
    trusting = {"LEAKGAUGE_KEY": key, "SSL_CERT_FILE": str(tls[0])}
    holder = start(path, tmp_path / "state", "--owner", owner.url, **trusting)
    assert holder.url
    owner.kill()
    assert holder.exit_code() == 2
    assert "The lease ran out" in holder.log.read_text()


@pytest.mark.parametrize(("scheme", "status"), [("http", 403), ("https", 200)])
def test_a_distant_holder_gets_the_key_only_over_tls(saved, tmp_path, scheme, status):
    key, path = sealed_for("lab", saved, tmp_path, tmp_path)
    url = f"{scheme}://127.0.0.1/v1/lease/{SealedFile.read(path.read_bytes(), 'f').id}"
    headers = {"Authorization": f"Bearer {key}", "X-Forwarded-Proto": "https"}
    with ServiceState.open(tmp_path) as state:
        # The routes are called in this process, and only told that the peer is elsewhere.
        routes = httpx.ASGITransport(build_app(state, None, None, None), client=("192.0.2.1", 1))
        response = asyncio.run(httpx.AsyncClient(transport=routes).post(url, headers=headers))
    assert (response.status_code, "key" in response.json()) == (status, status == 200)


def test_seal_refuses_mistakes_and_keeps_the_model(saved, tmp_path):
    _, path = sealed_for("lab", saved, tmp_path, tmp_path)
    before = saved.read_bytes()
    for model, options, message in [
        (saved, {"out": saved}, "which this run reads"),
        (saved, {"holder": "nobody"}, "No active key"),
        (saved, {"lease": 0}, "lease="),
        (path, {}, "already sealed"),
    ]:
        with pytest.raises(InputError, match=message):
            leakgauge.seal(model, **{"state": tmp_path, "holder": "lab"} | options)
    assert saved.read_bytes() == before

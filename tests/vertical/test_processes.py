"""Parties that share nothing but a loopback connection."""

import queue
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile

import numpy as np
import pytest
from vertical.travellers import ROLES, divided, everyone

import leakgauge
from leakgauge import InputError
from leakgauge.commands.vertical.parties import PartyKeys, RemotePartners
from leakgauge.crypto.formats import Malformed
from leakgauge.federated.vertical import tls

FRAMES = divided(everyone(330), 30)
SHORT = {**ROLES, "param": {"epochs": 3}, "baselines": False, "quiet": True}


@pytest.fixture
def homes(tmp_path):
    """A folder for each party, with its own secret keys and the other's public ones."""
    members = [leakgauge.keygen(site=name, out=tmp_path / name / "keys")[1] for name in FRAMES]
    for member, name in zip(members, reversed(FRAMES), strict=True):
        shutil.copy(member, tmp_path / name / "keys")
    return tmp_path


@pytest.mark.slow
def test_separate_processes_train_the_model_that_a_simulation_does(homes):
    with ExitStack() as stack:

        def start(name, *words):
            # The file has no name, and only this one process is given its descriptor.
            with TemporaryFile() as file:
                FRAMES[name].to_csv(file, index=False)
                file.seek(0)
                own = [
                    f"/dev/fd/{file.fileno()}",
                    "--id",
                    "traveller",
                    "--keys",
                    "keys",
                    "--out",
                    "v",
                ]
                process = subprocess.Popen(
                    [sys.executable, "-m", "leakgauge", *words, *own],
                    cwd=homes / name,
                    pass_fds=[file.fileno()],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        flags = ["--leader", "airline", "--port", "0", "--expose-columns"]
        railway = start("railway", "vertical-party", *flags)
        address = railway.stdout.readline().split()[2]
        assert address.startswith("127.0.0.1:")
        flags = ["--label", "flew", "--param", "epochs=3", "--remote", f"railway={address}"]
        airline = start("airline", "vertical", *flags, "--no-batch-guard", "--party")
        assert "270 people in common" in airline.communicate(timeout=300)[0]
        assert "270 in common" in railway.communicate(timeout=300)[0]
        assert (airline.returncode, railway.returncode) == (3, 0)

    for name in FRAMES:
        assert [path.name for path in (homes / name / "v").glob("*.part")] == [f"{name}.part"]
    with listening(homes, part=homes / "railway" / "v") as (reach, _):
        table = leakgauge.vertical_predict(
            FRAMES["airline"], model=homes / "airline" / "v", id="traveller", quiet=True, **reach
        )
    simulated = leakgauge.vertical(FRAMES, **SHORT, protect="none").model
    expected = simulated.predict_proba(FRAMES, id="traveller")[:, 1]
    np.testing.assert_allclose(table.probability_yes, expected, atol=1e-9)


@contextmanager
def listening(homes, **more):
    """The railway in a thread: how to reach it, and how its run ends."""
    said, home = queue.Queue(), homes / "railway"
    own = {"id": "traveller", "keys": home / "keys", "leader": "airline", "out": home / "v"}
    own["expose_columns"] = True
    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr("leakgauge.report.progress.announce", said.put)
        end = pool.submit(leakgauge.vertical_party, FRAMES["railway"], **own, port=0, **more)
        address = said.get(timeout=60).split()[2]
        keys = homes / "airline" / "keys"
        try:
            yield {"remote": {"railway": address}, "keys": keys}, end
        except BaseException:
            # Greet it and hang up, so that a failing test does not wait for ever.
            with RemotePartners.of({"railway": address}, keys, 1).talk():
                raise


@pytest.mark.parametrize("part", [None, "railway.part"], ids=["training", "prediction"])
def test_a_partner_sends_no_scores_unless_it_accepts_the_leak(homes, part, monkeypatch):
    monkeypatch.setattr("leakgauge.report.progress.announce", pytest.fail)
    own = {"keys": homes / "railway/keys", "leader": "airline", "port": 0, "out": homes / "v"}
    with pytest.raises(InputError, match="expose_columns="):
        leakgauge.vertical_party(FRAMES["railway"], id="traveller", part=part, **own)


def test_strangers_are_dropped_and_the_leader_is_still_answered(homes):
    stranger = leakgauge.keygen(site="airline", out=homes / "stranger")[0].parent
    shutil.copy(homes / "railway" / "keys" / "railway.member", stranger)
    with listening(homes) as (reach, end):
        host, port = reach["remote"]["railway"].split(":")
        with socket.create_connection((host, int(port))) as caller:
            caller.sendall(b"GET / HTTP/1.0\r\n\r\n")
        with pytest.raises(InputError, match="did not answer"):
            leakgauge.vertical(FRAMES["airline"], **SHORT, **reach | {"keys": stranger})
        policy = {"label_leakage": {"excess_auc": 0.02}}
        report = leakgauge.vertical(FRAMES["airline"], **SHORT, **reach, policy=policy)
    assert end.result().is_file()
    assert report.verdict == "inconclusive"


@pytest.mark.slow
def test_between_machines_the_seed_does_not_give_the_blur(homes):
    def half(**reach):
        report = leakgauge.vertical(FRAMES["airline"] if reach else FRAMES, **SHORT, **reach)
        return report.model.parts["airline"].half

    with listening(homes) as (reach, _):
        assert half(**reach) != half() == half()


def test_a_partner_trains_only_the_model_that_it_agreed_to(homes):
    with listening(homes) as (reach, end):
        with pytest.raises(InputError, match="every training label"):
            leakgauge.vertical(FRAMES["airline"], **SHORT, **reach, model="split")
        with pytest.raises(InputError, match='agreed to model="logistic"'):
            leakgauge.vertical(FRAMES["airline"], **SHORT, **reach, model="split", protect="none")
    with pytest.raises(InputError, match="ended early"):
        end.result()


def test_a_greeting_holds_for_one_certificate_only(homes):
    leader = PartyKeys.read(homes / "airline" / "keys")
    partner = PartyKeys.read(homes / "railway" / "keys", "airline")
    hello = tls._handshake_party(leader.identity, leader.roster, b"shown").write(
        "railway", 0, "hello", tls.Hello(run="run")
    )
    assert tls._handshake_party(partner.identity, partner.roster, b"shown").read(hello)
    with pytest.raises(Malformed):
        tls._handshake_party(partner.identity, partner.roster, b"its own").read(hello)


def test_a_message_past_the_limit_is_refused_unread():
    left, right = socket.socketpair()
    with left, right:
        left.sendall((tls.MAX_HELLO + 1).to_bytes(4))
        with pytest.raises(ValueError, match="too large"):
            tls._receive(right, tls.MAX_HELLO, 5)

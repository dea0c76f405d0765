"""Real servers on loopback. Each is forked from one process that has the imports behind it."""

import ipaddress
import itertools
import multiprocessing
import re
import runpy
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
import skops.io
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from samples import forest, people, pipeline, xy

from leakgauge.commands.keys import add_key

_NUMBERS = itertools.count()


@dataclass
class Server:
    process: multiprocessing.Process
    state: Path
    log: Path
    url: str = ""

    def key(self):
        return add_key(f"caller-{next(_NUMBERS)}", state=self.state)

    def client(self, key=None, **options):
        headers = {"Authorization": f"Bearer {key or self.key()}"}
        options = {"trust_env": False, "timeout": 60, "verify": False} | options
        return httpx.Client(base_url=self.url, headers=headers, **options)

    def kill(self):
        self.process.kill()
        self.process.join()

    def exit_code(self):
        self.process.join(60)
        return self.process.exitcode


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Run `leakgauge serve` until it listens or ends."""
    context = multiprocessing.get_context("forkserver")
    heavy = [
        "skops.io",
        "leakgauge.commands.serve",
        "leakgauge.service.server",
        "leakgauge.cli",
    ]
    context.set_forkserver_preload([*heavy, "httpx"])
    servers = []

    def start(model, state, *flags, **environment):
        log = tmp_path_factory.mktemp("log") / "log"
        log.touch()
        port = [] if "--port" in flags else ["--port", "0"]
        arguments = ["serve", model, "--state", state, *port, *flags]
        given = {"ARGUMENTS": list(map(str, arguments)), "LOG": log, "ENVIRONMENT": environment}
        script = str(Path(__file__).with_name("child.py"))
        server = Server(context.Process(target=runpy.run_path, args=(script, given)), state, log)
        server.process.start()
        servers.append(server)
        deadline = time.monotonic() + 120
        while server.process.is_alive() and not server.url:
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.03)
            server.url = "".join(re.findall(r"Listening on (\S+)\n", log.read_text()))
        return server

    yield start
    for server in servers:
        server.kill()


@pytest.fixture(scope="session")
def fitted():
    return pipeline(forest().set_params(n_estimators=7)).fit(*xy(people(300)))


@pytest.fixture(scope="session")
def saved(fitted, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.skops"
    skops.io.dump(fitted, path)
    return path


@pytest.fixture(scope="session")
def records():
    frame = xy(people(400, seed=1))[0].astype(object)
    return frame.where(frame.notna(), None).to_dict("records")


@pytest.fixture(scope="session")
def service(start, saved, tmp_path_factory):
    """One server for most tests, each of which makes its own key."""
    flags = ["--outputs", "round:1", "--rate", "60/minute", "--budget", "10000"]
    server = start(saved, tmp_path_factory.mktemp("shared") / "state", *flags, "--max-repeats", "3")
    assert server.url, server.log.read_text()
    return server


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A certificate for 127.0.0.1, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    day, address = timedelta(days=1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    folder, pem = tmp_path_factory.mktemp("tls"), serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key.pem").write_bytes(key.private_bytes(pem, *plain))
    return folder / "cert.pem", folder / "key.pem"

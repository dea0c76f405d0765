"""Parties in separate processes: one TLS 1.3 connection from the leader to each partner.

A partner makes a certificate afresh each time that it listens, and no authority vouches for it.
Instead both sides sign its hash with their roster keys before anything else is sent. Someone in
between would have to show another certificate, for which neither signature holds.
"""

import socket
import ssl
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from leakgauge.crypto.certificates import issue
from leakgauge.crypto.formats import Malformed, WireData
from leakgauge.crypto.masks import digest
from leakgauge.errors import InputError, first_line, quote
from leakgauge.federated.identity import Identity, PartyName, Roster
from leakgauge.federated.messages import MAX_BLOB, MAX_BODY, MAX_HEADER, Party, log, signature_of
from leakgauge.federated.vertical.rpc import NO_BODY

Address = tuple[str, int]
# Until it has shown the leader's signature, a caller gets this many bytes and seconds.
MAX_HELLO, HELLO_SECONDS = 1 << 13, 5.0
MAX_FRAME, TIMEOUT_SECONDS = MAX_BLOB + MAX_BODY + 2 * MAX_HEADER, 3600.0
_CONNECT_SECONDS = 60.0


class Hello(WireData):
    run: PartyName


@dataclass(frozen=True)
class TlsTransport:
    """The leader's transport, with one open TLS connection to each partner."""

    sockets: Mapping[str, ssl.SSLSocket]

    def exchange(self, requests: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        for name, raw in requests:
            try:
                _send(self.sockets[name], raw)
                yield name, _receive(self.sockets[name], MAX_FRAME, TIMEOUT_SECONDS)
            except (OSError, Malformed) as error:
                raise InputError(
                    f"The connection to {quote(name)} ended ({first_line(error)}). See what it "
                    "printed, and start all parties again."
                ) from error


@contextmanager
def connect(party: Party, addresses: Mapping[str, Address]) -> Iterator[TlsTransport]:
    """Connect the leader to every partner, and authenticate both ends by their roster keys."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # The certificate is checked by the signatures that follow.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with ExitStack() as stack:
        sockets = {}
        for name, (host, port) in addresses.items():
            try:
                plain = socket.create_connection((host, port), _CONNECT_SECONDS)
                sockets[name] = line = stack.enter_context(context.wrap_socket(plain))
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                greeter = _handshake_party(
                    party.identity, party.roster, line.getpeercert(True) or b""
                )
                _send(line, hello := greeter.write(name, 0, "hello", Hello(run=party.run)))
                header = greeter.read(_receive(line, MAX_HELLO, _CONNECT_SECONDS)).header
                if (header.sender, header.answers) != (name, signature_of(hello)):
                    raise Malformed("another party answers there")
            except (OSError, Malformed, UnicodeError) as error:
                raise InputError(
                    f"{quote(name)} did not answer at {quote(host)}, port {port} "
                    f"({first_line(error)}). Check that it is listening, and that all parties "
                    "hold the same .member files and name the same leader."
                ) from error
        yield TlsTransport(sockets)


@dataclass(frozen=True)
class LeaderConnection:
    """A partner's connection, once the leader has shown its signature."""

    party: Party
    socket: ssl.SSLSocket

    def answer(self, respond: Callable[[bytes], bytes | None]) -> None:
        """Answer requests until the leader hangs up, or sends one that gets no answer."""
        try:
            while reply := respond(_receive(self.socket, MAX_FRAME, TIMEOUT_SECONDS)):
                _send(self.socket, reply)
        except (OSError, Malformed) as error:
            log.info("The connection ended: %s", first_line(error))


@contextmanager
def accept_leader(
    identity: Identity, roster: Roster, address: Address, listening: Callable[[Address], None]
) -> Iterator[LeaderConnection]:
    """Wait for the leader, dropping all other callers, and then stop listening."""
    context, certificate = _server_context()
    greeter = _handshake_party(identity, roster, certificate)
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen at {quote(address[0])}, port {address[1]} ({error.strerror}). "
            "Check --host and --port."
        ) from error
    with listener:
        listening(listener.getsockname()[:2])
        while not (greeted := _authenticate(listener.accept()[0], context, greeter)):
            pass
    line, run = greeted
    with line:
        yield LeaderConnection(Party(identity, roster, run), line)


def _authenticate(
    plain: socket.socket, context: ssl.SSLContext, greeter: Party
) -> tuple[ssl.SSLSocket, str] | None:
    with ExitStack() as stack:
        try:
            stack.enter_context(plain).settimeout(HELLO_SECONDS)
            line = stack.enter_context(context.wrap_socket(plain, server_side=True))
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            hello = greeter.read(_receive(line, MAX_HELLO, HELLO_SECONDS))
            if (hello.header.sender, hello.header.stage) != (greeter.roster.server.name, "hello"):
                raise Malformed("it is not the leader's greeting")
            run = Hello.parse(hello.body).run
            _send(line, greeter.reply(hello, NO_BODY))
        except (OSError, Malformed) as error:
            log.warning("Dropped a caller: %s", first_line(error))
            return None
        stack.pop_all()
        return line, run


def _handshake_party(identity: Identity, roster: Roster, certificate: bytes) -> Party:
    """Return a `Party` whose run is the certificate's hash, which binds signatures to it."""
    return Party(identity, roster, digest("connection", certificate).hex())


def _server_context() -> tuple[ssl.SSLContext, bytes]:
    tls, context = issue("localhost"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # ssl reads keys only from a file. Only this user can enter the folder.
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "tls.pem").write_bytes(tls.key + tls.certificate)
        context.load_cert_chain(path)
    return context, ssl.PEM_cert_to_DER_cert(tls.certificate.decode())


def _send(line: socket.socket, raw: bytes) -> None:
    line.settimeout(TIMEOUT_SECONDS)
    line.sendall(len(raw).to_bytes(4) + raw)


def _receive(line: socket.socket, most: int, seconds: float) -> bytes:
    deadline = time.monotonic() + seconds

    def exactly(count: int) -> bytes:
        raw = bytearray()
        while len(raw) < count:
            line.settimeout(max(deadline - time.monotonic(), 1e-3))
            if not (piece := line.recv(min(count - len(raw), 1 << 16))):
                raise ConnectionError("the other side hung up")
            raw += piece
        return bytes(raw)

    if (length := int.from_bytes(exactly(4))) > most:
        raise Malformed("its message is too large")
    return exactly(length)

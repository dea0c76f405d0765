"""Run the HTTP server, until it is interrupted or its lease ends."""

import logging
import socket
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from threadpoolctl import threadpool_limits

from leakgauge.errors import InputError, first_line, quote
from leakgauge.models.wire import is_loopback
from leakgauge.service.app import build_app
from leakgauge.service.lease import Lease
from leakgauge.service.predictor import Predictor
from leakgauge.service.state import ServiceState

_SECONDS_TO_FINISH = 10
log = logging.getLogger("leakgauge.service")


@dataclass(frozen=True, kw_only=True)
class ListenAddress:
    """Where to listen, and with what TLS. It refuses plain HTTP off loopback unless allowed."""

    host: str
    port: int
    certificate: Path | None
    key: Path | None
    allow_http: bool

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65_535:
            raise InputError(f"--port must be from 0 to 65535, not {self.port}.")
        if self.key and not self.certificate:
            raise InputError("--tls-key needs its certificate, as --tls-cert.")
        if self.in_the_clear and not self.allow_http:
            raise InputError(
                f"On {quote(self.host)}, keys and records would cross the network in the clear. "
                "Give --tls-cert and --tls-key or, behind a proxy that does TLS, --allow-http."
            )
        if self.certificate:
            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.certificate, self.key, password="")
            except OSError as error:
                raise InputError(
                    f"--tls-cert and --tls-key cannot be used ({first_line(error)}). Give a PEM "
                    "certificate and its private key, without a password."
                ) from error

    @property
    def in_the_clear(self) -> bool:
        return self.certificate is None and not is_loopback(self.host)

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {quote(self.host)}, port {self.port} ({first_line(error)}). "
                "Choose another --port or --host."
            ) from error
        # asyncio omits this on a socket that it did not make, and answers then lag by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, listener: socket.socket) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.certificate else 'http'}://{host}:{listener.getsockname()[1]}"


class _Server(uvicorn.Server):
    lease: Lease | None = None

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or bool(self.lease and self.lease.ended)


def run_server(
    address: ListenAddress, state: ServiceState, predictor: Predictor, lease: Lease | None
) -> None:
    # OpenMP's limit holds per thread. See `one_thread` for the rest.
    worker = ThreadPoolExecutor(1, initializer=threadpool_limits, initargs=(1,))
    with worker, address.listen() as listener:
        config = uvicorn.Config(
            build_app(state, predictor, worker, lease),
            ssl_certfile=address.certificate,
            ssl_keyfile=address.key,
            # Its access log holds the query string, and its trust in X-Forwarded-Proto would let
            # a caller claim TLS.
            access_log=False,
            proxy_headers=False,
            log_config=None,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        server = _Server(config)
        server.lease = lease
        if address.in_the_clear:
            log.warning("Warning: without TLS, keys and records reach this port in the clear.")
        log.info("Listening on %s", address.url(listener))
        server.run([listener])
    if lease and lease.ended:
        raise InputError(lease.ended)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Send the service's log to stderr, unless the calling program has set logging up."""
    handler = logging.NullHandler() if log.hasHandlers() else logging.StreamHandler()
    handler.setFormatter(lines := logging.Formatter("%(asctime)s %(message)s", "%FT%TZ"))
    lines.converter = time.gmtime
    log.setLevel(log.level or logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)

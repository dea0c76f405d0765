"""A holder's right to run a sealed model, which lasts only while the owner renews it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pydantic import Field

from leakgauge.errors import InputError
from leakgauge.models import wire
from leakgauge.stats.estimate import FrozenModel

if TYPE_CHECKING:
    import httpx

MAX_SECONDS = 30 * 86_400
_TIMEOUT = 10
_LONGEST_PAUSE = 30
log = logging.getLogger("leakgauge.service")


class Grant(FrozenModel):
    """The key of a sealed file, and how long it may be used without asking again."""

    key: str = Field(pattern="^[0-9a-f]{64}$")
    seconds: int = Field(ge=1, le=MAX_SECONDS)


class _Denied(InputError):
    """The owner refused the lease, which unlike a failure to connect ends it at once."""


class Lease:
    """A lease on a sealed model's key. It is first fetched here, and `keep` renews it."""

    def __init__(self, client: "httpx.Client", seal: str) -> None:
        self._client, self._seal = client, seal
        self._denied: str | None = None
        self._renew()

    @property
    def ended(self) -> str | None:
        """Why the model may no longer be used, if so."""
        # The wall clock can be set back, and the other one stands still while the machine sleeps.
        elapsed = max(time.time() - self._since[0], time.monotonic() - self._since[1])
        if self._denied is None and elapsed >= self.grant.seconds:
            self._denied = (
                f"The lease ran out: {self._client.base_url} did not renew it within "
                f"{self.grant.seconds:,} s. Start again once the owner's service can be reached."
            )
        return self._denied

    def _renew(self) -> None:
        import httpx

        # From before the request, so that a delayed answer does not stretch the lease.
        since = time.time(), time.monotonic()
        try:
            response = self._client.post(f"{wire.LEASE}/{self._seal}")
        except httpx.HTTPError as error:
            raise InputError(wire.unreachable(self._client, error)) from error
        if response.status_code != 200:
            problem = wire.problem_of(response)
            kind = _Denied if problem.code in ("key", "lease") else InputError
            raise kind(f"The owner at {self._client.base_url} refused the lease. {problem.detail}")
        try:
            self.grant, self._since = Grant.model_validate_json(response.content), since
        except ValueError:
            raise InputError(f"{self._client.base_url} sent no lease. Check --owner.") from None

    def keep(self, stop: threading.Event) -> None:
        """Renew after a third of the lease, and after a failure sooner."""
        pause = self.grant.seconds / 3
        while not stop.wait(pause) and not self.ended:
            try:
                self._renew()
                pause = self.grant.seconds / 3
            except _Denied as error:
                self._denied = str(error)
            except InputError as error:
                log.warning("The lease was not renewed. %s", error)
                pause = min(self.grant.seconds / 6, _LONGEST_PAUSE)


@contextmanager
def hold_lease(owner: str, key: str, seal: str) -> Iterator[Lease]:
    """Get a lease from the owner's service, and renew it in a thread while the block runs."""
    with wire.client_for(owner, key, timeout=_TIMEOUT) as client:
        lease, stop = Lease(client, seal), threading.Event()
        keeper = threading.Thread(target=lease.keep, args=[stop], daemon=True)
        keeper.start()
        try:
            yield lease
        finally:
            stop.set()
            keeper.join(_TIMEOUT)

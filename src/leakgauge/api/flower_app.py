"""The Flower app that `deploy` writes refers to `client` and `server` here.

Flower starts a process for each message, so anything heavy is imported by the step that needs it.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from leakgauge.core.errors import InputError, printable
from leakgauge.core.progress import Step
from leakgauge.crypto.formats import Malformed
from leakgauge.crypto.keys import SharedKey
from leakgauge.federated import flower
from leakgauge.federated.messages import Refused, log
from leakgauge.federated.orders import Agreed, Weights
from leakgauge.federated.site import Site
from leakgauge.federated.store import FileStore
from leakgauge.federated.sums.client import Client
from leakgauge.workflows.federate.folder import FULL_REPORT, RESULT, VARIABLE, Folder

flower.quieten()

from flwr.app import Context, Message  # noqa: E402
from flwr.clientapp import ClientApp  # noqa: E402
from flwr.serverapp import Grid, ServerApp  # noqa: E402

if TYPE_CHECKING:
    from leakgauge.workflows.federate.deployed import Holdings
    from leakgauge.workflows.federate.reporting import Result

P = ParamSpec("P")
T = TypeVar("T")
client, server = ClientApp(), ServerApp()


@client.train()
def _answer(message: Message, context: Context) -> Message:
    def handle(raw: bytes) -> bytes | None:
        try:
            return site_client(Folder(Path(os.environ[VARIABLE]))).handle(raw)
        except Exception:
            # Flower would send the error's text to the server.
            log.exception("This site cannot answer.")
            return None

    return flower.answered(message, handle)


@server.main()
def _coordinate(grid: Grid, context: Context) -> None:
    from leakgauge.workflows.federate.ends import serve

    def show(step: Step) -> None:
        print(step.name + (f": {step.done}/{step.total}" if step.total > 1 else ""), flush=True)

    try:
        folder = Folder(Path(os.environ[VARIABLE]))
        transport = flower.OverFlower(grid, folder.settings.timeout)
        show(Step("Waiting for the sites"))
        transport.wait_for(folder.run.terms.clients)
        print(_saved(serve(folder, transport, show), folder), flush=True)
    except InputError as error:
        print(f"Error: {printable(str(error))}", flush=True)


def site_client(folder: Folder) -> Client:
    """A site as its folder describes it. All its state is on disk."""

    @cache
    def holdings() -> "Holdings":
        from leakgauge.workflows.federate.deployed import Holdings

        return Holdings(folder)

    def finish(agreed: Agreed, weights: Weights) -> bytes:
        from leakgauge.workflows.federate.ends import site_result

        book = site.budget.book if site.budget else None
        result, figures = site_result(folder, holdings(), agreed, weights, book)
        _saved(result, folder)
        return figures.to_bytes() if folder.settings.share_accuracy else b""

    site = Site(
        terms=folder.terms,
        party=folder.party,
        read=lambda: holdings().training(),
        code=lambda: holdings().code(),
        book=FileStore(folder.path / "budget.ledger"),
        finish=finish,
    )
    made = site.client(folder.key(SharedKey), FileStore(folder.path / "protocol.state"))
    return replace(made, contribute=_discreet(site.contribute), answer=_discreet(site.answer))


def _discreet(step: Callable[P, T]) -> Callable[P, T]:
    """An error can quote a record, so its text goes to the site's own log and no further."""

    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return step(*args, **kwargs)
        except (Refused, Malformed):
            raise
        except Exception as error:
            log.error("Error: %s", error, exc_info=not isinstance(error, InputError))
            raise Refused("it failed, and its own log says why") from None

    return guarded


def _saved(result: "Result", folder: Folder) -> str:
    from leakgauge.api.report import Report

    report = Report(result.report, product=result.product, saved=result.saved)
    if result.saved:
        Report(result.report).save(folder.path / FULL_REPORT, overwrite=True)
    return f"{report}\n\nReport: {report.save(folder.path / RESULT, overwrite=True)}"

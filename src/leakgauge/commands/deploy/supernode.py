"""Start a site's Flower SuperNode so that it runs only the app that `deploy` gave it.

A stock SuperNode runs any app that the SuperLink sends, and any user of the server's machine can
submit one through the Control API. Flower's own check, `--trusted-entities`, needs signatures that
its SuperLink attaches only to apps from its hub. So this wraps the two calls by which a node learns
of a run and fetches its app. They are internal, which is why Flower is held to one minor version.

A site's start.sh runs this module, with the arguments of `flower-supernode`.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from leakgauge.commands.deploy import scripts
from leakgauge.commands.deploy.folder import FOLDER_VARIABLE, PartyFolder
from leakgauge.errors import InputError, printable, quote
from leakgauge.federated import flower
from leakgauge.federated.messages import log
from leakgauge.runtime.files import write_files

Connect = Callable[..., AbstractContextManager[tuple[Any, ...]]]


def pin_app(connect: Connect, app_hash: str) -> Connect:
    """Wrap Flower's connection to the SuperLink, so that no other app is stored or run."""
    from flwr.supercore.constant import TaskType
    from flwr.supercore.run import RunNotRunningException

    def refuse(found: str) -> NoReturn:
        log.error(
            "Refused an app that this site was not given: %s, with the SHA-256 %s wanted.",
            quote(found, width=200),
            app_hash,
        )
        # The node drops the message, and goes on waiting for its own app.
        raise RunNotRunningException

    @contextmanager
    def checked(*args: Any, **kwargs: Any) -> Iterator[tuple[Any, ...]]:
        with connect(*args, **kwargs) as (node, receive, send, get_run, get_fab, *rest):

            def own_run(run_id: int) -> Any:
                run = get_run(run_id)
                # The name and the version become the path that the code is loaded from.
                told = (run.fab_id, run.fab_version, run.fab_hash, run.primary_task_type)
                if told != (scripts.APP_ID, scripts.APP_VERSION, app_hash, TaskType.SERVER_APP):
                    refuse(" ".join(told))
                return run

            def own_app(claimed: str, run_id: int) -> Any:
                app = get_fab(claimed, run_id)
                if (found := hashlib.sha256(app.content).hexdigest()) != app_hash:
                    refuse(found)
                return app

            yield node, receive, send, own_run, own_app, *rest

    return checked


def prepare(folder: PartyFolder) -> str:
    """Write the node's login key if the site makes its own, and return the hash of its app."""
    if not (folder.path / scripts.NODE_KEY).exists():
        secret, _ = folder.party.identity.node_keys()
        write_files(folder.path, {scripts.NODE_KEY: secret}, private=True)
    try:
        return (folder.path / scripts.APP_HASH).read_text(encoding="utf-8").strip()
    except OSError as error:
        raise InputError(
            f"{scripts.APP_HASH} cannot be read ({error.strerror}). Restore it from the folder "
            "that deploy wrote."
        ) from None


def main() -> None:
    flower.disable_telemetry()
    try:
        app_hash = prepare(PartyFolder(Path(os.environ[FOLDER_VARIABLE])))
    except InputError as error:
        raise SystemExit(f"Error: {printable(str(error))}") from None
    loop: Any = import_module("flwr.supernode.start_client_internal")
    loop.http_request_response = pin_app(loop.http_request_response, app_hash)
    import_module("flwr.supernode.cli.flower_supernode").flower_supernode()


if __name__ == "__main__":
    main()

"""Where reference models train: on this machine's cores, or on a Dask cluster."""

import os
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from pathlib import Path
from pickle import PicklingError
from typing import Any, ClassVar

from joblib import Parallel, delayed

from leakgauge.errors import InputError, first_line, quote, require
from leakgauge.models.references.jobs import JobContext, JobResults, ReferenceJob, run_jobs
from leakgauge.models.user_code import own_module_files
from leakgauge.models.wire import is_loopback
from leakgauge.runtime.versions import versions

_WATCHDOG = "leakgauge watchdog"


@dataclass(frozen=True)
class LocalRunner:
    """Worker processes or, with one worker, this process."""

    workers: int

    def run(
        self, shared: JobContext, batches: Sequence[Sequence[ReferenceJob]]
    ) -> Generator[JobResults]:
        parallel = _pool(self.workers if len(batches) > 1 else 1)
        try:
            yield from parallel(
                delayed(_run_on_local_worker)(_SameImports(), shared, jobs, os.getpid())
                for jobs in batches
            )
        except (BrokenExecutor, PicklingError) as error:
            raise InputError(
                f"A worker process could not run the model, or ran out of memory "
                f"({first_line(error)}). Try --jobs 1."
            ) from error

    @contextmanager
    def preloading(self, modules: Sequence[str]) -> Iterator[None]:
        """Start the workers and have them import `modules`, while the caller does other work.

        A failure here is ignored, since `run` meets it again and reports it.
        """
        tasks = [delayed(_import)(modules, os.getpid())] * self.workers
        with ThreadPoolExecutor(1) as background:
            if self.workers > 1:
                background.submit(lambda: list(_pool(self.workers)(tasks)))
            yield


def _pool(workers: int) -> Parallel:
    # No memory maps: they would put the user's rows in a temporary file.
    return Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)


def _import(modules: Sequence[str], parent: int) -> None:
    _watch(parent)
    for module in modules:
        import_module(module)


class _SameImports:
    """Gives a worker this process's folder and import path, as a side effect of being unpickled.

    It goes before the recipe, which may need them. Workers outlive an audit, so they may have been
    started elsewhere, or have imported a module of the user's that has been edited since.
    """

    last: ClassVar[tuple[str, list[str], float]] = ("", [], 0.0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt_imports, (str(Path.cwd()), list(sys.path))


def _adopt_imports(folder: str, path: list[str]) -> None:
    last_folder, last_path, checked = _SameImports.last
    # A file's time stamp may lag behind the clock.
    _SameImports.last = folder, path, time.time() - 1
    os.chdir(folder)
    sys.path[:] = path
    invalidate_caches()
    own = own_module_files()
    edited = any(not file.exists() or file.stat().st_ctime >= checked for file in own.values())
    if edited or (folder, path) != (last_folder, last_path):
        for name in own:
            del sys.modules[name]


def _run_on_local_worker(
    _: object, shared: JobContext, jobs: Sequence[ReferenceJob], parent: int
) -> JobResults:
    _watch(parent)
    return run_jobs(shared, jobs)


def _watch(parent: int) -> None:
    watched = any(thread.name == _WATCHDOG for thread in threading.enumerate())
    if os.getppid() == parent and not watched:
        threading.Thread(
            target=_exit_with_parent, args=(parent,), name=_WATCHDOG, daemon=True
        ).start()


def _exit_with_parent(parent: int) -> None:
    """End this worker when the audit is killed, which gives it no chance to end us."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
# The schemes that are encrypted, and the one that never leaves the process.
_PROTECTED = ("tls", "wss", "inproc")


def check_address(address: str, what: str = "--scheduler") -> None:
    """Refuse an address that records would cross a network to reach without TLS.

    It goes by the text alone: no name is looked up, and no connection is tried.
    """
    require("dask", "distributed")
    from distributed.comm.addressing import parse_address, parse_host_port

    try:
        scheme, place = parse_address(address)
        if scheme in _PROTECTED or is_loopback(parse_host_port(place, 0)[0]):
            return
    except (TypeError, ValueError):
        raise InputError(f"{what} {quote(address)} must read like tls://host:8786.") from None
    raise InputError(
        f"{what} {quote(address)} is not on loopback and has no TLS, so anyone on the network "
        "could read the records or run code. Use tls:// with Dask's TLS settings or, on one "
        "machine, start the scheduler and the workers with --host 127.0.0.1."
    )


@contextmanager
def connect_to_cluster(address: str, wanted: Mapping[str, str]) -> Generator["DaskRunner"]:
    """Join the scheduler at `address`, whose workers must have the `wanted` versions."""
    check_address(address)
    from distributed import Client

    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except TypeError as error:
        raise InputError(
            f"--scheduler {quote(address)} needs Dask's TLS settings ({first_line(error)}). Set "
            "distributed.comm.tls.ca-file, client.cert and client.key in its configuration."
        ) from error
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {quote(address)} ({first_line(error)}). Check "
            "--scheduler, which reads like tls://host:8786."
        ) from error
    with client:
        _check_listeners(client)
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"The scheduler at {quote(address)} has had no worker for {_WORKER_SECONDS} s. "
                "Start one with: dask worker ADDRESS"
            ) from error
        yield DaskRunner(client, wanted)


def _check_listeners(client: Any) -> None:
    """Refuse a scheduler that also listens in the clear elsewhere, as on every interface."""
    try:
        # A lambda travels by value, so the scheduler imports nothing for it.
        addresses = client.run_on_scheduler(
            lambda dask_scheduler: [each.listen_address for each in dask_scheduler.listeners]
        )
    except Exception as error:
        raise InputError(
            f"The Dask scheduler did not say where it listens ({first_line(error)}). Give it the "
            "same versions of Python and Dask as this machine."
        ) from error
    for address in addresses:
        check_address(address, "The Dask scheduler's listening address")


@dataclass(frozen=True)
class DaskRunner:
    client: Any
    wanted: Mapping[str, str]

    @property
    def workers(self) -> int:
        return max(len(self.client.nthreads()), 1)

    def run(
        self, shared: JobContext, batches: Sequence[Sequence[ReferenceJob]]
    ) -> Generator[JobResults]:
        from distributed import as_completed

        # A scheduler that was reached on loopback can still have workers elsewhere.
        for worker in self.client.nthreads():
            check_address(worker, "The Dask worker at")
        run = uuid.uuid4().hex
        # The data is the argument of a task, and not scattered, so that it is sent once and the
        # scheduler can still give it out again after every worker that held it has died.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            data = self.client.submit(_unwrap, _Opaque(shared), key=f"leakgauge-data-{run}")
        futures = [
            self.client.submit(
                _run_on_dask_worker, data, _Opaque(jobs), self.wanted, key=f"reference-{run}-{i}"
            )
            for i, jobs in enumerate(batches)
        ]
        try:
            for future in as_completed(futures, loop=self.client.loop):
                yield future.result()
        except InputError:
            raise
        except (Exception, CancelledError) as error:
            raise InputError(
                f"The cluster could not train a reference model ({first_line(error)}). Check that "
                "its workers have enough memory, leakgauge, and the model's libraries and modules."
            ) from error
        finally:
            for future in (*futures, data):
                future.release()


class _Opaque:
    """Keeps Dask from taking a dataclass or a list apart in search of other tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unwrap(sealed: _Opaque) -> Any:
    return sealed.content


def _run_on_dask_worker(shared: JobContext, jobs: _Opaque, wanted: Mapping[str, str]) -> JobResults:
    have = versions(wanted)
    for name, version in wanted.items():
        if have.get(name) != version:
            raise InputError(
                f"A Dask worker has {name} {have.get(name, '(none)')} and this machine {version}, "
                "so its references could differ from the model. Install the same version."
            )
    return run_jobs(shared, jobs.content)

"""Training on this machine's cores."""

import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pickle import PicklingError

from joblib import Parallel, delayed

from leakgauge.core.errors import InputError, first_line
from leakgauge.models.references.work import Done, Job, Shared, train

_WATCHDOG = "leakgauge watchdog"


@dataclass(frozen=True)
class Local:
    """Worker processes or, with one worker, this process."""

    workers: int

    def run(self, shared: Shared, batches: Sequence[Sequence[Job]]) -> Generator[Done]:
        parallel = _pool(self.workers if len(batches) > 1 else 1)
        try:
            yield from parallel(delayed(_train)(shared, jobs, os.getpid()) for jobs in batches)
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


def _train(shared: Shared, jobs: Sequence[Job], parent: int) -> Done:
    _watch(parent)
    return train(shared, jobs)


def _watch(parent: int) -> None:
    watched = any(thread.name == _WATCHDOG for thread in threading.enumerate())
    if os.getppid() == parent and not watched:
        threading.Thread(target=_leave_with, args=(parent,), name=_WATCHDOG, daemon=True).start()


def _leave_with(parent: int) -> None:
    """End this worker when the audit is killed, which gives it no chance to end us."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)

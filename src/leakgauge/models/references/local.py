"""Training on this machine's cores."""

import os
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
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
        # No memory maps: they would put the user's rows in a temporary file.
        parallel = Parallel(
            self.workers if len(batches) > 1 else 1,
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,
        )
        try:
            yield from parallel(delayed(_train)(shared, jobs, os.getpid()) for jobs in batches)
        except (BrokenExecutor, PicklingError) as error:
            raise InputError(
                f"A worker process could not run the model, or ran out of memory "
                f"({first_line(error)}). Try --jobs 1."
            ) from error


def _train(shared: Shared, jobs: Sequence[Job], parent: int) -> Done:
    watched = any(thread.name == _WATCHDOG for thread in threading.enumerate())
    if os.getppid() == parent and not watched:
        threading.Thread(target=_leave_with, args=(parent,), name=_WATCHDOG, daemon=True).start()
    return train(shared, jobs)


def _leave_with(parent: int) -> None:
    """End this worker when the audit is killed, which gives it no chance to end us."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)

"""Running the audit's own computations side by side."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController, threadpool_limits

T = TypeVar("T")
Map: TypeAlias = Callable[..., Iterator[Any]]


def worker_count(jobs: int | None) -> int:
    """`jobs`, or every core that this process may use."""
    return int(effective_n_jobs(jobs or -1))


@contextmanager
def limit_threads(jobs: int | None) -> Iterator[None]:
    """Keep numerical libraries to `jobs` threads, if a number is given."""
    if jobs in (None, -1):
        yield
        return
    # torch keeps its own count. It is never imported here.
    torch = sys.modules.get("torch")
    before = torch.get_num_threads() if torch else 1
    with threadpool_limits(jobs):
        try:
            if torch:
                torch.set_num_threads(jobs)
            yield
        finally:
            if torch:
                torch.set_num_threads(before)


@contextmanager
def one_thread() -> Iterator[None]:
    """Run users' models on one thread, so that results do not depend on the number of cores.

    Their warnings are dropped: the same one would come from every reference.
    """
    with limit_threads(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def thread_map(jobs: int | None) -> Iterator[Map]:
    """A `map` that runs in up to `jobs` threads, for NumPy and SciPy work that frees the GIL."""
    if worker_count(jobs) == 1:
        yield map
        return
    with ThreadPoolExecutor(worker_count(jobs)) as executor:
        yield executor.map


def run_in_threads(tasks: Sequence[Callable[[], T]], jobs: int | None) -> list[T]:
    """Each task's result, computed in threads that keep OpenMP to one thread each.

    OpenMP threads spin while they wait, which makes small boosted fits tens of times slower on a
    machine that has other work.
    """

    openmp = ThreadpoolController().select(user_api="openmp")

    def run(task: Callable[[], T]) -> T:
        with openmp.limit(limits=1):
            return task()

    executor = ThreadPoolExecutor(worker_count(jobs))
    try:
        return list(executor.map(run, tasks))
    finally:
        executor.shutdown(cancel_futures=True)

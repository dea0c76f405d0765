"""Training reference models, several at once."""

import warnings
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from pickle import PicklingError

from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from leakgauge.core.arrays import Ints
from leakgauge.core.errors import InputError, first_line
from leakgauge.core.progress import Progress
from leakgauge.core.records import Records
from leakgauge.core.signals import Signals, class_signals
from leakgauge.core.threads import worker_count
from leakgauge.models.base import Recipe, outputs_of


@dataclass(frozen=True)
class Job:
    """One model to train: its rows and its seed."""

    rows: Ints
    seed: int


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains copies of one recipe and keeps only their signals."""

    recipe: Recipe
    jobs: int | None
    progress: Progress

    def train(self, pool: Records, work: Sequence[Job], scored: Ints, step: str) -> list[Signals]:
        """The signals of each job's model on the `scored` rows of `pool`."""
        done: dict[int, Signals] = {}
        self.progress(step, 0, len(work))
        workers = min(worker_count(self.jobs), len(work))
        # No memory maps: they would put the user's rows in a temporary file.
        parallel = Parallel(workers, return_as="generator_unordered", max_nbytes=None)
        tasks = (delayed(_train)(self.recipe, pool, job, scored, i) for i, job in enumerate(work))
        try:
            for index, signals in parallel(tasks):
                done[index] = signals
                self.progress(step, len(done), len(work))
        except (BrokenExecutor, PicklingError) as error:
            raise InputError(
                f"A worker process could not run the model, or ran out of memory "
                f"({first_line(error)}). Try --jobs 1."
            ) from error
        return [done[index] for index in range(len(work))]


def _train(
    recipe: Recipe, pool: Records, job: Job, scored: Ints, index: int
) -> tuple[int, Signals]:
    # One thread each, so that the result does not depend on the number of workers.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = recipe.fit(pool.take(job.rows), job.seed)
            records = pool.take(scored)
            return index, class_signals(outputs_of(model, records), records.y)
        except Exception as error:
            raise InputError(
                f"Reference model {index + 1} failed ({first_line(error)}). The model must be "
                f"able to train on any {len(job.rows):,} of the records and to predict the rest."
            ) from error

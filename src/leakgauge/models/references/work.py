"""Training reference models, as it happens inside whichever process does it."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from leakgauge.core.arrays import Ints
from leakgauge.core.errors import InputError, first_line, lack_of_memory
from leakgauge.core.records import Records
from leakgauge.core.signals import Signals
from leakgauge.core.threads import one_thread
from leakgauge.models.base import Recipe, Stackable, signals_of
from leakgauge.models.filters import FULL, OutputFilter

# Seeds and thread limits belong to the whole process, and a cluster's worker may have threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What all the models of one step have in common.

    Attributes:
        scored: The rows of `pool` to give signals for.
        weights: Whether the attacker has the weights.
        shown: The filter that every output passes.
        copies: How many changed copies of each record are asked about.
    """

    recipe: Recipe
    pool: Records
    scored: Ints
    weights: bool
    shown: OutputFilter = FULL
    copies: int = 0


@dataclass(frozen=True)
class Job:
    """One model to train: its number, its rows of the pool, and its seed."""

    index: int
    rows: Ints
    seed: int


Done = dict[int, Signals]


def train(shared: Shared, jobs: Sequence[Job]) -> Done:
    """The signals of each job's model. Several jobs at once need a stackable recipe."""
    recipe, first = shared.recipe, jobs[0]
    with _ONE_AT_A_TIME, isolated(first.seed):
        try:
            sets = [shared.pool.take(job.rows) for job in jobs]
            if isinstance(recipe, Stackable):
                models = recipe.fit_together(sets, [job.seed for job in jobs])
            else:
                models = [recipe.fit(sets[0], first.seed)]
            del sets
            records = shared.pool.take(shared.scored)
            return {
                job.index: signals_of(
                    m,
                    None,
                    records,
                    weights=shared.weights,
                    shown=shared.shown,
                    copies=shared.copies,
                )
                for job, m in zip(jobs, models, strict=True)
            }
        except InputError:
            raise
        except Exception as error:
            # An error's cause does not travel back from a worker process.
            if cause := lack_of_memory(error):
                raise MemoryError(first_line(cause)) from error
            raise InputError(
                f"Reference model {first.index + 1} failed ({first_line(error)}). The model must "
                f"be able to train on any {len(first.rows):,} of the records and predict the rest."
            ) from error


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """One thread, and the global generators that users' code may draw from seeded and put back."""
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        with one_thread():
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002

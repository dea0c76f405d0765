"""Training reference models, as it happens inside whichever process does it."""

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line, lack_of_memory
from leakgauge.models.base import Model, Recipe, StackableRecipe, compute_signals, predict_outputs
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.models.signals import Signals
from leakgauge.runtime.parallel import one_thread
from leakgauge.stats.arrays import Ints

# Seeds and thread limits belong to the whole process, and a cluster's worker may have threads.
_ONE_AT_A_TIME = threading.Lock()

LEFT_OUT = "left_out"

FileAttack: TypeAlias = Callable[[Model, Records, Ints], Signals]
"""From a model, a list of candidates and the rows of it that were trained on, to their scores."""


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """What all the models of one step have in common.

    Attributes:
        scored: The rows of `pool` to give signals for.
        weights: Whether the attacker has the weights.
        shown: The filter that every output passes.
        copies: How many changed copies of each record are asked about.
        read_file: The attacks on a model's file, for the jobs that ask for them.
    """

    recipe: Recipe
    pool: Records
    scored: Ints
    weights: bool
    shown: OutputFilter = FULL
    copies: int = 0
    read_file: FileAttack | None = None


@dataclass(frozen=True)
class ReferenceJob:
    """One model to train: its number, its rows of the pool, its seed, and if its file is read.

    Attributes:
        predict_left_out: Also give, as `LEFT_OUT`, its unfiltered outputs for the scored rows that
            it did not train on, in their order.
    """

    index: int
    rows: Ints
    seed: int
    read: bool = False
    predict_left_out: bool = False


JobResults = dict[int, Signals]


def run_jobs(shared: JobContext, jobs: Sequence[ReferenceJob]) -> JobResults:
    """The signals of each job's model. Several jobs at once need a stackable recipe."""
    recipe, first = shared.recipe, jobs[0]
    errors = reference_errors(first.index, len(first.rows))
    with _ONE_AT_A_TIME, isolate_randomness(first.seed), errors:
        sets = [shared.pool.take(job.rows) for job in jobs]
        if isinstance(recipe, StackableRecipe):
            models = recipe.fit_together(sets, [job.seed for job in jobs])
        else:
            models = [recipe.fit(sets[0], first.seed)]
        del sets
        records = shared.pool.take(shared.scored)
        pairs = zip(jobs, models, strict=True)
        return {job.index: _signals(model, job, records, shared) for job, model in pairs}


@contextmanager
def reference_errors(index: int, rows: int) -> Iterator[None]:
    """Turn a failure of the reference model at `index` into an error that the user can act on."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # An error's cause does not travel back from a worker process.
        if cause := lack_of_memory(error):
            raise MemoryError(first_line(cause)) from error
        raise InputError(
            f"Reference model {index + 1} failed ({first_line(error)}). The model must be able to "
            f"train on any {rows:,} of the records and predict the rest. If a class has only "
            "a few records, merge it or leave them out."
        ) from error


def _signals(model: Model, job: ReferenceJob, records: Records, shared: JobContext) -> Signals:
    signals = compute_signals(
        model, None, records, weights=shared.weights, shown=shared.shown, copies=shared.copies
    )
    if job.predict_left_out:
        left_out = np.flatnonzero(~np.isin(shared.scored, job.rows))
        # A model may refuse to predict for no rows.
        outputs = predict_outputs(model, records.take(np.append(left_out, 0)))
        signals = {**signals, LEFT_OUT: outputs[:-1]}
    if not (job.read and shared.read_file):
        return signals
    read = shared.read_file(model, shared.pool, job.rows)
    return {**signals, **{name: scores[shared.scored] for name, scores in read.items()}}


@contextmanager
def isolate_randomness(seed: int) -> Iterator[None]:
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

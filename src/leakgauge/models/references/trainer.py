"""Getting each reference's signals: from the cache, or by training it here or on a cluster."""

import hashlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from leakgauge.data.records import Records
from leakgauge.models.base import Recipe, StackableRecipe
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.models.references.cache import ReferenceCache
from leakgauge.models.references.jobs import FileAttack, JobContext, JobResults, ReferenceJob
from leakgauge.models.signals import Signals
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats.arrays import Floats, Ints


class Runner(Protocol):
    """A place to train."""

    @property
    def workers(self) -> int: ...

    def run(
        self, shared: JobContext, batches: Sequence[Sequence[ReferenceJob]]
    ) -> Generator[JobResults]:
        """Each batch's result, as it is finished."""


@dataclass(frozen=True, kw_only=True)
class ReferenceTrainer:
    """Trains copies of one recipe and keeps only their signals.

    Attributes:
        weights: Whether the attacker has the weights.
        shown: The filter that every output passes.
        copies: How many changed copies of each record are asked about.
        read_file: The attacks on a model's file, for the jobs that ask for them.
        own_code: Whether the recipe runs code of the user's.
        tally: How many models were "trained" and how many "cached" so far.
    """

    recipe: Recipe
    runner: Runner
    cache: ReferenceCache | None
    weights: bool
    progress: Progress
    shown: OutputFilter = FULL
    copies: int = 0
    read_file: FileAttack | None = None
    own_code: bool = False
    tally: Counter[str] = field(default_factory=Counter)

    def for_target(self, outputs: Floats) -> Self:
        """Tie the cache to these outputs, if the recipe can read what no fingerprint sees."""
        if not (self.cache and self.own_code):
            return self
        digest = hashlib.sha256(np.ascontiguousarray(outputs).data).hexdigest()
        identity = {**self.cache.identity, "target": digest}
        return replace(self, cache=replace(self.cache, identity=identity))

    def train(
        self, pool: Records, jobs: list[ReferenceJob], scored: Ints, step: str
    ) -> list[Signals]:
        """The signals of each job's model on the `scored` rows of `pool`."""
        shared = JobContext(
            recipe=self.recipe,
            pool=pool,
            scored=scored,
            weights=self.weights,
            shown=self.shown,
            copies=self.copies,
            read_file=self.read_file,
        )
        keys = self.cache.keys(shared, jobs) if self.cache else {}
        done = {i: s for i, key in keys.items() if self.cache and (s := self.cache.get(key))}
        missing = [job for job in jobs if job.index not in done]
        self.tally.update(cached=len(done), trained=len(missing))
        for index, signals in self._run(shared, missing, step):
            if self.cache:
                self.cache.put(keys[index], signals)
            done[index] = signals
        return [done[job.index] for job in jobs]

    def _run(
        self, shared: JobContext, jobs: list[ReferenceJob], step: str
    ) -> Iterator[tuple[int, Signals]]:
        if not jobs:
            return
        workers, batches = self.runner.workers, self._batches(shared.pool, jobs)
        started, count, expected = time.monotonic(), 0, 0.0
        self.progress(ProgressStep(step, 0, len(jobs)))
        with closing(self.runner.run(shared, batches)) as results:
            for finished, result in enumerate(results, 1):
                yield from result.items()
                count += len(result)
                elapsed = time.monotonic() - started
                # Workers finish their batches in rounds, and the first of each sets the pace.
                if (finished - 1) % workers == 0:
                    pace = elapsed / math.ceil(finished / workers)
                    expected = pace * math.ceil(len(batches) / workers)
                self.progress(ProgressStep(step, count, len(jobs), expected - elapsed))

    def _batches(self, pool: Records, jobs: list[ReferenceJob]) -> list[list[ReferenceJob]]:
        """The jobs in groups that train together, small enough to keep every worker busy."""
        if not isinstance(self.recipe, StackableRecipe):
            return [[job] for job in jobs]
        alike: dict[tuple[Hashable, int], list[ReferenceJob]] = defaultdict(list)
        for job in jobs:
            alike[self.recipe.stacking(pool, len(job.rows))].append(job)
        fair = math.ceil(len(jobs) / self.runner.workers)
        return [
            group[start : start + min(most, fair)]
            for (_, most), group in alike.items()
            for start in range(0, len(group), min(most, fair))
        ]

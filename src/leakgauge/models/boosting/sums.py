"""The data holder's half of boosting: sums by leaf or bin, for a batch of tree structures.

Nothing else in boosting reads a record. The sums of several sites add up to those of their pooled
records, provided that no person is at two of them.
"""

from typing import Literal, TypeAlias

import numpy as np

from leakgauge.data.records import Records
from leakgauge.dp import bounded_sums
from leakgauge.models.boosting.bins import Binning
from leakgauge.models.boosting.trees import Objective, Round, Split, add_trees, route
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import FrozenModel

Purpose: TypeAlias = Literal["class balance", "splits", "leaves", "calibration"]


class Query(FrozenModel):
    """A division of the records into cells: a tree's leaves, each cut by `column`'s bins if set."""

    splits: tuple[Split, ...] = ()
    column: int | None = None

    def cells(self, binning: Binning) -> int:
        bins = 1 if self.column is None else binning.columns[self.column].size
        return bins << len(self.splits)

    def cell_of(self, codes: Ints, binning: Binning) -> Ints:
        leaf = route(self.splits, codes)
        if self.column is None:
            return leaf
        return np.asarray(leaf * binning.columns[self.column].size + codes[self.column])


class SumRequest(FrozenModel):
    """What one round asks of the data.

    The answer has a column for each cell of each query in turn. Its rows are the classes' counts
    for the class balance, and otherwise the `Objective.terms` under the model so far.
    """

    purpose: Purpose
    queries: tuple[Query, ...]
    base: tuple[float, ...]
    rounds: tuple[Round, ...] = ()
    """With `base`, the model so far."""
    class_weights: tuple[float, ...] = ()
    clip: float | None = None
    """The most that one unit may move each query's sums, as a Euclidean norm."""
    noise: float = 0.0
    """The noise that the total needs before anyone sees it, in units of `clip`."""

    @property
    def spread(self) -> float:
        """The standard deviation of the noise on each sum."""
        return self.noise * (self.clip or 0.0)

    def shape(self, binning: Binning, objective: Objective) -> tuple[int, int]:
        """Return the shape of the answer."""
        counts = self.purpose == "class balance"
        rows = len(objective.classes or ()) if counts else 2 * objective.outputs
        return rows, sum(query.cells(binning) for query in self.queries)


class Site:
    """One holder's binned records, which answer requests with exact sums. It adds no noise."""

    def __init__(self, records: Records, binning: Binning, objective: Objective) -> None:
        self.binning, self.objective, self.units = binning, objective, records.units
        self.codes, self.targets = binning.codes(records.x), objective.targets(records)
        self._added = np.zeros((objective.outputs, len(records)))
        self._applied: tuple[Round, ...] = ()

    def sums(self, request: SumRequest) -> Floats:
        terms = self.terms(request)
        parts = []
        for query in request.queries:
            cell, cells = self.divide(query)
            parts.append(bounded_sums.bounded_sums(cell, terms, cells, self.units, request.clip))
        return np.concatenate(parts, axis=1)

    def divide(self, query: Query) -> tuple[Ints, int]:
        """Return each record's cell, and the number of cells."""
        return query.cell_of(self.codes, self.binning), query.cells(self.binning)

    def terms(self, request: SumRequest) -> Floats:
        """Return what each record adds to its cell, before clipping."""
        if request.purpose == "class balance":
            classes = np.arange(len(self.objective.classes or ()))
            return np.asarray(self.targets == classes[:, None], dtype=float)
        # The scores are kept between requests, so that each tree is applied once.
        if request.rounds[: len(self._applied)] != self._applied:
            self._added[:], self._applied = 0, ()
        add_trees(self._added, request.rounds[len(self._applied) :], self.codes)
        self._applied = request.rounds
        scores = self._added + np.array(request.base)[:, None]
        return self.objective.terms(scores, self.targets, request.class_weights)

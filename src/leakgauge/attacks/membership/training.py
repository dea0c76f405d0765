"""Fitting an attack's classifier on the references, so that it can be judged on them too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from leakgauge.attacks.membership.view import Scorer, View, rehearsal, rehearsals
from leakgauge.core.arrays import Floats, Ints, Values
from leakgauge.core.seeds import stream, subseed
from leakgauge.core.threads import side_by_side
from leakgauge.data.splits import deal_units, sample


@dataclass(frozen=True, kw_only=True)
class Learner:
    """A boosted classifier on some inputs.

    Attributes:
        inputs: Columns that vary by target, by record or by both.
        calibrated: Whether the inputs draw on the references.
        examples: The most examples (records times references) worth fitting on.
    """

    inputs: Callable[[View], Sequence[Values]]
    calibrated: bool
    rounds: int
    leaves: int
    examples: int

    def train(self, view: View, seed: int, jobs: int | None) -> tuple[Scorer, Floats]:
        """A scorer for any target, and the scores with each reference as the target.

        One classifier is fitted on each half of the records and rehearsed on the other half.
        """
        rng = stream(seed, "scorer folds")
        fold = deal_units(view.labels, view.units, 2, rng)
        halves = [np.flatnonzero(fold == half) for half in (0, 1)]
        most = self.examples // len(view.references)
        fits = [partial(self._fit, view, sample(rows, most, rng), seed) for rows in halves]
        classifiers = side_by_side(fits, jobs)

        def rehearse(block: int) -> Floats:
            table = self._table(rehearsal(view, block))
            scores = np.empty(table.shape[:-1])
            for classifier, rows in zip(classifiers, reversed(halves), strict=True):
                scores[:, rows] = _log_odds(classifier, table[:, rows])
            return scores

        def without(real: View, block: int) -> Floats:
            """Score with one block fewer, as in rehearsal."""
            table = self._table(replace(real, references=real.references.without(block)))
            return np.asarray(np.mean([_log_odds(each, table) for each in classifiers], axis=0))

        def scorer(real: View) -> Floats:
            blocks = real.references.blocks[: None if self.calibrated else 1]
            scores = side_by_side([partial(without, real, block) for block in blocks], jobs)
            return np.asarray(np.mean(scores, axis=0))

        blocks = view.references.blocks
        return scorer, np.concatenate(side_by_side([partial(rehearse, b) for b in blocks], jobs))

    def _table(self, view: View) -> Floats:
        """The inputs by target, record and column."""
        return np.stack(np.broadcast_arrays(*self.inputs(view)), axis=-1, dtype=np.float64)

    def _fit(self, view: View, rows: Ints, seed: int) -> HistGradientBoostingClassifier:
        table = np.concatenate([self._table(practice)[:, rows] for practice, _ in rehearsals(view)])
        return HistGradientBoostingClassifier(
            max_iter=self.rounds,
            learning_rate=8 / self.rounds,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=40,
            l2_regularization=5.0,
            early_stopping=False,
            random_state=subseed(seed, "scorer"),
        ).fit(table.reshape(-1, table.shape[-1]), view.references.included[:, rows].ravel())


def _log_odds(classifier: HistGradientBoostingClassifier, table: Floats) -> Floats:
    flat = classifier.decision_function(table.reshape(-1, table.shape[-1]))
    return np.asarray(flat).reshape(table.shape[:-1])

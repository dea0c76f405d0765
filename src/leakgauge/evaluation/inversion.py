"""Evaluating model inversion: how closely the input rebuilt for each class matches real records."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from leakgauge.data.domain import FeatureDomain
from leakgauge.data.records import Features, Records
from leakgauge.data.splits import sample_rows
from leakgauge.messages import Message
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream

_MOST_VALUES = 50_000_000
# An odd record is unlike its class, so without this even noise could count as recovering it.
_CLOSE = 0.8
CRITERION = Message("evaluation.inversion_criterion", threshold=_CLOSE)


@dataclass(frozen=True, kw_only=True)
class RecordMatcher:
    """Compares rebuilt inputs with real records, by cosine similarity around their common mean.

    Attributes:
        classes: Those that have a training record. Every figure is a share or a mean of them.
        paired: As many records of each class from one set as from the other.
    """

    space: FeatureDomain
    records: Records
    member: Mask
    vectors: Floats
    centre: Floats
    classes: Ints
    paired: Mask

    @classmethod
    def of(cls, pool: Records, member: Mask, space: FeatureDomain, seed: int) -> Self:
        """Draw the records to match against from a shuffled pool, whose `member` rows trained."""
        rng = stream(seed, "lineup")
        rows = sample_rows(np.arange(len(member)), _MOST_VALUES // max(space.width, 1), rng)
        records, member = pool.take(rows), member[rows]
        vectors = _vectors(space, records.x)
        centre = vectors.mean(axis=0)
        # The pool is shuffled, so the first of a class are a random few.
        place = pd.Series(rows).groupby([records.y, member]).cumcount().to_numpy()
        width = int(records.y.max()) + 1
        counts = [np.bincount(records.y[side], minlength=width) for side in (member, ~member)]
        return cls(
            space=space,
            records=records,
            member=member,
            vectors=vectors - centre,
            centre=centre,
            classes=np.flatnonzero(counts[0]),
            paired=place < np.minimum(*counts)[records.y],
        )

    def vectors_of(self, rebuilt: Features) -> Floats:
        """Turn the inputs rebuilt for the model's classes into a centred vector for `classes`."""
        return np.asarray(_vectors(self.space, rebuilt)[self.classes] - self.centre)

    def class_means(self, side: Mask) -> Floats:
        """Return each class's mean vector over the records in `side`, or NaN if it has none."""
        own = (self.records.y == self.classes[:, None]) & side
        counts = own.sum(axis=1, keepdims=True)
        return np.asarray(own.astype(np.float32) @ self.vectors / np.where(counts, counts, np.nan))

    def similarity(self, guesses: Floats) -> Floats:
        """Return the cosine similarity of each class's guess (a row) to each record."""
        return np.asarray(_unit(guesses) @ self.vectors.T / self._lengths)

    @cached_property
    def _lengths(self) -> Floats:
        return np.asarray(np.maximum(np.linalg.norm(self.vectors, axis=1), 1e-12))

    def score(self, guesses: Floats) -> dict[str, Estimate]:
        """Measure how well each class's guess matches training records, and holdout records.

        A row of NaN is a class that has no guess.
        """
        made = ~np.isnan(guesses).any(axis=1)
        guesses, y, member = np.nan_to_num(guesses), self.records.y, self.member
        similar, own = self.similarity(guesses), y == self.classes[:, None]
        recovered = self._recovered(guesses, similar, own)

        def matched(side: Mask) -> Estimate:
            counted = made & (own & side).any(axis=1)
            nearest = y[np.where(side, similar, -np.inf).argmax(axis=1)]
            return intervals.proportion(
                int((nearest == self.classes)[counted].sum()), counted.sum()
            )

        def best(side: Mask) -> Floats:
            closest = np.where(own & side & self.paired, similar, -np.inf).max(axis=1)
            return np.asarray(closest[made & np.isfinite(closest)])

        def share(side: Mask) -> Estimate:
            hits = np.asarray((recovered & side).any(axis=1))[made & (own & side).any(axis=1)]
            return intervals.proportion(int(hits.sum()), len(hits))

        return {
            "match_rate": matched(member),
            "holdout_match_rate": matched(~member),
            "similarity": intervals.mean(best(member)),
            "holdout_similarity": intervals.mean(best(~member)),
            "recovered": share(member),
            "holdout_recovered": share(~member),
        }

    def _recovered(self, guesses: Floats, similar: Floats, own: Mask) -> Mask:
        found = np.zeros_like(own)
        for k, rows in enumerate(map(np.flatnonzero, own)):
            records = self.vectors[rows]
            rest = _unit(records.sum(axis=0) - records)
            typical = np.maximum(rest @ _unit(guesses[k]), (rest * _unit(records)).sum(axis=1))
            found[k, rows] = similar[k, rows] > np.maximum(typical, _CLOSE)
        return found


def _vectors(space: FeatureDomain, x: Features) -> Floats:
    """Pixels keep the scale in which a picture is seen. A table's numbers are standardised."""
    matrix = space.matrix(space.read(x))
    pixels = len(space.shape) > 1 and matrix.shape[1] == len(space.spread)
    return np.asarray(matrix * space.spread if pixels else matrix, dtype=np.float32)


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))

"""Whether the numbers in a model's file follow from the rows that it is said to be fitted on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from leakgauge.attacks.membership.equations import draws, linear_equations
from leakgauge.models.candidates import Candidates
from leakgauge.models.inspection.linear import Stationarity
from leakgauge.models.trees.ensemble import Statistic, Tree
from leakgauge.stats.arrays import Floats, Mask

TrainingSetFit: TypeAlias = Literal["holds", "other_rows", "other_values", "all_rows", "swapped"]
"""`other_values`: counts hold and values do not. `swapped`: it was fitted on the holdout."""

# A misfit is about the share of rows that differ. Trees that sample their rows, and optimisers,
# leave some even when none does.
_EXACT, _APPROXIMATE = 0.01, 0.25
_MOST_OVERFULL, _ROUGH_COUNT = 0.002, 0.05
_SIGMAS = 5
_DECLARED, _HOLDOUT, _ALL = range(3)


@dataclass
class _Misfit:
    """How far one statistic is from what the declared rows, the holdout and both would give.

    Each equation is scaled to unit length, so `explained` counts each one at most once.
    """

    unexplained: Floats = field(default_factory=lambda: np.zeros(3))
    beyond_rounding: Floats = field(default_factory=lambda: np.zeros(3))
    explained: Floats = field(default_factory=lambda: np.zeros(3))
    sampling: Floats = field(default_factory=lambda: np.zeros(3))
    chance: Floats = field(default_factory=lambda: np.zeros(3))
    exact: bool = True
    optimised: bool = False

    def add(self, residual: Floats, length: Floats, sampling: Floats, error: Floats) -> None:
        """Add equations. The arrays have a column for each, and all but `error` a row a set."""
        scale = 1 / (length[_ALL] + error**2)
        slack = (np.abs(residual) - _SIGMAS * error).clip(0)
        self.unexplained += ((residual**2 - sampling - error**2) * scale).clip(max=1e4).sum(axis=1)
        self.beyond_rounding += ((slack**2 - sampling) * scale).clip(max=1e4).sum(axis=1)
        self.explained += length @ scale
        self.sampling += sampling @ scale
        self.chance += 2 * ((sampling * scale) ** 2).sum(axis=1)

    @property
    def sampled(self) -> bool:
        return bool(self.sampling.any())

    def allowed(self, rows: int) -> float:
        """The largest misfit that the right rows can give."""
        loose = self.sampled or self.optimised
        # A split is chosen where its sample happens to differ, so sampling's effect is not exact.
        bias = _APPROXIMATE * self.sampling[rows] + _SIGMAS * np.sqrt(self.chance[rows])
        return float(bias / max(self.explained[rows], 1e-9) + (_APPROXIMATE if loose else _EXACT))

    def fits(self, rows: int) -> bool:
        return bool(self.beyond_rounding[rows] <= self.allowed(rows) * self.explained[rows])

    def level(self, rows: int) -> float:
        return float(self.unexplained[rows] / max(self.explained[rows], 1e-9))


class FileConsistency:
    """Compares one tree model or linear model with the `declared` training rows.

    Args:
        given: The candidates as the model met them.
        rows: The number of training rows, if the file gives it.
    """

    def __init__(self, declared: Mask, given: Candidates, rows: int | None = None) -> None:
        self._declared, self._rows = declared, rows
        self._subset, self._altered, self._most = given.subset, given.altered, given.most
        self._misfits: dict[Statistic, _Misfit] = defaultdict(_Misfit)
        self._leaves, self._overfull = 0, np.zeros(3)
        self._stored = self._expected = 0.0

    def add_tree(self, tree: Tree) -> None:
        """Compare the sums in a tree's leaves with what each set of rows would give."""
        for sums in tree.sums:
            size, (mean, variance) = len(sums.total), draws(sums, tree.bag)
            declared = self._declared if sums.candidate is None else self._declared[sums.candidate]
            cell = sums.group + size * ~declared

            def by_set(terms: Floats, cell: Floats = cell, size: int = size) -> Floats:
                sides = np.bincount(cell, terms, 2 * size).reshape(2, size)
                return np.vstack([sides, sides.sum(axis=0)])

            expected, length = by_set(mean * sums.term), by_set((mean * sums.term) ** 2)
            sampled = bool(np.any(variance))
            sampling = by_set(variance * sums.term**2) if sampled else np.zeros_like(length)
            known = np.isfinite(sums.total) & (length[_ALL] > 0)
            error = np.broadcast_to(sums.error, size) + 1e-6 * np.abs(sums.total)
            misfit = self._misfits[sums.statistic]
            misfit.add(
                (sums.total - expected)[:, known],
                length[:, known],
                sampling[:, known],
                error[known],
            )
            misfit.exact &= sums.exact
            if sums is tree.sums[0] and sums.exact and sums.statistic in ("count", "weight"):
                # However rows were sampled, a leaf cannot hold more than all that reach it.
                leaves = tree.left < 0
                room = by_set(sums.term)[:, leaves] * (1 + 1e-3) + 1e-6
                self._leaves += int(leaves.sum())
                self._overfull += (sums.total[leaves] > room).sum(axis=1)
                self._stored += float(np.nansum(sums.total[leaves]))
                self._expected += float(expected[_DECLARED].sum())

    def add_linear(self, model: Stationarity) -> None:
        """Compare a linear model's optimality conditions with what each set of rows would give."""
        equations, misfit = linear_equations(model, decorrelate=False), self._misfits["gradient"]
        sets = np.array([self._declared, ~self._declared, np.ones(len(self._declared))])
        residual = np.array([equations.total - equations.matrix.times(rows) for rows in sets])
        length = np.array([equations.matrix.squared_times(rows) for rows in sets])
        misfit.add(residual, length, np.zeros_like(length), np.sqrt(equations.error))
        misfit.exact, misfit.optimised = model.exact, model.error > 0

    @property
    def share_used(self) -> float:
        """The share of the training set that the model was fitted on, by the file's counts."""
        if not (self._subset and self._expected):
            return 1.0
        return float(np.clip(self._stored / self._expected, 0.05, 1))

    @property
    def noise(self) -> dict[Statistic, float]:
        """For each statistic that is not exact, its misfit to the nearest power of two.

        This is all that the attack learns from the declared rows. It stands for an attacker's
        knowledge of the training procedure, who would get it from a trial on data of their own.
        """
        trusted = self.fit == "holds" or self._subset
        return {
            name: float(2 ** np.round(np.log2(level)))
            for name, misfit in self._misfits.items()
            if (level := misfit.level(_DECLARED)) > 0
            and (self._altered or not (misfit.exact and (trusted or misfit.fits(_DECLARED))))
        }

    @property
    def fit(self) -> TrainingSetFit | None:
        """Which rows the model seems fitted on, or None if no number is exact enough to tell."""
        exact = [misfit for misfit in self._misfits.values() if misfit.exact]
        if self._subset or self._altered or not exact:
            return self._rough_fit()
        # Splits are chosen by the sampled rows' values, so only the first sum can be tested.
        exact = exact[:1] if exact[0].sampled else exact
        if self._fits(exact, _DECLARED):
            return "holds" if exact[0].allowed(_DECLARED) < 1 else None
        if "count" in self._misfits and self._fits([self._misfits["count"]], _DECLARED):
            return "other_values"
        # Class weights and starting scores were replayed for the declared rows, so only the first
        # statistic, as a rule a count, can be held to another set.
        if self._fits(exact[:1], _ALL):
            return "all_rows"
        swapped = not exact[0].optimised and self._fits(exact[:1], _HOLDOUT)
        return "swapped" if swapped else "other_rows"

    def _rough_fit(self) -> TrainingSetFit | None:
        """Judge a file whose equations need not hold, by its row count or its fit to all rows."""
        size, routed = int(self._declared.sum()), self._leaves > 0 and not self._altered
        if self._rows:
            excess = self._rows / size / self._most - 1 - _EXACT - 2 / size
        elif self._expected and (routed or "count" in self._misfits):
            excess = self._stored / self._expected / self._most - 1 - _ROUGH_COUNT
        else:
            excess = 0.0
        if excess > 0:
            return "all_rows" if not routed or self._has_room(_ALL) else "other_rows"
        if routed:
            return "holds" if self._has_room(_DECLARED) else "other_rows"
        rough = self._misfits.get("gradient") or self._misfits.get("value")
        far = rough and rough.level(_DECLARED) > max(_APPROXIMATE, 100 * abs(rough.level(_ALL)))
        return "all_rows" if far else None

    def _has_room(self, rows: int) -> bool:
        return bool(self._overfull[rows] <= _MOST_OVERFULL * self._leaves)

    def _fits(self, misfits: Sequence[_Misfit], rows: int) -> bool:
        size = (self._declared.sum(), (~self._declared).sum(), len(self._declared))[rows]
        counted = self._rows is None or abs(self._rows - size) <= _EXACT * size
        sampled = misfits[0].sampled
        return (
            counted and all(m.fits(rows) for m in misfits) and (not sampled or self._has_room(rows))
        )

"""Model extraction (Tramèr et al. 2016): copying a model through its answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.extmath import randomized_svd

from leakgauge.attacks.queries import Oracle, batch_rows, floor_log_probabilities
from leakgauge.data.domain import WIDEST_TABLE, DomainPoints, FeatureDomain
from leakgauge.data.perturbations import perturb
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.seeds import stream, subseed

Predictor: TypeAlias = Callable[[Floats], Floats]
"""From rows of `FeatureDomain.matrix` to log-probabilities, or to one column of numbers."""

SurrogateLearner: TypeAlias = Callable[[Floats, Floats, int], Predictor]
"""Fits a surrogate from encoded rows, the model's outputs for them and a seed."""

_ITERATIONS, _PENALTY = 150, 1e-3
# In a regression an answer within this many standard deviations of the model's agrees with it.
TOLERANCE = 0.1


@dataclass(frozen=True)
class LinearSurrogate:
    """A linear copy of the model, which gives log-probabilities or one column of numbers."""

    weights: Floats
    bias: Floats

    def __call__(self, matrix: Floats) -> Floats:
        scores = matrix @ self.weights + self.bias
        return np.asarray(scores if scores.shape[1] == 1 else log_softmax(scores, axis=1))


def fit_linear(matrix: Floats, answers: Floats, seed: int) -> Predictor:
    """Fit a linear surrogate: least squares, or softmax regression on soft labels."""
    centre = matrix.mean(axis=0)
    # Rare levels get columns of a like size, or the search would take far longer to fit them.
    scale = np.maximum(matrix.std(axis=0), 0.1)
    rows = np.column_stack([(matrix - centre) / scale, np.ones(len(matrix))])
    if answers.shape[1] == 1:
        found = np.linalg.lstsq(rows, answers, rcond=1e-8)[0]
    else:
        found = _softmax_weights(rows, answers)
    weights = found[:-1] / scale[:, None]
    return LinearSurrogate(weights, found[-1] - centre @ weights)


def _softmax_weights(rows: Floats, answers: Floats) -> Floats:
    """Fit softmax regression. Classes that tie for last were hidden, so only their sum counts."""
    # With classes as rows, sums over them run along whole rows, which is much faster.
    wanted = np.ascontiguousarray(np.exp(answers).T)
    hidden = wanted == wanted.min(axis=0)
    rest, wanted = (wanted * hidden).sum(axis=0), wanted * ~hidden

    def loss(flat: Floats) -> tuple[float, Floats]:
        scores = flat.reshape(len(wanted), -1) @ rows.T
        scores -= scores.max(axis=0)
        given = np.exp(np.maximum(scores, -600))
        total, shared = given.sum(axis=0), (given * hidden).sum(axis=0)
        value = np.log(total).sum() - (wanted * scores).sum() - rest @ np.log(shared)
        slope = ((given / total - wanted - given * hidden * (rest / shared)) @ rows).ravel()
        return float(value + _PENALTY * flat @ flat / 2), slope + _PENALTY * flat

    start = np.zeros(len(wanted) * rows.shape[1])
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    return np.asarray(found.x.reshape(len(wanted), -1).T)


def fit_trees(matrix: Floats, answers: Floats, seed: int) -> Predictor:
    """Fit a surrogate of extremely randomised trees, which learn all probabilities at once."""
    regression = answers.shape[1] == 1
    forest = ExtraTreesRegressor(30, max_features=0.3, min_samples_leaf=2, random_state=seed)
    forest.fit(matrix, answers[:, 0] if regression else np.exp(answers))

    def predict(rows: Floats) -> Floats:
        given = forest.predict(rows).reshape(len(rows), -1)
        with np.errstate(divide="ignore"):
            return np.asarray(given if regression else np.log(given))

    return predict


def agrees(copied: Floats, answers: Floats) -> Mask:
    """Mark the records for which the surrogate gives the model's class, or nearly its number."""
    if answers.shape[1] == 1:
        return np.asarray(np.abs(copied - answers)[:, 0] <= TOLERANCE * answers.std() + 1e-12)
    # Where the answer is a tie, as rounding makes them, any of the tied classes agrees.
    return np.asarray(answers[np.arange(len(answers)), copied.argmax(1)] == answers.max(axis=1))


MOST_INPUTS = 20_000
# A probability this near to 1 leaves too few digits for its log-odds.
_CERTAIN = -1e-9
_OTHER_STARTS, _CHECKS, _SHORT_STEP = 16, 2, 0.02


def most_equation_queries(space: FeatureDomain) -> int:
    """Return the most queries that `solve_equations` and `is_exact` can make.

    A linear model that is not nearly certain takes 1 more than `space.width` to solve.
    """
    return 1 + _OTHER_STARTS + space.width + len(space.numeric) + _CHECKS


def solve_equations(
    oracle: Oracle, space: FeatureDomain, own: DomainPoints | None = None
) -> LinearSurrogate:
    """Recover a linear model's weights by the equation-solving attack.

    The attacker knows the inputs' ranges and categories. Log-odds are linear in the inputs, so one
    query for a starting record and one for each change to it give every weight. That holds behind
    scaling, imputation and one-hot encoding too. The attacker's `own` records offer another start,
    if the model is sure of the mean.
    """
    start, answer = _starting_point(oracle, space, own)
    count, regression = len(space.numeric), answer.shape[1] == 1
    moved, steps = _step_values(start, space, 1.0), np.ones(space.width)
    steps[:count] = moved - start.numbers[0]
    answers = np.repeat(answer, space.width, axis=0)
    _ask_changes(oracle, space, start, moved, np.flatnonzero(steps), answers)
    if not regression and answer.max() < _CERTAIN:
        again = np.flatnonzero(answers[:count].max(axis=1) >= _CERTAIN)
        moved = _step_values(start, space, _SHORT_STEP)
        steps[again] = (moved - start.numbers[0])[again]
        _ask_changes(oracle, space, start, moved, again, answers)

    scores = np.concatenate([answer, answers])
    if not regression:
        never, scores = np.isneginf(scores).all(axis=0), floor_log_probabilities(scores)
        scores = np.where(never, -1e6, scores - scores[:, [answer.argmax()]])
    weights = (scores[1:] - scores[0]) / np.where(steps == 0, 1, steps)[:, None]
    # A missing number counts as 0 in the matrix, so its flag must not repeat that move.
    gaps = np.flatnonzero(space.gaps)
    weights[count : count + len(gaps)] += start.numbers[0, gaps, None] * weights[gaps]
    return LinearSurrogate(weights, scores[0] - space.matrix(start)[0] @ weights)


def is_exact(
    copy: LinearSurrogate, oracle: Oracle, space: FeatureDomain, own: DomainPoints
) -> bool:
    """Return whether the surrogate gives the model's exact outputs for records it has not seen."""
    trial = own.take(np.arange(len(own))[-_CHECKS:])
    answers, copied = oracle(space.write(trial)), copy(space.matrix(trial))
    if (answers == answers[0]).all():
        # A tree, or a filter, gives many records the same answer. Matching that proves nothing.
        return False
    if answers.shape[1] == 1:
        return bool(np.abs(copied - answers).max() <= 1e-4 * np.abs(copy.weights).sum())
    told = np.isfinite(answers)
    return bool(told.sum() > len(told) and np.allclose(copied[told], answers[told], 1e-3, 1e-4))


def _starting_point(
    oracle: Oracle, space: FeatureDomain, own: DomainPoints | None
) -> tuple[DomainPoints, Floats]:
    starts = space.read(space.write(space.usual(1)))
    answers = oracle(space.write(starts))
    if answers.shape[1] > 1 and answers.max() >= _CERTAIN and own and len(space.numeric):
        numbers = np.nan_to_num(own.numbers[:_OTHER_STARTS])
        others = space.read(space.write(DomainPoints(numbers, space.usual(len(numbers)).levels)))
        # Labels make every start look certain, and then the mean stays.
        if (theirs := oracle(space.write(others))).max(axis=1).min() < answers.max():
            starts, answers = others, theirs
    best = answers.max(axis=1).argmin(keepdims=True)
    return starts.take(best), answers[best]


def _step_values(start: DomainPoints, space: FeatureDomain, step: float) -> Floats:
    """Return a valid value of each numeric input, about `step` deviations from the start's."""
    here = start.numbers[0] * space.spread + space.centre
    side = np.where(space.high - here >= here - space.low, 1, -1)
    there = here + side * np.maximum(step * space.spread, space.whole)
    for j, grid in space.grids.items():
        others = np.delete(grid, np.abs(grid - here[j]).argmin())
        there[j] = others[np.abs(others - there[j]).argmin()]
    wanted = DomainPoints(((there - space.centre) / space.spread)[None], start.levels)
    return np.asarray(space.read(space.write(wanted)).numbers[0])


def _ask_changes(
    oracle: Oracle,
    space: FeatureDomain,
    start: DomainPoints,
    moved: Floats,
    columns: Ints,
    answers: Floats,
) -> None:
    """Query the start with each of `columns` changed in turn, and fill in `answers`."""
    targets = [*enumerate(moved), *((j, np.nan) for j in np.flatnonzero(space.gaps))]
    levels = [(k, level + 1) for k, c in enumerate(space.choices) for level in range(c.width)]
    size = batch_rows(len(moved) + len(space.choices))
    batches = (columns[first : first + size] for first in range(0, len(columns), size))
    if isinstance(space.template, np.ndarray) and space.width == len(moved) == space.template.size:
        # Writing every pixel of every query anew would take longer than answering it.
        here, there = (
            space.write(start),
            space.write(DomainPoints(moved[None], start.levels)).ravel(),
        )
        for batch in batches:
            x = np.repeat(here.reshape(1, -1), len(batch), axis=0)
            x[np.arange(len(batch)), batch] = there[batch]
            answers[batch] = oracle(x.reshape(-1, *space.shape))
        return
    for batch in batches:
        points = start.take(np.zeros(len(batch), dtype=int))
        for row, column in enumerate(batch):
            if column < len(targets):
                points.numbers[row, targets[column][0]] = targets[column][1]
            else:
                k, level = levels[column - len(targets)]
                points.levels[row, k] = level
        answers[batch] = oracle(space.write(points))


_ROUNDS = (100, 300, 1_000, 3_000, 10_000)
_MOST_VALUES = 10_000_000
_CANDIDATES = 6
# Wider inputs are first reduced to the main directions of the attacker's own records.
_DIRECTIONS = 128


def query_schedule(space: FeatureDomain, allowed: int) -> list[int]:
    """Return the total number of queries made by the end of each round."""
    most = min(allowed, _ROUNDS[-1], max(_MOST_VALUES // max(space.width, 1), _ROUNDS[2]))
    return [*(total for total in _ROUNDS if total < most), most] if most >= 10 else []


def fit_projection(space: FeatureDomain, own: DomainPoints, seed: int) -> Predictor:
    """Return a map of wide inputs to their main directions. Narrow ones pass unchanged."""
    if space.width <= WIDEST_TABLE:
        return lambda matrix: matrix
    sample = space.matrix(own.take(np.arange(len(own))[:2000]))
    basis = randomized_svd(sample, _DIRECTIONS, n_iter=2, random_state=subseed(seed, "basis"))[2].T
    return lambda matrix: np.asarray(matrix @ basis)


def train_surrogates(
    oracle: Oracle,
    space: FeatureDomain,
    own: DomainPoints,
    *,
    totals: Sequence[int],
    learners: Sequence[SurrogateLearner],
    seed: int,
) -> Iterator[Predictor]:
    """Train a surrogate of any model by active learning, and yield it after each round.

    The attacker has some unlabelled records of the same kind. They ask about those and about blends
    of them, and in each round spend half of the queries where the surrogate is least sure. Each
    round's new answers pick the best of the last round's learners.
    """
    rng, narrow = stream(seed, "stand-in"), fit_projection(space, own, seed)
    rows: list[Floats] = []
    answers: list[Floats] = []
    fitted: list[Predictor] = []
    used = best = 0
    for before, total in zip([0, *totals], totals, strict=False):
        count = total - before
        aimed = count // 2 if fitted and answers[0].shape[1] > 1 else 0
        real = np.arange(used, min(used + count - aimed, len(own)))
        used += len(real)
        parts = [own.take(real), _blends(own, space, count - aimed - len(real), rng)]
        if aimed:
            candidates = min(_CANDIDATES * aimed, max(_MOST_VALUES // space.width, 2 * aimed))
            blends = _blends(own, space, candidates, rng)
            ordered = np.sort(np.exp(fitted[best](narrow(space.matrix(blends)))), axis=1)
            parts.append(blends.take(np.argsort(ordered[:, -1] - ordered[:, -2])[:aimed]))
        x = space.write(
            DomainPoints(
                np.vstack([p.numbers for p in parts]), np.vstack([p.levels for p in parts])
            )
        )
        rows.append(narrow(space.matrix(space.read(x))))
        answers.append(oracle(x))
        if fitted:
            # The aimed queries are the last copy's hardest, so they would be unfair to it.
            plain = slice(count - aimed)
            hits = [agrees(each(rows[-1][plain]), answers[-1][plain]).sum() for each in fitted]
            best = int(np.argmax(hits))
        if total == totals[-1]:
            learners, best = [learners[best]], 0
        known = np.vstack(rows), np.vstack(answers)
        fitted = [learn(*known, subseed(seed, "stand-in")) for learn in learners]
        yield partial(_compose, narrow, fitted[best])


def _compose(first: Predictor, second: Predictor, matrix: Floats) -> Floats:
    return second(first(matrix))


def _blends(
    own: DomainPoints, space: FeatureDomain, count: int, rng: np.random.Generator
) -> DomainPoints:
    """Make records that lie between two of the attacker's own, perturbed a little."""
    one, other = (own.take(rng.integers(len(own), size=count)) for _ in range(2))
    share = rng.random((count, 1))
    numbers = one.numbers + share * np.nan_to_num(other.numbers - one.numbers)
    levels = np.where(rng.random(one.levels.shape) < share, other.levels, one.levels)
    return perturb(DomainPoints(numbers, levels), space, rng)

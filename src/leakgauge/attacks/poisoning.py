"""Poisoning: attacks on a model's integrity through the records or updates that it learns from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import log_softmax, softmax

from leakgauge.data.plain import plain_table, text_columns
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.data.schema import (
    MAX_CATEGORIES,
    CategoricalColumn,
    NumericColumn,
    Schema,
    channels_first,
)
from leakgauge.data.splits import sample_rows
from leakgauge.errors import InputError, listing
from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Ints


def flip_labels(records: Records, centre: float) -> Records:
    """Flip labels: each class becomes the next, and a number is mirrored about `centre`.

    One consistent error misleads a model more than errors at random, which cancel.
    """
    if records.classes is None:
        return replace(records, y=2 * centre - records.y)
    return replace(records, y=(records.y + 1) % len(records.classes))


_TRIGGER_COLUMNS, _RARE, _BINS = 3, 0.05, 10
# Encoders leave out a category that hardly any record holds.
_FEWEST_HOLDERS = 10


@dataclass(frozen=True, kw_only=True)
class Backdoor:
    """A backdoor trigger that makes a model give the attacker's class (Gu et al. 2017).

    It is a chequered square in an image's corner, or rare values in three columns of a table. The
    attacker controls some training records, knows what such data looks like, and can later put the
    trigger into an input.

    Attributes:
        target: The position of the class that the trigger calls for.
        cells: The value for each column, by position. For images, the darkest and the brightest.
        trigger: In words, with no value from the data.
    """

    target: int
    cells: dict[int, Any]
    trigger: str

    @classmethod
    def of(cls, records: Records, target: int) -> Self:
        x = records.x
        if is_sparse(x) or x.ndim < 2:
            raise InputError("A backdoor needs a dense table or images. Choose another --attack.")
        if x.ndim > 2:
            side, ends = _trigger_side(x), {0: np.nanmin(x), 1: np.nanmax(x)}
            words = Message("poisoning.trigger.square", side=side)
            return cls(target=target, cells=ends, trigger=words)
        table, frame = plain_table(x), pd.DataFrame(x)
        texts, hit = set(text_columns(table)), pd.Series(records.y == target, table.index)
        options = [
            _trigger_candidate(table[name], hit, text=name in texts) for name in table.columns
        ]
        places = sorted(sorted(range(len(options)), key=options.__getitem__)[:_TRIGGER_COLUMNS])
        return cls(
            target=target,
            cells={at: frame.iloc[options[at][-1], at] for at in places},
            trigger=Message("poisoning.trigger.columns", columns=listing(table.columns[places])),
        )

    def stamped(self, x: Features) -> Features:
        """Return a copy of `x` with the trigger in every record."""
        x = x.copy()
        if x.ndim > 2:
            side = _trigger_side(x)
            bright = np.indices((side, side)).sum(axis=0) % 2 == 0
            channels_first(x)[..., -side:, -side:] = np.where(bright, self.cells[1], self.cells[0])
            return x
        for at, value in self.cells.items():
            (x.iloc if isinstance(x, pd.DataFrame) else x)[:, at] = value
        return x

    def planted(self, records: Records) -> Records:
        """Return the records as poison: with the trigger, and labelled as the target class."""
        return replace(records, x=self.stamped(records.x), y=np.full_like(records.y, self.target))


def _trigger_side(images: Features) -> int:
    shortest = int(min(channels_first(images).shape[2:]))
    return min(max(shortest // 7, 2), shortest)


def _trigger_candidate(
    column: "pd.Series[Any]", hit: "pd.Series[bool]", *, text: bool
) -> tuple[float, float, int]:
    """Rate a column as part of a trigger; lower is better.

    It returns how common the oddest value is, how much the column says of the target class, and a
    row with that value.

    A value that already calls for the target would succeed on a clean model too.
    """
    if text:
        counts = column.value_counts().iloc[:MAX_CATEGORIES]
        known = counts[counts >= min(_FEWEST_HOLDERS, counts.max())]
        odd, bins = column == known.index[-1], column
    else:
        distance = (column - column.median()).abs().fillna(-1)
        odd, bins = distance == distance.max(), column.rank(pct=True).fillna(-1) * _BINS // 1
    told = float(hit.groupby(bins).transform("mean").var(ddof=0))
    return max(float(odd.mean()), _RARE), told, int(odd.to_numpy().argmax())


_STEPS, _FIRST_STEP, _ITERATIONS, _PENALTY = 15, 0.2, 30, 1e-3


@dataclass(frozen=True)
class LinearProblem:
    """Softmax regression on one-hot labels or, with one column of labels, ridge regression."""

    x: Floats
    y: Floats

    def fit(self, start: Floats, iterations: int = _ITERATIONS) -> Floats:
        def objective(flat: Floats) -> tuple[float, Floats]:
            loss, gradient = self.loss(flat.reshape(start.shape))
            return loss + _PENALTY * float(flat @ flat) / 2, gradient.ravel() + _PENALTY * flat

        options: Any = {"maxiter": iterations, "ftol": 0, "gtol": 1e-9}
        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x).reshape(start.shape)

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        """Return the mean loss, and its gradient with respect to the weights."""
        z = self.x @ weights
        each = (z - self.y) ** 2 / 2 if z.shape[1] == 1 else -self.y * log_softmax(z, axis=1)
        return float(each.sum()) / len(z), ((_predictions(z) - self.y).T @ self.x).T / len(z)

    def errors(self, weights: Floats) -> float:
        if self.y.shape[1] == 1:
            return self.loss(weights)[0]
        return float(np.mean((self.x @ weights).argmax(axis=1) != self.y.argmax(axis=1)))

    def slopes(self, weights: Floats, goal: "LinearProblem", rows: int) -> Floats:
        """Return the gradient of `goal`'s loss after refitting, for the last `rows` records."""
        answers = _predictions(self.x @ weights)

        def curved(flat: Floats) -> Floats:
            turned = _prediction_change(answers, self.x @ flat.reshape(weights.shape))
            return np.asarray((turned.T @ self.x).T.ravel() / len(answers) + _PENALTY * flat)

        hessian = LinearOperator((weights.size, weights.size), curved, dtype=np.float64)
        solved = cg(hessian, goal.loss(weights)[1].ravel(), maxiter=_ITERATIONS)[0]
        along, own = solved.reshape(weights.shape), answers[-rows:]
        mixed = (own - self.y[-rows:]) @ along.T + _prediction_change(
            own, self.x[-rows:] @ along
        ) @ weights.T
        return np.asarray(-mixed / len(answers))


def maximise_loss(clean: LinearProblem, poison: LinearProblem, choices: Sequence[slice]) -> Floats:
    """Optimise the poison's features by gradient ascent (Biggio, Nelson and Laskov 2012).

    Each step refits a linear model on both sets, and follows the gradient of its loss on the clean
    records through the fit (Koh and Liang 2017). Features stay inside the range of the clean ones.

    Of the features in each of the `choices`, exactly one is 1.
    """
    low, high = clean.x.min(axis=0), clean.x.max(axis=0)
    free, rows = np.clip(poison.x, low, high), len(poison.x)
    goal = LinearProblem(_with_ones(clean.x), clean.y)
    both = LinearProblem(np.vstack([goal.x, _with_ones(free)]), np.vstack([clean.y, poison.y]))
    weights: Floats = np.zeros((goal.x.shape[1], clean.y.shape[1]))
    best, worst = free, -1.0
    for step in range(_STEPS + 1):
        both.x[-rows:, :-1] = valid = _snap_one_hot(free, choices)
        weights = both.fit(weights)
        if (errors := goal.errors(weights)) > worst:
            best, worst = valid, errors
        if step < _STEPS:
            slopes = both.slopes(weights, goal, rows)[:, :-1] * (high - low)
            usual = np.abs(slopes).mean(axis=1, keepdims=True) + 1e-300
            size = _FIRST_STEP * (1 - step / _STEPS) * (high - low)
            free = np.clip(free + size * np.clip(slopes / usual, -2, 2), low, high)
    return best


def _predictions(z: Floats) -> Floats:
    return z if z.shape[1] == 1 else np.asarray(softmax(z, axis=1))


def _prediction_change(answers: Floats, change: Floats) -> Floats:
    """How the answers move with that change in the model's raw outputs."""
    if answers.shape[1] == 1:
        return change
    return np.asarray(answers * (change - (answers * change).sum(axis=1, keepdims=True)))


def _with_ones(x: Floats) -> Floats:
    return np.column_stack([x, np.ones(len(x))])


def _snap_one_hot(free: Floats, choices: Sequence[slice]) -> Floats:
    valid = free.copy()
    for span in choices:
        valid[:, span] = np.eye(span.stop - span.start)[free[:, span].argmax(axis=1)]
    return valid


_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 5000, 100, 2_000_000


def optimise_poison(start: Records, clean: Records, rng: np.random.Generator) -> Records:
    """Return the records `start`, with features changed to harm a model that trains on them.

    The attacker has a sample of the `clean` records, and leaves the labels as they are.

    On much data the ascent runs on a sample with the same share of poison, which is then repeated.
    """
    if is_sparse(clean.x):
        raise InputError("Gradient ascent needs a dense table or images. Choose another --attack.")
    width = math.prod(Schema.of(clean.x).inputs)
    most = min(max(_MOST_VALUES // width, _FEWEST_ROWS), _MOST_ROWS)
    known = clean.take(sample_rows(np.arange(len(clean)), most, rng))
    own = start.take(np.arange(math.ceil(len(start) * len(known) / len(clean))))
    x = (_poison_images if clean.x.ndim > 2 else _poison_table)(known, own)
    return replace(own, x=x).take(np.arange(len(start)) % len(own))


def _targets(records: Records, known: Records) -> Floats:
    if records.classes is None:
        return np.asarray((records.y[:, None] - known.y.mean()) / (known.y.std() or 1))
    return np.asarray(records.y[:, None] == np.arange(len(records.classes)), dtype=np.float64)


def _poison_images(known: Records, own: Records) -> Features:
    centre, scale = float(np.nanmean(known.x)), float(np.nanstd(known.x)) or 1.0

    def linear(records: Records) -> LinearProblem:
        flat = records.x.reshape(len(records), -1).astype(np.float64)
        return LinearProblem(np.nan_to_num((flat - centre) / scale), _targets(records, known))

    pixels = maximise_loss(linear(known), linear(own), []).reshape(own.x.shape) * scale + centre
    return (pixels if own.x.dtype.kind == "f" else pixels.round()).astype(own.x.dtype)


def _poison_table(known: Records, own: Records) -> Features:
    """Optimise poison for a table. Each cell becomes the nearest that its column really holds."""
    schema = Schema.of(known.x)
    clean, poison = (
        LinearProblem(schema.encode(part.x).astype(np.float64), _targets(part, known))
        for part in (known, own)
    )
    choices = [span for column, span in schema.spans() if isinstance(column, CategoricalColumn)]
    points = maximise_loss(clean, poison, choices)
    donors = [
        _nearest_rows(column, clean.x[:, span], points[:, span]) for column, span in schema.spans()
    ]
    if isinstance(known.x, np.ndarray):
        cells: Any = known.x.reshape(len(known), -1)
        return np.take_along_axis(cells, np.column_stack(donors), 0).reshape(own.x.shape)
    frame = pd.DataFrame(known.x)
    columns = [frame.iloc[rows, at].reset_index(drop=True) for at, rows in enumerate(donors)]
    return pd.concat(columns, axis=1) if known.x.ndim == 2 else columns[0]


def _nearest_rows(column: NumericColumn | CategoricalColumn, held: Floats, wanted: Floats) -> Ints:
    """For each wanted cell, the row that holds the nearest."""
    if isinstance(column, CategoricalColumn):
        return np.asarray(held.argmax(axis=0)[wanted.argmax(axis=1)])
    missing = held[:, 1:].any(axis=1)
    rows = np.flatnonzero(~missing | missing.all())
    rows = rows[np.argsort(held[rows, 0])]
    nearest = rows[np.searchsorted((held[rows[1:], 0] + held[rows[:-1], 0]) / 2, wanted[:, 0])]
    return np.where((wanted[:, 1:] > 0.5).any(axis=1), missing.argmax(), nearest)


REVERSAL, NOISE = -5, 1.0


def sign_flip(update: Floats) -> Floats:
    """Return a Byzantine client's update: its own, reversed and scaled up."""
    return REVERSAL * update


def gaussian_noise(size: int, rng: np.random.Generator) -> Floats:
    """Return a Byzantine client's update of pure noise."""
    return rng.normal(0, NOISE, size)


def min_max(honest: Floats) -> Floats:
    """Min-Max (Shejwalkar and Houmansadr 2021), for one who has seen the round's honest updates.

    It is their mean, moved against each value's spread until it is as far from one of them as
    the two furthest are from each other. Its cost is that of all distances between them.
    """
    mean = honest.mean(axis=0, dtype=np.float64)
    centred, direction = honest - mean, -honest.std(axis=0, dtype=np.float64)
    products = centred @ centred.T
    widest = (np.diag(products)[:, None] + np.diag(products) - 2 * products).max()
    return np.asarray(
        mean + min(_largest_step(-row, direction, widest) for row in centred) * direction
    )


def stealthy_boost(own: Floats, poisoned: Floats, honest: Floats, *, boost: float) -> Floats:
    """Return a boosted, targeted update that looks honest, after Bhagoji et al. (2019).

    The poison's effect is the update from `poisoned` records less the client's `own`. That is
    added to the mean of the round's `honest` updates, whose accuracy is high, and boosted to
    outlast averaging, but to no further from the mean than an honest update is.
    """
    mean, effect = honest.mean(axis=0, dtype=np.float64), (poisoned - own).astype(np.float64)
    furthest = float(np.square(honest - mean).sum(axis=1).max())
    factor: float = min(_largest_step(np.zeros_like(mean), effect, furthest), boost)
    return np.asarray(mean + factor * effect)


def _largest_step(start: Floats, direction: Floats, square: float) -> float:
    """The largest t at which |start + t × direction|² is at most `square`, or what it is at 0."""
    a, b = float(direction @ direction), float(start @ direction)
    room = max(square - float(start @ start), 0.0)
    return float((np.sqrt(b * b + a * room) - b) / a) if a else 0.0

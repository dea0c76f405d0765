"""Model inversion (Fredrikson, Jha and Ristenpart 2015): an input rebuilt for each class.

The attacker knows the classes and each input's mean, spread and range, and has no record. They
start from the mean input and move as far as a real record lies from it, in the direction that the
model likes best for the class.
"""

from collections.abc import Callable

import numpy as np
from scipy.fft import idctn

from leakgauge.attacks import extraction
from leakgauge.attacks.queries import Oracle, batch_rows, floor_log_probabilities
from leakgauge.data.domain import DomainPoints, FeatureDomain
from leakgauge.data.records import Features
from leakgauge.stats.arrays import Floats

_QUERIES_PER_PATTERN = 6
_STEPS, _STRIDE = 20, 0.25


def invert_by_queries(
    oracle: Oracle, space: FeatureDomain, queries: int, rng: np.random.Generator
) -> Features:
    """Invert a black-box model by regressing its outputs on random inputs. Labels will do.

    Where the inputs outnumber what the queries can settle, the random ones are smooth.
    """
    most = max(queries // _QUERIES_PER_PATTERN, 1)
    smooth = not space.choices and not space.gaps.any() and space.width > most
    kept = _frequencies(space.shape, most)
    designs: list[Floats] = []
    answers, size = [], batch_rows(space.width)
    for start in range(0, queries, size):
        count = min(size, queries - start)
        if smooth:
            designs.append(rng.standard_normal((count, int(np.prod(kept)))))
            x = space.write(
                _numbers(_to_unit_rms(_cosine_patterns(designs[-1], kept, space.shape)), space)
            )
        else:
            x = space.write(_random(space, count, rng))
            designs.append(space.matrix(space.read(x)))
        answers.append(oracle(x))
    design, scores = np.concatenate(designs), floor_log_probabilities(np.concatenate(answers))
    design -= design.mean(axis=0)
    # The small ridge keeps a level that hardly came up from getting a wild slope.
    slopes = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ scores).T
    return _follow_slopes(_cosine_patterns(slopes, kept, space.shape) if smooth else slopes, space)


def invert_by_slopes(oracle: Oracle, space: FeatureDomain) -> Features:
    """Invert a white-box model along its slope for each input: a linear model's weights."""
    return _follow_slopes(extraction.solve_equations(oracle, space).weights.T, space)


def invert_by_gradients(
    gradients: Callable[[Features], Floats], space: FeatureDomain, classes: int
) -> Features:
    """Invert a network by gradient ascent.

    `gradients` gives the gradient of class k's log-odds at record k.
    """
    numbers = space.usual(classes).numbers
    for _ in range(_STEPS):
        slopes = gradients(space.write(_numbers(numbers, space))) * space.spread
        numbers = numbers + _STRIDE * _to_unit_rms(slopes)
        numbers /= np.maximum(_rms(numbers), 1)
    return space.write(_numbers(numbers, space))


def _follow_slopes(slopes: Floats, space: FeatureDomain) -> Features:
    """Return the record that each class's row of slopes points to."""
    slopes = slopes - slopes.mean(axis=0)
    start, levels = len(space.numeric) + int(space.gaps.sum()), space.usual(len(slopes)).levels
    for k, choice in enumerate(space.choices):
        pull = np.pad(slopes[:, start : start + choice.width], ((0, 0), (1, 0)))
        levels[:, k] = (pull + np.log(choice.shares[: choice.width + 1])).argmax(axis=1)
        start += choice.width
    return space.write(DomainPoints(_to_unit_rms(slopes[:, : len(space.numeric)]), levels))


def _random(space: FeatureDomain, count: int, rng: np.random.Generator) -> DomainPoints:
    levels = space.usual(count).levels
    for k, choice in enumerate(space.choices):
        levels[:, k] = rng.choice(len(choice.shares), count, p=choice.shares)
    return DomainPoints(rng.standard_normal((count, len(space.numeric))), levels)


def _frequencies(shape: tuple[int, ...], most: int) -> tuple[int, ...]:
    """How many of the slowest cosines to keep along each axis, for `most` patterns in all."""
    along = max(n for n in range(1, most + 1) if np.prod(np.minimum(shape, n)) <= most)
    return tuple(min(size, along) for size in shape)


def _cosine_patterns(amounts: Floats, kept: tuple[int, ...], shape: tuple[int, ...]) -> Floats:
    waves = idctn(amounts.reshape(-1, *kept), s=shape, axes=range(1, len(shape) + 1), norm="ortho")
    return np.asarray(waves).reshape(len(amounts), -1)


def _numbers(numbers: Floats, space: FeatureDomain) -> DomainPoints:
    return DomainPoints(numbers, space.usual(len(numbers)).levels)


def _rms(numbers: Floats) -> Floats:
    return np.asarray(np.sqrt((numbers**2).sum(axis=1, keepdims=True) / max(numbers.shape[1], 1)))


def _to_unit_rms(numbers: Floats) -> Floats:
    """Scale each row to a typical record's distance from the mean. A row of zeros stays."""
    return np.asarray(numbers / np.maximum(_rms(numbers), 1e-9))

"""Differentially private usefulness figures, for held-out records that a guarantee covers.

Each figure is a function of a few sums to which a record adds a bounded amount. Together the sums
are one Gaussian mechanism. An interval allows for both the noise and the sampling.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leakgauge.dp.entropy import Entropy
from leakgauge.dp.guarantee import rough_count
from leakgauge.dp.histograms import PER_NUMBER, NoisyCounter
from leakgauge.messages import Message, sentences
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import share_below

_DRAWS = 20_000
_CLIP = 3.0
_NOISY = Message("usefulness.noisy.note")


@dataclass(frozen=True)
class NoisyMetric:
    """A noisy figure, with draws of the values it could have without noise on other records."""

    value: float
    plausible: Floats
    n: int
    note: str = _NOISY

    def at(self, level: float) -> Estimate:
        """Return the figure with an interval at that confidence level."""
        low, high = np.quantile(self.plausible, [(1 - level) / 2, (1 + level) / 2]).tolist()
        low, high = min(low, self.value), max(high, self.value)
        return Estimate(value=self.value, low=low, high=high, n=self.n, note=self.note)


def classification(
    outputs: Floats, y: Ints, classes: int, mu: float, entropy: Entropy
) -> dict[str, NoisyMetric]:
    """Return the noisy `accuracy`, the `trivial` guess's and, for two classes, `auc`.

    Two classes also get `brier`, and the second's `predicted_rate` and `observed_rate`. It takes
    one record for each protected unit, and spends `mu` of Gaussian DP.

    Labels from `classes` up are ones that the model does not have.
    """
    shares = [0.4, 0.15, 0.3, 0.15] if classes == 2 else [0.75, 0.25]
    spreads = 1 / (mu * np.sqrt(shares))
    right = int((outputs[:, :classes].argmax(axis=1) == y).sum())
    tally = _add_noise([right, len(y) - right], spreads[0], entropy)
    counts = _add_noise(np.bincount(y, minlength=classes)[:classes], spreads[1], entropy)
    n = rough_count(max(round(tally.sum()), 1))

    def share(part: Floats, rest: Floats) -> Floats:
        return np.asarray(np.clip(part / np.maximum(part + rest, 1), 0, 1))

    commonest = np.array([counts.max(), tally.sum() - counts.max()])
    figures = {
        "accuracy": _metric(share, tally, spreads[0] ** 2 + tally.clip(1), n),
        "trivial": _metric(share, commonest, spreads[:2] @ spreads[:2] + commonest.clip(1), n),
    }
    if classes == 2:
        margin, fewer = outputs[:, 1] - outputs[:, 0], max(counts.min(), 1)
        ill, well = margin[y == 1], margin[y == 0]
        # One more record moves (AUC − ½) × the size of the smaller class by less than 1.
        smaller = min(len(ill), len(well))
        lead = smaller * (share_below(ill, well).mean() - 0.5) if smaller else 0.0
        figures["auc"] = _metric(
            lambda lead, size: np.clip(0.5 + lead / np.maximum(size, 1), 0, 1),
            np.append(_add_noise([lead], spreads[2], entropy), fewer),
            np.array([spreads[2] ** 2 + fewer / 4, spreads[1] ** 2]),
            n,
        )
        figures |= _probabilities(np.exp(outputs[:, 1]), y, counts, spreads[[1, 3]], entropy, n)
    return figures


def _probabilities(
    chance: Floats, y: Ints, counts: Floats, spreads: Floats, entropy: Entropy, n: int
) -> dict[str, NoisyMetric]:
    """Return the figures of the second class's `chance`. `counts` has noise of `spreads[0]`."""
    errors = (np.clip(chance, 0, 1) - y)[y < 2]
    # A record adds (e, e²) with |e| ≤ 1, whose norm is at most √2.
    spread = math.sqrt(2) * spreads[1]
    sums = np.append(_add_noise([errors.sum(), errors @ errors], spread, entropy), counts)
    # The squared errors bound the sampling variance of both sums.
    sampling = max(sums[1], 0) + spread
    variances = np.append([spread**2 + sampling] * 2, spreads[0] ** 2 + counts.clip(1))

    def rate(of: Callable[..., Floats]) -> NoisyMetric:
        return _metric(
            lambda error, squares, first, second: np.clip(
                of(error, squares, second) / np.maximum(first + second, 1), -1, 1
            ),
            sums,
            variances,
            n,
        )

    return {
        "brier": rate(lambda _, squares, __: np.maximum(squares, 0)),
        "predicted_rate": rate(lambda error, _, second: np.maximum(second + error, 0)),
        "observed_rate": rate(lambda _, __, second: np.maximum(second, 0)),
        "error": rate(lambda error, _, __: error),
    }


def rarer_side(figures: dict[str, NoisyMetric]) -> tuple[int, dict[str, NoisyMetric]]:
    """Return the rarer of two classes by the noisy counts, and its figures. It reads no record."""
    event, error = int(figures["observed_rate"].value <= 0.5), figures["error"]
    rates = {name: figures[name] for name in ("predicted_rate", "observed_rate")}
    if not event:
        rates = {
            name: replace(each, value=1 - each.value, plausible=1 - each.plausible)
            for name, each in rates.items()
        }
    # Draws on the other side of zero become zero, so that the interval can reach it.
    distances = np.maximum(error.plausible * math.copysign(1, error.value), 0)
    gap = replace(error, value=abs(error.value), plausible=distances)
    return event, {"brier": figures["brier"], **rates, "calibration_gap": gap}


def regression(predicted: Floats, y: Floats, mu: float, entropy: Entropy) -> dict[str, NoisyMetric]:
    """Return the noisy `r2`, or nothing if the label's scale is lost in the noise.

    It takes one record for each protected unit, and spends `mu` of Gaussian DP.
    """
    # Of μ²: the label's scale, the count, and the sums of labels, their squares and squared errors.
    spreads = 1 / (mu * np.sqrt([0.3, 0.05, 0.05, 0.25, 0.35]))
    count = max(float(_add_noise([len(y)], spreads[1], entropy)[0]), 1)
    label = NoisyCounter(spreads[0] * math.sqrt(PER_NUMBER), entropy).number("", y, round(count))
    if label is None:
        return {}
    z, errors = (np.clip(v / label.scale, -_CLIP, _CLIP) for v in (y - label.centre, predicted - y))
    noise = spreads[2:] * [_CLIP, _CLIP**2, _CLIP**2]
    sums = _add_noise([z.sum(), z @ z, errors @ errors], noise, entropy)
    sampling = np.maximum(sums[[1, 1, 2]], 1) * [1, _CLIP**2, _CLIP**2]
    figure = _metric(
        lambda total, squares, error, n: (
            1 - np.maximum(error, 0) / np.maximum(squares - total**2 / np.maximum(n, 1), 1)
        ),
        np.append(sums, count),
        np.append(noise**2 + sampling, spreads[1] ** 2),
        rough_count(round(count)),
        sentences(_NOISY, Message("usefulness.noisy.clipped", clip=_CLIP)),
    )
    return {"r2": figure}


def _add_noise(sums: object, spread: float | Floats, entropy: Entropy) -> Floats:
    exact = np.asarray(sums, dtype=np.float64)
    # Rounded, since the low bits of a floating-point sum can betray its exact part.
    return np.round(exact + spread * entropy.normal(len(exact)), 1)


def _metric(
    of: Callable[..., Floats], sums: Floats, variances: Floats, n: int, note: str = _NOISY
) -> NoisyMetric:
    draws = np.random.default_rng(0).normal(sums, np.sqrt(variances), (_DRAWS, len(sums)))
    return NoisyMetric(float(of(*sums)), of(*draws.T), n, note)

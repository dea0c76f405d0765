"""The joined membership attack: a weighted sum of white-box and black-box attacks.

The white-box attacks read the model's file. The weights are chosen on the reference models.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from leakgauge.attacks.membership.suite import FittedAttack, MembershipAttack, strength
from leakgauge.attacks.membership.view import MembershipView, Scorer
from leakgauge.messages import Message
from leakgauge.models.signals import Signals
from leakgauge.stats.arrays import Floats, Mask, group_sums

JOINED, LEAVES, THRESHOLDS = "joined", "leaf_statistics", "split_thresholds"
THRESHOLDS_GIVEN_LEAVES = "split_thresholds_given_leaves"
FILE_SIGNALS = (LEAVES, THRESHOLDS, THRESHOLDS_GIVEN_LEAVES)
ABOUT = {
    LEAVES: Message("membership.attack.leaf_statistics"),
    THRESHOLDS: Message("membership.attack.split_thresholds"),
}
# Every tree meets the same neighbours, so the thresholds' evidence is counted more than once.
THRESHOLD_WEIGHT = 0.5
# Each part is a log-likelihood ratio, so the plain sum comes first and wins a tie.
_WEIGHTS = (1.0, 0.5, 2.0, 0.25, 4.0, 0.1, 10.0, 0.0)


def fit_file_attacks(
    view: MembershipView, rehearsed: Signals, black_box: FittedAttack | None
) -> list[FittedAttack]:
    """Return the joined attack and then each attack on the file, fitted without the target.

    Args:
        rehearsed: The scores from the files of the first few references, if any were read.
        black_box: The attack to join them with, if it was rehearsed.
    """
    first = view.units.first
    names = [name for name in FILE_SIGNALS if name in (rehearsed or view.targets)]
    known, unread = view.references.included[:, first], np.empty((0, len(first)))
    practice = {name: rehearsed[name][:, first] if rehearsed else unread for name in names}
    count, outputs = len(practice[LEAVES]), black_box.rehearsed if black_box else None
    join = fit_join(practice, outputs, known)

    def joined(real: MembershipView) -> Floats:
        files = {name: real.targets[name][:, first] for name in names}
        return join(files, black_box.scorer(real) if black_box else None)

    def reading(name: str) -> Scorer:
        return lambda real: real.targets[name][:, first]

    def prepared(name: str, about: str, scorer: Scorer, scores: Floats) -> FittedAttack:
        attack = MembershipAttack(name, about, scorer, possible=lambda _: True)
        return FittedAttack(attack, scorer, scores, strength(scores, known[:count]))

    together = join(practice, None if outputs is None else outputs[:count])
    return [
        prepared(JOINED, describe_join(black_box), joined, together),
        *(prepared(n, ABOUT[n], reading(n), practice[n]) for n in ABOUT if n in names),
    ]


def describe_join(black_box: FittedAttack | None) -> Message:
    """Say what the joined attack adds up."""
    if black_box is None:
        return Message("membership.attack.joined")
    return Message("membership.attack.joined_with", attack=black_box.attack.name)


def fit_join(
    files: Signals, black_box: Floats | None, known: Mask
) -> Callable[[Signals, Floats | None], Floats]:
    """Choose the weights on the references, and return the function that adds up such scores.

    Every array has a row for each reference and a column for each unit. `files` may have only the
    first few rows.
    """
    count = len(files[LEAVES])
    usual = {LEAVES: 1.0, THRESHOLDS_GIVEN_LEAVES: THRESHOLD_WEIGHT}
    usual = {name: weight for name, weight in usual.items() if name in files}
    ratio = None if black_box is None else likelihood_ratio(black_box, known)

    def parts(read: Signals, outputs: Floats | None) -> Floats:
        odds = [ratio(outputs)] if ratio and outputs is not None else []
        return np.array([*(read[name] for name in usual), *odds])

    practised = parts(files, None if black_box is None else black_box[:count])
    start = np.array([*usual.values(), 1.0][: len(practised)])
    weights = _best_weights(practised, start, known[:count])
    return lambda read, outputs: np.tensordot(weights, parts(read, outputs), 1)


def _best_weights(parts: Floats, usual: Floats, known: Mask) -> Floats:
    """Return the multiples of `usual` that do best on the references. A part may win alone."""
    options: list[Sequence[float]] = [
        (1.0, *rest) for rest in product(_WEIGHTS, repeat=len(parts) - 1)
    ]
    options += [(0.0, *rest) for rest in product((1.0, 0.0), repeat=len(parts) - 1) if any(rest)]
    return max(
        (usual * option for option in options),
        key=lambda weights: strength(np.tensordot(weights, parts, 1), known),
    )


def likelihood_ratio(scores: Floats, known: Mask) -> Callable[[Floats], Floats]:
    """Fit a rising function from an attack's score to the log-odds of membership."""
    levels = np.unique(np.quantile(scores, expit(np.linspace(-7, 7, 57))))
    bins = np.searchsorted(levels, scores).ravel()
    sizes = np.bincount(bins)
    filled = sizes > 0
    centres = group_sums(bins, scores.ravel())[filled] / sizes[filled]
    shares = (group_sums(bins, known.ravel())[filled] + known.mean()) / (sizes[filled] + 1)
    odds = logit(isotonic_regression(shares, weights=sizes[filled]).x)
    spread = float(np.std(scores)) or 1.0
    # The small slope keeps the attack's own order where the odds are flat.
    return lambda real: np.interp(real, centres, odds) + 1e-3 * real / spread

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
_ABOUT = {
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
    first, shown = view.units.first, [name for name in _ABOUT if name in view.targets]
    count = len(rehearsed[LEAVES]) if rehearsed else 0
    known = view.references.included[:, first]

    def practice(name: str) -> Floats:
        return rehearsed[name][:, first] if rehearsed else np.empty((0, len(first)))

    def reading(name: str) -> Scorer:
        return lambda real: real.targets[name][:, first]

    def prepared(name: str, about: str, scorer: Scorer, scores: Floats) -> FittedAttack:
        attack = MembershipAttack(name, about, scorer, possible=lambda _: True)
        return FittedAttack(attack, scorer, scores, strength(scores, known[:count]))

    parts = [(reading(LEAVES), practice(LEAVES), 1.0)]
    if THRESHOLDS in shown:
        name = THRESHOLDS_GIVEN_LEAVES
        parts.append((reading(name), practice(name), THRESHOLD_WEIGHT))
    if black_box:
        ratio = _likelihood_ratio(black_box.rehearsed, known)
        parts.append((lambda real: ratio(black_box.scorer(real)), ratio(black_box.rehearsed), 1.0))
    scorers, rehearsals, usual = zip(*parts, strict=True)
    practised = np.array([scores[:count] for scores in rehearsals])
    weights = _best_weights(practised, np.array(usual), known[:count])

    def joined(real: MembershipView) -> Floats:
        return np.tensordot(weights, [scorer(real) for scorer in scorers], 1)

    about = (
        Message("membership.attack.joined_with", attack=black_box.attack.name)
        if black_box
        else Message("membership.attack.joined")
    )
    return [
        prepared(JOINED, about, joined, np.tensordot(weights, practised, 1)),
        *(prepared(name, _ABOUT[name], reading(name), practice(name)) for name in shown),
    ]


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


def _likelihood_ratio(scores: Floats, known: Mask) -> Callable[[Floats], Floats]:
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

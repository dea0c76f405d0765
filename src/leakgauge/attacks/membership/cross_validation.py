"""Membership inference with the reference models as the targets, whose members are known.

Each is scored against the other blocks only, and whatever an attack tunes is tuned on the other
half of the people. The black-box attacks' rehearsals already are such scores.
"""

import numpy as np

from leakgauge.attacks.membership.joined import fit_join, likelihood_ratio
from leakgauge.models.signals import Signals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.seeds import stream


def cross_fitted_join(files: Signals, black_box: Floats, known: Mask, seed: int) -> Floats:
    """Return the joined attack's scores, each under weights that the other half of people chose.

    Every array has a row for each reference model and a column for each person. The two halves'
    sums are put on one scale, the log-odds of membership, so that one threshold serves both.

    Args:
        files: The scores from the files of the first few references.
        black_box: Those of the strongest attack on the outputs, for all references.
        known: Whom each reference trained on.
    """
    count, people = next(iter(files.values())).shape
    first = stream(seed, "joined halves").permutation(people) % 2 == 0
    scores = np.empty((count, people))
    for scored in (first, ~first):
        tuning = {name: values[:, ~scored] for name, values in files.items()}
        join = fit_join(tuning, black_box[:, ~scored], known[:, ~scored])
        everyone = join(files, black_box[:count])
        odds = likelihood_ratio(everyone[:, ~scored], known[:count, ~scored])
        scores[:, scored] = odds(everyone[:, scored])
    return scores

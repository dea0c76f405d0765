"""Shadow models with an attack classifier (Shokri et al. 2017).

The attacker can train the target's recipe, and teaches a classifier what its outputs look like
for members and for others. One classifier that is told the class stands in for one per class.
It costs the reference models and a small boosted fit.
"""

from leakgauge.attacks.membership import boosted
from leakgauge.attacks.membership.view import References, Scorer
from leakgauge.core.arrays import Floats, Ints
from leakgauge.core.signals import Signals


def train(references: References, labels: Ints, seed: int) -> Scorer:
    inputs = _inputs(references.signals, labels)
    score = boosted.fit(inputs, references.included, rounds=25, leaves=16, seed=seed)
    return lambda view: score(_inputs(view.targets, view.labels))


def _inputs(signals: Signals, labels: Ints) -> Floats:
    return boosted.table([*signals.values(), labels])

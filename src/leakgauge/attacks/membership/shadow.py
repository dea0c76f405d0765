"""Shadow models with an attack classifier (Shokri et al. 2017).

The attacker can train the target's recipe, and teaches a classifier what its outputs look like
for members and for others. One classifier that is told the class stands in for one per class.
It costs the reference models and a small boosted fit.
"""

from leakgauge.attacks.membership.view import View
from leakgauge.core.arrays import Values
from leakgauge.core.signals import WHITE_BOX


def inputs(view: View) -> list[Values]:
    outputs = (view.targets[name] for name in view.references.signals if name not in WHITE_BOX)
    return [*outputs, view.labels]

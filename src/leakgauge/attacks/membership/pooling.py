"""Ways to score a person from the scores of all their records."""

from collections.abc import Callable
from functools import partial

from leakgauge.core.arrays import Floats
from leakgauge.core.units import Units


def poolings(units: Units, usual: float) -> list[Callable[[Floats], Floats]]:
    """The candidates, the default first. `usual` is the score of a record that tells nothing.

    A sum suits independent records and a mean suits copies of one. Real records lie between.
    """
    if not units.grouped:
        return [units.total]

    def damped_sum(scores: Floats, power: float) -> Floats:
        return units.total(scores - usual) / units.sizes**power

    return [*(partial(damped_sum, power=power) for power in (1, 0.5, 0)), units.largest]

"""The scores that a candidate's leak is measured on: against the holdout, or on its copies."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leakgauge.commands.audit.cross_validation import plan_looks
from leakgauge.evaluation.metric_names import FPR_OF, TPR_1
from leakgauge.models.references.layout import FOLDS
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.repeated_roc import roc_of


@dataclass(frozen=True, kw_only=True)
class MembershipTrials:
    """The headline attack's score for each unit, or a line of them for each copy that it attacked.

    Attributes:
        scores: NaN where a unit was not scored.
        truth: Whether the model or the copy trained on the unit.
        passed: Whether the audit that they come from passed.
        spending: The share of an error rate that this number of copies may spend.
        with_more_copies: Runs that audit again with all the copies that it could have had.
    """

    scores: Floats
    truth: Mask
    passed: bool = True
    spending: float = 1.0
    with_more_copies: Callable[[], "MembershipTrials"] | None = None

    def tpr(self, units: Mask, level: float) -> Estimate:
        """Estimate the TPR at 1% false positives among some of the units."""
        scores, truth = self.scores[..., units], self.truth[..., units]
        scored = ~np.isnan(scores)
        return roc_of(scores, scored & truth, scored & ~truth).tpr_at(FPR_OF[TPR_1], level=level)


def plan_spending(people: int, references: int) -> tuple[dict[int, float], int]:
    """Share an error rate among all the numbers of copies at which a leak may be judged.

    An audit stops once its own limits are settled, which can be too early for a half of the people
    or for a stricter level. It is then run again from its last look on. Return each number of
    copies with its share, and the `references` that start that second audit.
    """
    *early, (budget, rest) = plan_looks(people, references)
    again = budget * FOLDS // 2 * 2
    late = [blocks for blocks, _ in plan_looks(people, again)]
    shares = [*early, *((blocks, rest / len(late)) for blocks in late)]
    return {blocks * FOLDS: share for blocks, share in shares}, again

"""Evaluating membership inference: from the attacks' ROC curves to figures and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from leakgauge.evaluation.metric_names import EXCESS, FPR_OF, TPR_1
from leakgauge.messages import Message
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound, Limit, Verdict
from leakgauge.stats.roc import Roc

PER_ATTACK = (*FPR_OF, "auc", "precision", EXCESS)


@dataclass(frozen=True, kw_only=True)
class AttackCurves:
    """The ROC curves of one membership attack, on the target and on a control model.

    Attributes:
        spending: The share of the error rate that this look may spend, if the curve is judged more
            than once as it grows.
        chosen_from: The number of attacks that this one was the best of, on these very scores.
            Lower ends allow for that.
    """

    name: str
    target: Roc
    control: Roc | None
    prior: float
    spending: float = 1.0
    chosen_from: int = 1

    def measure(self, metric: str, level: float = intervals.LEVEL) -> Estimate:
        """Estimate one of the `PER_ATTACK` metrics, with an interval at `level`."""
        if metric == EXCESS:
            return self.excess(FPR_OF[TPR_1], level)
        if metric == "precision":
            right = partial(intervals.precision, fpr=FPR_OF[TPR_1], prior=self.prior)
            return self.measure(TPR_1, level).through(right)
        at = self.target.auc if metric == "auc" else partial(self.target.tpr_at, FPR_OF[metric])
        found = at(level=level if self.spending == 1 else 1 - (1 - level) * self.spending)
        if self.chosen_from == 1:
            return found
        low = at(level=1 - (1 - level) * self.spending / self.chosen_from).low
        return found.model_copy(update={"low": low})

    def excess(self, fpr: float, level: float) -> Estimate:
        """Estimate the TPR on the target less that on the control model, at `fpr`."""
        if self.control is None:
            return Estimate.missing(Message("evaluation.missing.control"))
        sides = (roc.tpr_at(fpr, level=level) for roc in (self.target, self.control))
        return intervals.difference(*sides)


@dataclass(frozen=True)
class Ruling:
    """The outcome of one limit, and the attack that decided it, if one did."""

    limit: Limit
    attack: str | None


@dataclass(frozen=True)
class MembershipEvaluation:
    """The headline attack's figures, and how all attacks fared against each limit."""

    metrics: dict[str, Estimate]
    rulings: Sequence[Ruling]
    curves: Mapping[str, AttackCurves] = field(default_factory=dict)

    @property
    def limits(self) -> list[Limit]:
        return [ruling.limit for ruling in self.rulings]

    @property
    def undecided(self) -> tuple[Estimate, float] | None:
        """A TPR whose interval spans its limit, with that limit."""
        for ruling in self.rulings:
            limit = ruling.limit
            open_ = limit.status == "inconclusive" and limit.metric in FPR_OF
            if open_ and ruling.attack and limit.max is not None:
                return self.curves[ruling.attack].measure(limit.metric), limit.max
        return None


def evaluate_membership(
    attacks: Sequence[AttackCurves],
    bounds: Mapping[str, Bound],
    *,
    headline: str,
    further: Mapping[str, Estimate] | None = None,
    shifted: bool = False,
) -> MembershipEvaluation:
    """Measure the headline attack, and hold every attack to each bound.

    Args:
        attacks: Empty if none could be run. No bound then passes.
        further: Figures that do not come from a curve, such as a lower bound on ε.
        shifted: Whether members and non-members differ without the model.
    """
    curves = {attack.name: attack for attack in attacks}
    metrics = {name: curves[headline].measure(name) for name in PER_ATTACK if curves}
    metrics |= further or {}
    rulings = rule_on_limits(bounds, metrics, attacks, headline=headline, shifted=shifted)
    return MembershipEvaluation(metrics, rulings, curves)


def rule_on_limit(
    metric: str, bound: Bound, attacks: Sequence[AttackCurves], *, headline: str, shifted: bool
) -> Ruling:
    """Judge every attack against one bound on `metric`.

    A fail needs the headline's 95% interval above the limit, or any attack's at a level corrected
    for their number: each happens by chance at most 2.5% of the time. A pass needs every attack's
    interval under it, which asks no correction. Under a shift, only the excess over the control
    can fail, and nothing passes.
    """

    def ruling(status: Verdict, attack: str | None = None) -> Ruling:
        return Ruling(bound.record(metric, status), attack)

    if shifted and metric not in (*FPR_OF, EXCESS):
        return ruling("inconclusive")
    ceiling = Bound(max=bound.max)
    for attack in sorted(attacks, key=lambda attack: attack.name != headline):
        chosen = attack.name == headline
        level = intervals.LEVEL if chosen else intervals.bonferroni_level(len(attacks))
        if shifted:
            seen = attack.excess(FPR_OF.get(metric, FPR_OF[TPR_1]), level)
        else:
            seen = attack.measure(metric, level)
        if (bound if chosen and not shifted else ceiling).judge(seen) == "fail":
            return ruling("fail", attack.name)
    if shifted:
        return ruling("inconclusive")

    doubtful = {
        attack.name: seen.high or 0.0
        for attack in attacks
        if (bound if attack.name == headline else ceiling).judge(seen := attack.measure(metric))
        != "pass"
    }
    if not doubtful:
        return ruling("pass")
    return ruling(
        "inconclusive",
        headline if headline in doubtful else max(doubtful, key=doubtful.__getitem__),
    )


def rule_on_limits(
    bounds: Mapping[str, Bound],
    metrics: Mapping[str, Estimate],
    attacks: Sequence[AttackCurves],
    *,
    headline: str,
    shifted: bool,
) -> list[Ruling]:
    """Apply each bound: to every attack if each has that metric, else to the finding's figure."""
    result = []
    for metric, bound in bounds.items():
        if metric in PER_ATTACK and attacks:
            result.append(rule_on_limit(metric, bound, attacks, headline=headline, shifted=shifted))
        else:
            known = metric in metrics and not shifted
            status: Verdict = bound.judge(metrics[metric]) if known else "inconclusive"
            result.append(Ruling(bound.record(metric, status), None))
    return result

"""The finding `dp_audit`: what the canaries showed, against what the accountant claims."""

import numpy as np

from leakgauge.core.arrays import Floats
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Curve, Finding, Plot, Row, worst
from leakgauge.core.judging import labelled
from leakgauge.core.policy import Policy
from leakgauge.core.roc import Roc
from leakgauge.core.words import described, percent
from leakgauge.privacy.accounting import Ledger, gaussian_epsilon
from leakgauge.privacy.canaries import Point, Scores, best_point, epsilon_by_guesses, middle_point

# What float32 may add to a sum of clipped gradients, in clipping norms.
_ROUNDING = 1e-3
# An audit that cannot show this share of the claim would not notice twice the claim either.
_POWER = 0.5


def dp_audit(canaries: Scores, sensitivity: float, ledger: Ledger, policy: Policy) -> Finding:
    claimed, counted = ledger.epsilon(), len(canaries.split()[1])
    sampled = ledger.entries[-1].rate < 1

    def allowed(points: list[Point]) -> Floats:
        return ledger.highest_tpr(np.array([point.cautious[1] for point in points]))

    def excess(points: list[Point]) -> Floats:
        """How far each is above the claim, in its own margins."""
        found = np.array([(point.tpr.value or 0.0, point.cautious[0]) for point in points])
        return np.asarray((found[:, 1] - allowed(points)) / (found[:, 0] - found[:, 1] + 1e-3))

    assumption_free = epsilon_by_guesses(canaries, ledger.delta)
    middle = middle_point(canaries)
    gaussian = gaussian_epsilon(middle.mu, ledger.delta)
    point = best_point(canaries, excess) if sampled else middle
    most = float(allowed([point])[0])
    violations = {
        f"guesses about canaries prove an ε of at least {assumption_free:.2f}": (
            assumption_free > claimed
        ),
        f"{percent(point.tpr.value or 0)} of the canaries were found where the claim allows "
        f"{percent(most)}": point.cautious[0] > most if sampled else gaussian > claimed,
        f"one more unit moves the sum by {sensitivity:.3g} times the clipping norm": (
            sensitivity > 1 + _ROUNDING
        ),
    }
    found = [text for text, violated in violations.items() if violated]

    metrics = {
        "epsilon": Estimate.exact(claimed),
        "epsilon_lower": Estimate.exact(
            assumption_free, counted, note="A one-sided 95% bound, with no assumptions."
        ),
        "epsilon_lower_gaussian": Estimate.exact(
            gaussian,
            counted,
            note="A one-sided 95% bound if the trade-off curve is Gaussian."
            + (" With sampling it is not quite, so this decides nothing." if sampled else ""),
        ),
        "sensitivity": Estimate.exact(sensitivity, note="With the noise off. The claim needs 1."),
    }
    test = Row(
        name="at the chosen threshold",
        metrics={"tpr": point.tpr, "fpr": point.fpr, "allowed": Estimate.exact(most)},
    )
    limits = policy.judge("dp_audit", metrics)
    broken = worst(limit.status for limit in limits) == "fail"
    # A test can only find faults, so meeting every limit is no pass.
    finding = Finding(
        status="fail" if found or broken else "measured",
        title="Test of the guarantee",
        summary=f"The claim of ε = {claimed:.2f} does not hold: {'; '.join(found)}."
        if found
        else f"No violation of ε = {claimed:.2f} was found. The canaries show an ε of at least "
        f"{assumption_free:.2f}, or {gaussian:.2f} if the trade-off is Gaussian.",
        meaning="" if found else "That is no proof: a test can only find faults.",
        next_steps=["Do not rely on this ε. Run again to rule out chance, then report the fault."]
        if found
        else [],
        protected_unit="canary",
        threat_model={
            "attacker": "One who plants records with gradients of their own choice.",
            "sees": "The noisy gradient of every step.",
            "knows": "Everything but the noise, the batches and which canaries were included.",
            "wants": "Whether each canary was included.",
            "unit": "One canary, which takes the place of a record or a person.",
        },
        metrics=metrics,
        rows=[test],
        rows_title="Against the accountant's curve",
        rows_note="A fifth of the canaries chose the threshold, and the rest were counted. The "
        "false alarms are canaries that were left out.",
        plots=[_plot(canaries, ledger)],
        limits=limits,
        controls=[_power(gaussian, claimed, point)],
        not_tested=[
            "The private estimates of scales and categories. Here the steps had the whole budget.",
            "Faults too small to show with this many canaries.",
            "Leaks through timing, memory or floating-point rounding.",
        ],
    )
    return labelled("dp_audit", finding)


def _power(reached: float, claimed: float, point: Point) -> Control:
    strong = reached >= _POWER * claimed
    return Control(
        code="weak_dp_audit",
        title="Could the test have noticed a fault?",
        outcome="holds" if strong else "noted",
        message=f"It found {described(point.tpr)} of the canaries at {described(point.fpr)} false "
        f"alarms, and reached {percent(reached / claimed)} of the claimed ε.",
        remedy="" if strong else "Use more --canaries, or a larger --param batch_size.",
    )


def _plot(canaries: Scores, ledger: Ledger) -> Plot:
    roc = Roc.by_truth(canaries.scores, canaries.included)
    x = np.geomspace(min(20 / roc.negatives, 0.1), 1, 40)
    measured = Curve(name="canaries", role="headline", x=x.tolist(), y=[roc.tpr(at) for at in x])
    claim = Curve(
        name="the claim", role="comparison", x=x.tolist(), y=ledger.highest_tpr(x).tolist()
    )
    return Plot(
        title="Canaries found",
        kind="roc",
        x_label="Canaries left out but flagged",
        y_label="Included canaries flagged",
        curves=[measured, claim],
    )

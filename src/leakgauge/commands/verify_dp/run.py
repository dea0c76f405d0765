"""Run DP-SGD with canaries, and compare the ε that they show with the accountant's."""

import math
from dataclasses import replace

import numpy as np

from leakgauge.commands.shared import provenance
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.commands.train.run import DataLoader
from leakgauge.dp.accounting import Ledger, calibrate_noise, gaussian_epsilon
from leakgauge.dp.auditing import (
    CanaryScores,
    OperatingPoint,
    best_point,
    epsilon_by_guesses,
    median_point,
)
from leakgauge.errors import require
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, percent
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Curve, Finding, Plot, ReportData, Row
from leakgauge.runtime import validation
from leakgauge.runtime.parallel import limit_threads
from leakgauge.runtime.progress import Progress
from leakgauge.runtime.versions import environment
from leakgauge.stats.arrays import Floats
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc

_FEWEST, _USUAL, _MOST = 1000, 50_000, 1_000_000
_MOST_VALUES = 10**9


def run_verification(
    request: TrainRequest,
    privacy: PrivacyBudget,
    load: DataLoader,
    policy: Policy,
    progress: Progress,
    *,
    canaries: int | None,
) -> ReportData:
    require("torch", "torch", "opacus", "safetensors")
    from leakgauge.commands.train.plan import plan_dpsgd
    from leakgauge.commands.train.starting_point import StartingPoint
    from leakgauge.commands.verify_dp.canaries import train_with_canaries
    from leakgauge.models.presets import describe_network

    origin = StartingPoint.of(request)
    data = load(origin.expected)
    # Each takes a record's room.
    size = math.prod(data.records.x.shape[1:])
    most = min(max(_MOST_VALUES // size, _FEWEST), _MOST)
    usual = min(max(most // 5, _FEWEST), _USUAL)
    canaries = validation.whole(
        "--canaries", usual if canaries is None else canaries, _FEWEST, most
    )
    setup = plan_dpsgd(origin, data.records, data.label or "y", request, privacy)
    # Canaries cannot test the preprocessing, so its share would only slacken the claim.
    ledger, entry = Ledger(delta=privacy.delta), setup.schedule.entry
    noise = calibrate_noise(privacy.epsilon, ledger, rate=entry.rate, steps=entry.steps)
    entry = entry.model_copy(update={"noise": noise})
    setup = replace(setup, schedule=setup.schedule.model_copy(update={"entry": entry}))
    with limit_threads(request.jobs):
        seen = train_with_canaries(
            setup, data.records, request, canaries, privacy.entropy, progress
        )

    metadata = setup.factory.metadata
    return ReportData.of(
        f"Test of private training of {origin.name}",
        {"dp_audit": dp_audit_finding(seen.canaries, seen.sensitivity, ledger.plus(entry), policy)},
        provenance={
            "seed": int(request.seed),
            "settings": provenance.task_provenance(data)
            | entry.model_dump(exclude={"name"})
            | {"delta": privacy.delta, "canaries": canaries, "device": request.device},
            "model": {
                "name": origin.name,
                "recipe": describe_network(metadata.network, metadata.design),
            },
            "data": provenance.data_provenance(data, np.ones(len(data.records), dtype=bool)),
            **environment(["torch", "opacus", "dp-accounting"]),
        },
    )


# What float32 may add to a sum of clipped gradients, in clipping norms.
_ROUNDING = 1e-3
# An audit that cannot show this share of the claim would not notice twice the claim either.
_POWER = 0.5


def dp_audit_finding(
    canaries: CanaryScores, sensitivity: float, ledger: Ledger, policy: Policy
) -> Finding:
    claimed, counted = ledger.epsilon(), len(canaries.split()[1])
    sampled = ledger.entries[-1].rate < 1

    def allowed(points: list[OperatingPoint]) -> Floats:
        return ledger.highest_tpr(np.array([point.cautious[1] for point in points]))

    def excess(points: list[OperatingPoint]) -> Floats:
        """How far each is above the claim, in its own margins."""
        found = np.array([(point.tpr.value or 0.0, point.cautious[0]) for point in points])
        return np.asarray((found[:, 1] - allowed(points)) / (found[:, 0] - found[:, 1] + 1e-3))

    assumption_free = epsilon_by_guesses(canaries, ledger.delta)
    middle = median_point(canaries)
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
    power = _power(gaussian, claimed, point)
    return build_finding(
        judge("dp_audit", metrics, policy, controls=[power], violated=bool(found), one_sided=True),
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
        rows=[test],
        rows_title="Against the accountant's curve",
        rows_note="A fifth of the canaries chose the threshold, and the rest were counted. The "
        "false alarms are canaries that were left out.",
        plots=[_plot(canaries, ledger)],
        not_tested=[
            "The private estimates of scales and categories. Here the steps had the whole budget.",
            "Faults too small to show with this many canaries.",
            "Leaks through timing, memory or floating-point rounding.",
        ],
    )


def _power(reached: float, claimed: float, point: OperatingPoint) -> Control:
    strong = reached >= _POWER * claimed
    return Control(
        code="weak_dp_audit",
        title="Could the test have noticed a fault?",
        outcome="holds" if strong else "noted",
        message=f"It found {described(point.tpr)} of the canaries at {described(point.fpr)} false "
        f"alarms, and reached {percent(reached / claimed)} of the claimed ε.",
        remedy="" if strong else "Use more --canaries, or a larger --param batch_size.",
    )


def _plot(canaries: CanaryScores, ledger: Ledger) -> Plot:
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

"""The finding `membership` for two arrays of scores, with no model in sight."""

from typing import Any

import numpy as np

from leakgauge.commands.audit.controls import check_size
from leakgauge.commands.audit.figures import roc_plots
from leakgauge.commands.evaluate_scores import ScoreOptions
from leakgauge.commands.shared import membership as wording
from leakgauge.errors import InputError
from leakgauge.evaluation.membership import AttackCurves, evaluate_membership
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, ReportData
from leakgauge.runtime.versions import environment
from leakgauge.stats.arrays import Floats
from leakgauge.stats.roc import Roc


def scores_report(options: ScoreOptions, policy: Policy) -> ReportData:
    """Hold one attack's scores to the policy's limits on membership."""
    members = _scores(options.members, "--members")
    others = _scores(options.non_members, "--non-members")
    roc, bounds = Roc.of(members, others), policy.of("membership")
    attack = AttackCurves(name="your attack", target=roc, control=None, prior=options.prior)
    result = evaluate_membership([attack], bounds, headline=attack.name)
    truth = np.arange(len(members) + len(others)) < len(members)
    controls = [_check_direction(roc), check_size(truth, bounds, result.undecided)]
    controls += _check_constant(np.concatenate([members, others]))
    judgement = judge("membership", result.metrics, result.limits, controls=controls)
    status, blockers, tpr = judgement.status, judgement.blockers, result.metrics[TPR_1]
    finding = build_finding(
        judgement,
        title="Membership",
        summary=wording.summary(
            status,
            tpr,
            result.rulings,
            blockers,
            auc=result.metrics["auc"],
            excess=None,
            attack=None,
            people=True,
        ),
        meaning=wording.in_people(tpr, options.prior),
        next_steps=wording.next_steps(status, result.rulings, blockers, ()),
        threat_model={
            "attacker": "Whoever can run your attack.",
            "wants": "Whether a person was in the training set.",
            "unit": "One score. The intervals take the scores as independent.",
        },
        plots=roc_plots(attack.name, roc, limit=bounds[TPR_1].max),
        not_tested=[
            "Any attack but yours. A weak attack passes a model that leaks.",
            "Whether the non-members are like the members, and the risk within groups.",
            "Whether the attack was tuned on the people whom it scored.",
        ],
    )
    return ReportData.of(
        "Membership, from your own scores",
        {"membership": finding},
        provenance={"settings": options.provenance(), **environment(())},
    )


def _scores(given: Any, flag: str) -> Floats:
    problem = InputError(f"{flag} must be one flat list of numbers, with none missing.")
    try:
        scores = np.asarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise problem from error
    if scores.ndim != 1 or not scores.size or np.isnan(scores).any():
        raise problem
    return scores


def _check_direction(roc: Roc) -> Control:
    """Losses passed as scores would rank members last, and so pass any model."""
    title = "Do members score higher?"
    if not roc.auc().below(0.5):
        message = "The scores do not point the wrong way."
        return Control(code="reversed_scores", title=title, outcome="holds", message=message)
    return Control(
        code="reversed_scores",
        title=title,
        outcome="raised",
        message="Members score clearly lower than non-members, so the attack points the wrong way.",
        remedy="Negate the scores, as a loss needs, or swap the two arguments.",
    )


def _check_constant(scores: Floats) -> list[Control]:
    if (scores != scores[0]).any():
        return []
    control = Control(
        code="attack_failed",
        title="Does the attack work at all?",
        outcome="raised",
        message="Every score is the same, so the attack can show nothing.",
        remedy="Check the attack on a model that is known to leak.",
    )
    return [control]

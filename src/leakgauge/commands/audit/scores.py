"""The report of `evaluate_scores`: a membership finding from the user's own attack scores."""

from typing import Any

import numpy as np

from leakgauge.commands.audit.controls import check_size
from leakgauge.commands.audit.figures import roc_plots
from leakgauge.commands.evaluate_scores import ScoreOptions
from leakgauge.commands.shared import membership as wording
from leakgauge.errors import InputError
from leakgauge.evaluation.membership import AttackCurves, evaluate_membership
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.messages import Message
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, ReportData
from leakgauge.runtime.versions import environment
from leakgauge.stats.arrays import Floats
from leakgauge.stats.roc import Roc


def scores_report(options: ScoreOptions, policy: Policy) -> ReportData:
    """Evaluate one attack's scores for members and non-members against the policy's limits."""
    members = _scores(options.members, "--members")
    others = _scores(options.non_members, "--non-members")
    roc, bounds = Roc.of(members, others), policy.of("membership")
    name = Message("audit.scores.attack")
    attack = AttackCurves(name=name, target=roc, control=None, prior=options.prior)
    result = evaluate_membership([attack], bounds, headline=attack.name)
    truth = np.arange(len(members) + len(others)) < len(members)
    controls = [_check_direction(roc), check_size(truth, bounds, result.undecided)]
    controls += _check_constant(np.concatenate([members, others]))
    judgement = judge("membership", result.metrics, result.limits, controls=controls)
    status, blockers, tpr = judgement.status, judgement.blockers, result.metrics[TPR_1]
    finding = build_finding(
        judgement,
        title=Message("membership.title"),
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
            Message("audit.threat.heading.attacker"): Message("audit.scores.threat.attacker"),
            Message("audit.threat.heading.wants"): Message("audit.scores.threat.wants"),
            Message("audit.threat.heading.unit"): Message("audit.scores.threat.unit"),
        },
        plots=roc_plots(attack.name, roc, limit=bounds[TPR_1].max),
        not_tested=[
            Message("audit.scores.not_tested.other_attacks"),
            Message("audit.scores.not_tested.shift"),
            Message("audit.scores.not_tested.tuning"),
        ],
    )
    return ReportData.of(
        Message("audit.scores.title"),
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
    """Check that members do not score lower, as they would if losses were given as scores.

    Such scores would pass any model.
    """
    title = Message("audit.scores.direction.title")
    if not roc.auc().below(0.5):
        message = Message("audit.scores.direction.holds")
        return Control(code="reversed_scores", title=title, outcome="holds", message=message)
    return Control(
        code="reversed_scores",
        title=title,
        outcome="raised",
        message=Message("audit.scores.direction.raised"),
        remedy=Message("audit.scores.direction.remedy"),
    )


def _check_constant(scores: Floats) -> list[Control]:
    if (scores != scores[0]).any():
        return []
    control = Control(
        code="attack_failed",
        title=Message("audit.scores.constant.title"),
        outcome="raised",
        message=Message("audit.scores.constant.raised"),
        remedy=Message("audit.scores.constant.remedy"),
    )
    return [control]

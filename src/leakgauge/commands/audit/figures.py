"""The membership finding's metrics, rows and plot."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from leakgauge.commands.audit.attacks import AttackRun, AttackScores
from leakgauge.commands.audit.model_file import FileAttackResult
from leakgauge.commands.audit.target import Cohort
from leakgauge.evaluation.membership import PER_ATTACK, AttackCurves
from leakgauge.report.metrics import CONTROL, FPR_OF, REHEARSAL, TPR_01, TPR_1
from leakgauge.report.schema import Curve, Plot, Row
from leakgauge.stats import intervals
from leakgauge.stats.epsilon import epsilon_lower
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc, negatives_needed
from leakgauge.stats.seeds import stream

HEADLINE_METRICS = (*PER_ATTACK, "confidence_gap", "confidence_gap_relative", "epsilon_lower")
_COMPARED = ("rmia", "lira", "loss")
_FPRS = np.geomspace(1e-4, 1, 41)[:-1]
# A control model's true ε for these records is 0, so a bound above this comes from the data.
_CONTROL_EPSILON = 0.2


def headline_metrics(
    experiment: AttackRun, curves: AttackCurves, *, trusted: bool, seed: int
) -> dict[str, Estimate]:
    """`trusted` says that the controls on which a bound on ε rests have held."""
    view, truth = experiment.view, experiment.headline.truth
    metrics = {metric: curves.measure(metric) for metric in PER_ATTACK}
    if not view.regression:
        confidence = view.units.mean(view.targets["confidence"][0])
        inside, outside = intervals.mean(confidence[truth]), intervals.mean(confidence[~truth])
        metrics["confidence_gap"] = intervals.difference(inside, outside)
        relative = intervals.ratio(inside, outside).through(lambda ratio: ratio - 1)
        metrics["confidence_gap_relative"] = relative
    return metrics | {"epsilon_lower": _epsilon(experiment.headline, trusted, seed)}


def _epsilon(attack: AttackScores, trusted: bool, seed: int) -> Estimate:
    if not trusted:
        return Estimate.missing("Needs a separate holdout, shown to be like the training set.")
    bound, *blind = (
        epsilon_lower(scores[attack.truth], scores[~attack.truth], rng=stream(seed, "epsilon"))
        for scores in (attack.scores, *attack.controls)
    )
    if any(control.above(_CONTROL_EPSILON) for control in blind):
        return Estimate.missing("A few records stand out even to a model that never saw them.")
    return bound


def attack_rows(experiment: AttackRun, curves: Mapping[str, AttackCurves]) -> list[Row]:
    rows = []
    for outcome in experiment.outcomes:
        metrics = {name: curves[outcome.name].measure(name) for name in (TPR_1, TPR_01, "auc")}
        if outcome.control:
            metrics[CONTROL] = outcome.control.tpr_at(FPR_OF[TPR_1])
        if outcome.rehearsal:
            metrics[REHEARSAL] = outcome.rehearsal[TPR_1]
        about, headline = outcome.prepared.attack.about, outcome is experiment.headline
        rows.append(Row(name=outcome.name, note=about, headline=headline, metrics=metrics))
    return rows


def half_list_row(file: FileAttackResult, cohort: Cohort) -> Row:
    """The file's attacks by someone whose list lacks half of the members. No limit applies."""
    rows = cohort.scored[cohort.records.units.first]
    listed = file.half_listed[rows]
    roc = Roc.by_truth(file.half_list_scores[rows][listed], cohort.truth[listed])
    metrics = {metric: roc.tpr_at(fpr) for metric, fpr in FPR_OF.items()} | {"auc": roc.auc()}
    note = "The file's attacks, with only half of the members on the list"
    return Row(name="half_list", note=note, metrics=metrics)


def roc_plots(experiment: AttackRun, limit: float | None) -> list[Plot]:
    headline = experiment.headline
    rounded = (float(f"{fpr:.3g}") for fpr in _FPRS)
    fprs = [fpr for fpr in rounded if negatives_needed(fpr) <= headline.roc.negatives]
    if not fprs:
        return []

    def line(name: str, role: Literal["headline", "comparison", "control"], roc: Roc) -> Curve:
        return Curve(name=name, role=role, x=[*fprs, 1], y=[*map(roc.tpr, fprs), 1])

    band = [headline.roc.tpr_at(fpr) for fpr in fprs]
    ends = {"low": [*(e.low for e in band), 1.0], "high": [*(e.high for e in band), 1.0]}
    curves = [
        line(f"{headline.name}, with its 95% band", "headline", headline.roc).model_copy(
            update=ends
        ),
        *(
            line(outcome.name, "comparison", outcome.roc)
            for outcome in experiment.outcomes
            if outcome.name in _COMPARED and outcome is not headline
        ),
    ]
    if headline.control:
        curves.append(line(f"{headline.name} on a control model", "control", headline.control))
    return [
        Plot(
            title="Members identified against false alarms",
            kind="roc",
            x_label="Outsiders wrongly flagged",
            y_label="Members identified",
            curves=curves,
            limit=None if limit is None else (FPR_OF[TPR_1], limit),
        )
    ]

"""The membership finding's metrics, rows and plot."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from leakgauge.core import intervals
from leakgauge.core.arrays import Mask
from leakgauge.core.epsilon import epsilon_lower
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Curve, Plot, Row
from leakgauge.core.metrics import CONTROL, FPR_OF, REHEARSAL, TPR_01, TPR_1
from leakgauge.core.roc import Roc, negatives_needed
from leakgauge.core.seeds import stream
from leakgauge.workflows.audit.experiment import Experiment, Outcome
from leakgauge.workflows.audit.gate import PER_ATTACK, Curves

HEADLINE_METRICS = (*PER_ATTACK, "confidence_gap", "confidence_gap_relative", "epsilon_lower")
_FPRS = np.geomspace(1e-4, 1, 41)[:-1]


def headline_metrics(
    experiment: Experiment, curves: Curves, *, shifted: bool, seed: int
) -> dict[str, Estimate]:
    scores, truth = experiment.headline.scores, experiment.headline.truth
    confidence = experiment.view.targets["confidence"][0]
    inside, outside = intervals.mean(confidence[truth]), intervals.mean(confidence[~truth])
    if shifted:
        epsilon = Estimate.missing("A bound on ε needs a holdout like the training set.")
    else:
        epsilon = epsilon_lower(scores[truth], scores[~truth], rng=stream(seed, "epsilon"))
    return {
        **{metric: curves.measure(metric) for metric in PER_ATTACK},
        "confidence_gap": intervals.difference(inside, outside),
        "confidence_gap_relative": intervals.ratio(inside, outside).through(lambda r: r - 1),
        "epsilon_lower": epsilon,
    }


def attack_rows(experiment: Experiment, attacks: Sequence[Curves]) -> list[Row]:
    return [
        Row(
            name=outcome.name,
            note=outcome.prepared.attack.about,
            headline=outcome.name == experiment.headline_name,
            metrics={
                **{metric: curves.measure(metric) for metric in (TPR_1, TPR_01, "auc")},
                CONTROL: curves.control.tpr_at(FPR_OF[TPR_1]),
                REHEARSAL: rehearsed(outcome, experiment.view.references.included),
            },
        )
        for outcome, curves in zip(experiment.outcomes, attacks, strict=True)
    ]


def rehearsed(outcome: Outcome, included: Mask) -> Estimate:
    """The mean TPR with references as targets.

    They share their records, so the mean claims no more precision than one of them has.
    """
    curves = map(Roc.by_truth, outcome.prepared.rehearsed, included)
    each = [roc.tpr_at(FPR_OF[TPR_1]) for roc in curves]
    if missing := next((estimate for estimate in each if estimate.value is None), None):
        return missing
    value, low, high = np.mean(np.array([(e.value, e.low, e.high) for e in each], float), axis=0)
    return Estimate(value=value, low=low, high=high, n=each[0].n)


def roc_plots(experiment: Experiment, limit: float | None) -> list[Plot]:
    headline = experiment.headline
    fprs = [float(f"{x:.3g}") for x in _FPRS if negatives_needed(x) <= headline.roc.negatives]
    if not fprs:
        return []

    def line(name: str, role: Literal["comparison", "control"], roc: Roc) -> Curve:
        return Curve(name=name, role=role, x=[*fprs, 1], y=[*map(roc.tpr, fprs), 1])

    band = [headline.roc.tpr_at(fpr) for fpr in fprs]
    kept = [(fpr, e) for fpr, e in zip(fprs, band, strict=True) if e.value is not None]
    x, y, low, high = zip(
        *((fpr, e.value, e.low, e.high) for fpr, e in kept), (1,) * 4, strict=True
    )
    curves = [
        Curve(
            name=f"{headline.name}, with its 95% band",
            role="headline",
            x=list(x),
            y=list(y),
            low=list(low),
            high=list(high),
        ),
        *(
            line(outcome.name, "comparison", outcome.roc)
            for outcome in experiment.outcomes
            if outcome.name in ("rmia", "lira", "loss") and outcome is not headline
        ),
        line(f"{headline.name} on a control model", "control", headline.control),
    ]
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

"""The finding `utility`: does the model do its job?"""

from functools import partial

import numpy as np

from leakgauge.core import intervals
from leakgauge.core.arrays import Floats, Ints, Mask
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Row, worst
from leakgauge.core.metrics import legend
from leakgauge.core.policy import Policy
from leakgauge.core.roc import Roc, auc_trials, share_below
from leakgauge.core.signals import log_odds
from leakgauge.core.words import described

# Either of two tests can show that a model works, so each is held to more than 95%.
_WORKS_LEVEL = 0.99


def utility(
    outputs: Floats, y: Ints, train: Mask, holdout: Mask, policy: Policy
) -> tuple[Finding, Control]:
    """The finding and the `underfit` control, from a classifier's log-probabilities."""
    commonest = np.bincount(y[train]).argmax()
    guess = intervals.proportion(int((y[holdout] == commonest).sum()), int(holdout.sum()))
    metrics = _measure(outputs[holdout], y[holdout])
    rows = [
        Row(name="holdout", metrics=metrics, headline=True),
        Row(name="training", metrics=_measure(outputs[train], y[train])),
        Row(
            name="trivial guess",
            metrics={"accuracy": guess, "auc": Estimate.exact(0.5)},
            note="Always the commonest class",
        ),
    ]
    figures = (
        f"{described(metrics['accuracy'])} against {described(guess)} for the "
        f"trivial guess, and its AUC is {described(metrics['auc'], 'number')}"
    )
    limits = policy.judge("utility", metrics)
    status = worst(limit.status for limit in limits)
    finding = Finding(
        status=status or "measured",
        title="Usefulness",
        summary=f"The model's accuracy on the holdout is {figures}.",
        next_steps=[]
        if status in (None, "pass")
        else ["Improve the model, or test it on more records."],
        metrics=metrics,
        rows=rows,
        rows_title="Records",
        limits=limits,
        legend=legend("utility", metrics, rows),
    )

    control = partial(Control, code="underfit", title="Did the model learn something?")
    if guess.value is None:
        return finding, control(outcome="not_tested", message="No holdout records are left.")
    sure = _measure(outputs[holdout], y[holdout], _WORKS_LEVEL)
    if sure["accuracy"].above(guess.value) or sure["auc"].above(0.5):
        return finding, control(outcome="holds", message=f"Its accuracy is {figures}.")
    return finding, control(
        outcome="raised",
        message=f"The model is not clearly better than a trivial guess: its accuracy is {figures}. "
        "Finding no leak says nothing about a model that works.",
        remedy="Check that the columns and labels are as in training, or audit a model that works.",
    )


def _measure(outputs: Floats, y: Ints, level: float = intervals.LEVEL) -> dict[str, Estimate]:
    right = int((outputs.argmax(axis=1) == y).sum())
    return {
        "accuracy": intervals.proportion(right, len(y), level=level),
        "auc": _auc(outputs, y, level),
    }


def _auc(outputs: Floats, y: Ints, level: float) -> Estimate:
    """The mean over classes of the AUC of that class against the rest, with DeLong's variance."""
    counts = np.bincount(y, minlength=outputs.shape[1])
    present = np.flatnonzero((counts >= 2) & (counts <= len(y) - 2))
    if len(present) < 2:
        return Estimate.missing("Needs two records in each of two classes.", n=len(y))
    if outputs.shape[1] == 2:
        return Roc.by_truth(log_odds(outputs, np.ones_like(y)), y == 1).auc(level=level)

    areas, influence = [], np.zeros(len(y))
    for label in present:
        own, column = y == label, outputs[:, label]
        beats, beaten = (
            share_below(column[own], column[~own]),
            1 - share_below(column[~own], column[own]),
        )
        areas.append(beats.mean())
        influence[own] += (beats - areas[-1]) / np.sqrt(own.sum() * (own.sum() - 1))
        influence[~own] += (beaten - areas[-1]) / (~own).sum()
    area = float(np.mean(areas))
    variance = float((influence**2).sum()) / len(present) ** 2
    # The mean rests on the rare classes as much as on the common ones.
    weight = len(present) ** 2 / float((1 / counts[present]).sum())
    effective = auc_trials(area, variance, round(weight), len(y))
    return intervals.rate(area, effective=effective, n=len(y), level=level)

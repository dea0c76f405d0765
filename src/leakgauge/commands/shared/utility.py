"""The finding `utility`: the model's accuracy, AUC or R², against a trivial guess."""

from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.stats import rankdata

from leakgauge.data.records import Records
from leakgauge.dp.entropy import Entropy
from leakgauge.evaluation import utility
from leakgauge.messages import Message
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, Row
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.units import Units

# Either of two tests can show that a model works, so each is held to more than 95%.
_WORKS_LEVEL = 0.99
_control = partial(Control, code="underfit", title=Message("usefulness.underfit.title"))
_Metrics: TypeAlias = dict[str, Estimate]
_OF_REGRESSION = {
    "summary": "usefulness.regression.summary",
    "holds": "usefulness.regression.holds",
    "raised": "usefulness.regression.raised",
}
_OF_CLASSIFIER = {
    "summary": "usefulness.classifier.summary",
    "holds": "usefulness.classifier.holds",
    "raised": "usefulness.classifier.raised",
}


def utility_finding(
    outputs: Floats, records: Records, train: Mask, holdout: Mask, policy: Policy
) -> tuple[Finding, Control]:
    """Build the finding and the `underfit` control from the model's outputs on all records.

    With no row marked in `train`, nothing in them depends on the training rows but the model.
    """
    y, regression = records.y, records.classes is None

    def units(rows: Mask) -> Units:
        return Units.of(records.units.codes[rows], int(rows.sum()))

    def measure(scores: Floats, rows: Mask, level: float = intervals.LEVEL) -> dict[str, Estimate]:
        if regression:
            return {"r2": utility.r2(scores[rows, 0], y[rows], units(rows), level)}
        return {
            "accuracy": utility.accuracy(
                scores[rows].argmax(axis=1) == y[rows], units(rows), level
            ),
            "auc": utility.auc(scores[rows], y[rows], units(rows), level),
        }

    metrics, known = measure(outputs, holdout), train if train.any() else holdout
    if regression:
        guess = measure(np.full_like(outputs, y[known].mean()), holdout)
    else:
        right = y[holdout] == np.bincount(y[known]).argmax()
        guess = {"accuracy": utility.accuracy(right, units(holdout)), "auc": Estimate.exact(0.5)}
    trained = (
        [Row(name=Message("usefulness.rows.training"), metrics=measure(outputs, train))]
        if train.any()
        else []
    )
    finding = _finding(metrics, guess, trained, policy)
    if not holdout.any():
        return finding, _control(
            outcome="not_tested", message=Message("usefulness.underfit.no_holdout")
        )
    sure = measure(outputs, holdout, _WORKS_LEVEL)
    if regression:
        # Does it at least rank the upper half of the labels above the lower?
        upper = (rankdata(y[holdout]) > (holdout.sum() + 1) / 2).astype(int)
        ranking = np.column_stack([-outputs[holdout, 0], outputs[holdout, 0]])
        sure["auc"] = utility.auc(ranking, upper, units(holdout), _WORKS_LEVEL)
    return finding, _works(metrics, sure, guess)


def noisy_utility_finding(
    outputs: Floats,
    records: Records,
    policy: Policy,
    *,
    classes: int | None,
    mu: float,
    entropy: Entropy,
) -> tuple[Finding, Control]:
    """Build the same as `utility_finding`, with noise that gives `mu`-Gaussian DP.

    It is for `records` that were held out of a protected file.

    The model's own `classes` are the first so many of `records.classes`. None is a regression.
    """
    # The accountant takes a while to import, and an audit has no use for it.
    from leakgauge.dp import noisy_metrics
    from leakgauge.dp.preprocessing import one_record_per_unit

    rows = one_record_per_unit(records.units, entropy)
    outputs, y = outputs[rows], records.y[rows]
    if classes is None:
        figures = noisy_metrics.regression(outputs[:, 0], y, mu, entropy)
        names, guess = ["r2"], {"r2": Estimate.exact(0.0)}
    else:
        figures = noisy_metrics.classification(outputs, y, classes, mu, entropy)
        names = ["accuracy", "auc"]
        guess = {"accuracy": figures["trivial"].at(intervals.LEVEL), "auc": Estimate.exact(0.5)}
    lost = Estimate.missing(Message("usefulness.noisy.lost"))
    metrics, sure = (
        {name: figures[name].at(level) if name in figures else lost for name in names}
        for level in (intervals.LEVEL, _WORKS_LEVEL)
    )
    return _finding(metrics, guess, [], policy), _works(metrics, sure, guess)


def _finding(metrics: _Metrics, guess: _Metrics, others: list[Row], policy: Policy) -> Finding:
    how = (
        Message("usefulness.rows.mean_note")
        if "r2" in metrics
        else Message("usefulness.rows.commonest_note")
    )
    improve = [Message("usefulness.step")]
    return build_finding(
        judge("utility", metrics, policy),
        steps={"fail": improve, "inconclusive": improve},
        title=Message("usefulness.title"),
        summary=_describe("summary", metrics, guess),
        rows=[
            Row(name=Message("usefulness.rows.holdout"), metrics=metrics, headline=True),
            *others,
            Row(name=Message("usefulness.rows.trivial"), metrics=guess, note=how),
        ],
        rows_title=Message("usefulness.rows.title"),
    )


def _describe(use: str, metrics: _Metrics, guess: _Metrics) -> Message:
    """State the figures, in the finding's summary or in a control that holds or is raised."""
    if "r2" in metrics:
        return Message(_OF_REGRESSION[use], r2=described(metrics["r2"], "number"))
    return Message(
        _OF_CLASSIFIER[use],
        accuracy=described(metrics["accuracy"]),
        trivial=described(guess["accuracy"]),
        auc=described(metrics["auc"], "number"),
    )


def _works(metrics: _Metrics, sure: _Metrics, guess: _Metrics) -> Control:
    """Build the `underfit` control, which holds if any figure in `sure` beats the trivial guess.

    `sure` holds the figures with wider intervals.
    """
    trivial = {"r2": 0.0, "auc": 0.5}
    trivial |= {"accuracy": guess["accuracy"].value or 0} if "accuracy" in guess else {}
    if any(estimate.above(trivial[name]) for name, estimate in sure.items()):
        return _control(outcome="holds", message=_describe("holds", metrics, guess))
    return _control(
        outcome="raised",
        message=_describe("raised", metrics, guess),
        remedy=Message("usefulness.underfit.remedy"),
    )

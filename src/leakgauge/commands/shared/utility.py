"""The finding `utility`: the model's accuracy, AUC, calibration or R², against a trivial guess."""

from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.stats import rankdata

from leakgauge.commands.shared import probabilities
from leakgauge.commands.shared.probabilities import RATES, LabelCalibration
from leakgauge.data.records import Records
from leakgauge.dp.entropy import Entropy
from leakgauge.evaluation import calibration, utility
from leakgauge.messages import Message, sentences
from leakgauge.report.builder import build_finding, judge, revise_finding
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
_NO_HOLDOUT = _control(outcome="not_tested", message=Message("usefulness.underfit.no_holdout"))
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
    if records.label_columns:
        return _joined_finding(outputs, records, train, holdout, policy)
    figures = _measure(outputs, records, train, holdout, _WORKS_LEVEL)
    finding = _finding(figures.holdout, figures.guess, _training_rows(figures.training), policy)
    if not holdout.any():
        return finding, _NO_HOLDOUT
    if found := figures.calibration:
        name = found.event if outputs.shape[1] == 2 else Message("usefulness.calibration.likeliest")
        plots = probabilities.calibration_plots({name: found.curve})
        finding = revise_finding(_with_rates(finding, found.event, found.rows), plots=plots)
    return finding, _works(figures.holdout, figures.sure, figures.guess)


class _Figures(NamedTuple):
    """One label's metrics. `sure` holds those on the holdout again, with wider intervals."""

    holdout: _Metrics
    training: _Metrics
    guess: _Metrics
    sure: _Metrics
    calibration: LabelCalibration | None = None


def _measure(
    outputs: Floats, records: Records, train: Mask, holdout: Mask, sure_level: float
) -> _Figures:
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
    training = measure(outputs, train) if train.any() else {}
    sure = measure(outputs, holdout, sure_level) if holdout.any() else {}
    if regression and holdout.any():
        # Does it at least rank the upper half of the labels above the lower?
        upper = (rankdata(y[holdout]) > (holdout.sum() + 1) / 2).astype(int)
        ranking = np.column_stack([-outputs[holdout, 0], outputs[holdout, 0]])
        sure["auc"] = utility.auc(ranking, upper, units(holdout), sure_level)
    if regression or not holdout.any():
        return _Figures(metrics, training, guess, sure)

    def graded(scores: Floats, rows: Mask) -> _Metrics:
        return {
            "pr_auc": utility.pr_auc(scores, y[rows], units(rows), utility.rarer_class(y[holdout])),
            "brier": calibration.brier(scores, y[rows], units(rows)),
        }

    with np.errstate(divide="ignore"):
        shares = np.log(np.bincount(y[known], minlength=outputs.shape[1]) / known.sum())
    found = LabelCalibration.measure(outputs, records, holdout)
    metrics |= graded(outputs[holdout], holdout) | found.metrics
    training |= graded(outputs[train], train) if train.any() else {}
    guess |= graded(np.broadcast_to(shares, (holdout.sum(), len(shares))), holdout)
    return _Figures(metrics, training, guess, sure, found)


def _with_rates(finding: Finding, event: str, rows: list[Row]) -> Finding:
    """State the mean predicted and the observed rate, in the summary and in a table."""
    summary = sentences(finding.summary, probabilities.describe_rates(event, finding.metrics))
    tables = probabilities.rates_tables(rows)
    return revise_finding(finding, finding_id="utility", summary=summary, tables=tables)


def _without_rates(metrics: _Metrics) -> _Metrics:
    return {name: estimate for name, estimate in metrics.items() if name not in RATES}


def _training_rows(metrics: _Metrics) -> list[Row]:
    return [Row(name=Message("usefulness.rows.training"), metrics=metrics)] if metrics else []


def _joined_finding(
    outputs: Floats, records: Records, train: Mask, holdout: Mask, policy: Policy
) -> tuple[Finding, Control]:
    """Report the means over several labels, and a row for each.

    The model works if it beats the guess on any label, so each is tested at a stricter level.
    """
    labels = records.label_columns
    level = 1 - (1 - _WORKS_LEVEL) / len(labels)
    parts = zip(records.split_outputs(outputs), records.per_label(), strict=True)
    each = [_measure(part, own, train, holdout, level) for part, own in parts]
    metrics, training, guess = (
        _means(list(part)) for part in zip(*(figures[:3] for figures in each), strict=True)
    )
    finding = _finding(metrics, guess, _training_rows(training), policy)
    rows = [
        Row(
            name=Message("usefulness.labels.row", label=label.name),
            metrics=_without_rates(figures.holdout),
        )
        for label, figures in zip(labels, each, strict=True)
    ]
    found = {
        label.name: figures.calibration
        for label, figures in zip(labels, each, strict=True)
        if figures.calibration
    }
    rates = [
        Row(
            name=Message("usefulness.calibration.label_row", label=label, event=own.event),
            metrics=own.metrics,
        )
        for label, own in found.items()
    ]
    curves: dict[str, list[calibration.CalibrationBin]] = {
        Message("usefulness.calibration.label", label=label): own.curve
        for label, own in found.items()
    }
    means = Message("usefulness.labels.means", labels=len(labels))
    finding = revise_finding(
        finding,
        finding_id="utility",
        summary=sentences(finding.summary, means),
        rows=[*finding.rows, *rows],
        tables=probabilities.rates_tables(rates),
        plots=probabilities.calibration_plots(curves),
    )
    if not holdout.any():
        return finding, _NO_HOLDOUT
    if learned := sum(_beats_guess(figures.sure, figures.guess) for figures in each):
        message = Message("usefulness.labels.holds", learned=learned, labels=len(labels))
        return finding, _control(outcome="holds", message=message)
    return finding, _works(metrics, {}, guess)


def _means(each: list[_Metrics]) -> _Metrics:
    """Average each metric over the labels that have it. One that nobody has gives no AUC."""
    means = {}
    for name, first in each[0].items():
        known = [own[name] for own in each if own[name].value is not None]
        values = [own.value for own in known if own.value is not None]
        if not known:
            means[name] = first
        elif all(own.low is None for own in known):
            means[name] = Estimate.exact(float(np.mean(values)), first.n)
        else:
            # A perfect R² is exact.
            bounded = [
                own
                if own.low is not None
                else Estimate(value=value, low=value, high=value, n=own.n)
                for own, value in zip(known, values, strict=True)
            ]
            means[name] = intervals.average(bounded, n=known[0].n)
    return means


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
    works = _works(metrics, sure, guess)
    if classes != 2:
        return _finding(metrics, guess, [], policy), works
    assert records.classes is not None
    event, noisy = noisy_metrics.rarer_side(figures)
    metrics |= {name: figure.at(intervals.LEVEL) for name, figure in noisy.items()}
    named = probabilities.class_name(records.classes.tolist()[event])
    row = Row(name=named, metrics={name: metrics[name] for name in RATES})
    return _with_rates(_finding(metrics, guess, [], policy), named, [row]), works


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
            Row(
                name=Message("usefulness.rows.holdout"),
                metrics=_without_rates(metrics),
                headline=True,
            ),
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
    if _beats_guess(sure, guess):
        return _control(outcome="holds", message=_describe("holds", metrics, guess))
    return _control(
        outcome="raised",
        message=_describe("raised", metrics, guess),
        remedy=Message("usefulness.underfit.remedy"),
    )


def _beats_guess(sure: _Metrics, guess: _Metrics) -> bool:
    trivial = {"r2": 0.0, "auc": 0.5}
    trivial |= {"accuracy": guess["accuracy"].value or 0} if "accuracy" in guess else {}
    return any(estimate.above(trivial[name]) for name, estimate in sure.items())

"""Figures as they are written for people."""

from leakgauge.messages import Message, commas
from leakgauge.report.schema import MetricUnit
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit

DEFAULTS_NOTE = Message("figure.defaults_note")
_STATUS_WORDS = {
    "pass": "status.pass",
    "fail": "status.fail",
    "inconclusive": "status.inconclusive",
    "measured": "status.measured",
    "skipped": "status.skipped",
}


def status_word(status: str) -> Message:
    """A finding's status as a word in a sentence."""
    return Message(_STATUS_WORDS[status])


def percent(fraction: float) -> str:
    """Write a percentage with one decimal, or two if it is small. Only zero is shown as zero."""
    if 0 < abs(fraction) < 0.00005:
        return "<0.01%" if fraction > 0 else ">-0.01%"
    return f"{fraction:.2%}" if 0 < abs(fraction) < 0.01 else f"{fraction:.1%}"


def figure(value: float, unit: MetricUnit) -> str:
    if unit == "rate":
        return percent(value)
    if unit == "precise":
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:z.4g}"
    return f"{value:,.0f}" if unit == "count" else f"{value:z,.3f}"


def setting(value: float, unit: MetricUnit = "rate") -> str:
    """A limit or a prior, with the digits that the user gave it."""
    return f"{value * 100:.6g}%" if unit == "rate" else f"{value:.6g}"


def bounds(limit: Limit, unit: MetricUnit) -> Message:
    """Write out a limit, as in "at most 5%"."""
    ends = []
    if limit.min is not None:
        ends.append(Message("figure.at_least", limit=setting(limit.min, unit)))
    if limit.max is not None:
        ends.append(Message("figure.at_most", limit=setting(limit.max, unit)))
    return commas(ends)


def interval(estimate: Estimate, unit: MetricUnit) -> str:
    """Write out an interval, as in "27.2% to 32.9%". Empty for a figure that has none."""
    if estimate.low is None or estimate.high is None:
        return ""
    low, high = figure(estimate.low, unit), figure(estimate.high, unit)
    return Message("figure.interval", low=low, high=high)


def described(estimate: Estimate, unit: MetricUnit = "rate") -> Message:
    """Write out a figure with its interval, as in "30.1% (27.2% to 32.9%)"."""
    if estimate.value is None:
        return Message("figure.missing")
    value = figure(estimate.value, unit)
    if estimate.low is None or estimate.high is None:
        return Message("figure.exact", value=value)
    low, high = figure(estimate.low, unit), figure(estimate.high, unit)
    return Message("figure.estimate", value=value, low=low, high=high)

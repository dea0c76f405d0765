"""What an attacker reads off a model's output for one record."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logsumexp

from leakgauge.data.records import Records
from leakgauge.stats.arrays import Floats, Ints

Signals: TypeAlias = Mapping[str, Floats]
"""Arrays by name. The last axis runs over records; a first one, if any, over models."""

WHITE_BOX = ("gradient", "sensitivity")
"""The logarithms of the norm of the loss's gradient, and of the logit's or the prediction's."""

_FLOOR = -70.0


def output_signals(outputs: Floats, records: Records) -> dict[str, Floats]:
    """The signals in a model's outputs. A regression's `residual` is prediction minus label."""
    if records.label_columns:
        return _joined_signals(outputs, records)
    if records.classes is None:
        return {"residual": outputs[:, 0] - records.y}
    return class_signals(outputs, records.y)


def _joined_signals(outputs: Floats, records: Records) -> dict[str, Floats]:
    """Signals over all the labels, and each label's main one as `logit.0`, `logit.1` and so on.

    A classifier's rest on the geometric mean of the probabilities, so they order records as the
    summed loss does. A regression's `residual` is the root mean square of the standardised ones.
    """
    parts = zip(records.split_outputs(outputs), records.per_label(), strict=True)
    each = stack_signals([output_signals(part, own) for part, own in parts])
    if records.classes is None:
        scales = np.array([[label.scale] for label in records.label_columns])
        main, joined = "residual", {"residual": np.sqrt(((each["residual"] / scales) ** 2).mean(0))}
    else:
        logit = _geometric_mean_odds(each["logit"])
        main, joined = (
            "logit",
            {
                "confidence": expit(logit),
                "logit": logit,
                "top": _geometric_mean_odds(each["top"]),
                "rival": each["rival"].max(axis=0),
                "entropy": each["entropy"].mean(axis=0),
            },
        )
    return joined | {f"{main}.{at}": values for at, values in enumerate(each[main])}


def _geometric_mean_odds(logits: Floats) -> Floats:
    mean = log_expit(logits).mean(axis=0)
    with np.errstate(divide="ignore"):
        return np.asarray(mean - np.log(-np.expm1(mean)))


def label_signals(signals: Signals) -> list[str]:
    """Name each label's main signal, if the model predicts several labels."""
    return [name for name in signals if name.startswith(("logit.", "residual."))]


def fill_hidden_classes(shown: Floats) -> Floats:
    """Filtered log-probabilities as a caller would read them: hidden classes share what is left.

    Of two classes, the likelier one's probability thus gives the other's away.
    """
    hidden = np.isneginf(shown)
    left = 1 - np.exp(shown).sum(axis=1, keepdims=True)
    # Less than this is the noise of adding up decimals.
    left[left < 1e-14] = 0.0
    with np.errstate(divide="ignore"):
        share = np.log(left / np.maximum(hidden.sum(axis=1, keepdims=True), 1))
    return np.asarray(log_softmax(np.where(hidden, share, shown), axis=1))


def class_signals(log_probabilities: Floats, y: Ints) -> dict[str, Floats]:
    """Reduce a classifier's log-probabilities to a few figures a record.

    `confidence` is the probability of the true class. `logit` is its log-odds, `top` those of the
    predicted class and `rival` those of the likeliest wrong one; they are infinite for a
    probability of exactly 0 or 1.
    """
    rows = np.arange(len(y))
    wrong = log_probabilities.copy()
    wrong[rows, y] = -np.inf
    logit = log_odds(log_probabilities, y)
    # Among the wrong classes only, also where all of them have probability 0.
    rival = log_odds(log_probabilities, np.where(wrong.max(1) > -np.inf, wrong.argmax(1), y - 1))
    own = np.maximum(log_probabilities[rows, y], _FLOOR)
    others = np.exp(wrong)
    entropy = -expit(-logit) * own - (others * np.log1p(-np.minimum(others, 1 - 1e-16))).sum(1)
    return {
        "confidence": expit(logit),
        "logit": logit,
        "top": np.maximum(logit, rival),
        "rival": rival,
        "entropy": entropy,
    }


def log_odds(log_probabilities: Floats, chosen: Ints) -> Floats:
    # Summing the other classes keeps the digits that 1 - p would lose.
    rows = np.arange(len(chosen))
    rest = log_probabilities.copy()
    rest[rows, chosen] = -np.inf
    return np.asarray(log_probabilities[rows, chosen] - logsumexp(rest, axis=1))


def stack_signals(models: Sequence[Signals]) -> dict[str, Floats]:
    """One row per model, of the signals that all of them have."""
    shared = [name for name in models[0] if all(name in model for model in models)]
    return {name: np.stack([model[name] for model in models]) for name in shared}


def make_comparable(signals: Signals, like: Signals) -> dict[str, Floats]:
    """Put signals on the scale that the models in `like` set, and make them finite.

    Infinite log-odds go one step beyond the most extreme finite ones. A forest of 100 trees that
    answers 1 means "above 0.99", and a fixed tiny floor would make that one step outweigh all
    others in every mean and spread.

    A regression gets a `confidence` too, which falls from 1 as the error passes the usual one.
    """
    result = {}
    for name, values in signals.items():
        usual = like[name][np.isfinite(like[name])]
        cap = max(np.abs(usual).max(initial=0.0), 4.0) + np.log(2)
        result[name] = np.clip(values, -cap, cap)
        if name.partition(".")[0] == "residual":
            result[name] = values / (np.abs(usual).mean() or 1.0)
        if name == "residual":
            result["confidence"] = np.exp(-np.abs(result[name]))
    return result

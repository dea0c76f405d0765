"""Matching a table's labels to the classes of a model that only numbers them 0, 1, 2 and so on."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.errors import InputError, listing
from leakgauge.stats.arrays import Floats, Ints

# In standard errors, how much better an order must fit than one with two labels swapped.
_CLEAR = 3.0


def numbered_labels(records: Records, classes: int) -> tuple[Any, ...] | None:
    """The label of each class, if the labels are the classes' numbers. None for an absent one."""
    assert records.classes is not None
    by_number = {label_key(label): label for label in records.classes.tolist()}
    if len(by_number) < len(records.classes) or not by_number.keys() <= set(range(classes)):
        return None
    return tuple(by_number.get(number) for number in range(classes))


def infer_labels(
    records: Records, classes: int, predict: Callable[[Any], Floats], name: str
) -> tuple[Any, ...]:
    """The label of each class, as the model's probabilities for these records show it.

    Sorting the labels is not enough: `y == "<30"` makes the first of "<30" and "NO" class 1.
    """
    assert records.classes is not None
    labels = records.classes.tolist()
    remedy = f"Give --label a column with the numbers, 0 to {classes - 1}, that it was trained on."
    if len(labels) != classes or any(isinstance(v, float) and v % 1 for v in labels):
        raise InputError(
            f"{name} has {classes:,} numbered classes, and the labels are {listing(labels)}. "
            f"{remedy}"
        )
    scores = np.log(predict(records.x).clip(1e-12))
    groups = [scores[records.y == k] for k in range(classes)]
    # Each label counts the same, so class weights and priors in the model change nothing.
    means = np.array([group.mean(axis=0) if len(group) else np.zeros(classes) for group in groups])
    number = linear_sum_assignment(means, maximize=True)[1]
    # With more than two, that the best order is also the sorted one is evidence enough.
    is_sorted = classes > 2 and np.array_equal(number, np.arange(classes))
    if not is_sorted and not _is_clear(groups, number):
        raise InputError(
            f"{name} only numbers its classes, and its predictions do not show which is which of "
            f"{listing(labels)}. {remedy}"
        )
    return tuple(labels[k] for k in np.argsort(number))


def _is_clear(groups: list[Floats], number: Ints) -> bool:
    """Whether each two labels' records differ, in the right direction, in the odds between them."""
    for pair in combinations(range(len(groups)), 2):
        first, second = (
            groups[k][:, number[pair[0]]] - groups[k][:, number[pair[1]]] for k in pair
        )
        if min(len(first), len(second)) < 2:
            return False
        error = np.sqrt(first.var(ddof=1) / len(first) + second.var(ddof=1) / len(second))
        if first.mean() - second.mean() <= _CLEAR * error + 1e-9:
            return False
    return True

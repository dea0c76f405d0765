"""Matching labels, however they are typed, to classes."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.input_spec import Task
from leakgauge.errors import InputError, first_line, listing
from leakgauge.stats.arrays import Floats, Ints, Values

MAX_CLASSES = 5_000
# More of the holdout than this in classes that training never had is a fault, not a rare class.
UNSEEN_SHARE = 0.05


def as_labels(y: Any, where: str) -> Values:
    """A flat array from a list, a series, or anything with one column."""
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(
            f"{where}: labels of shape {labels.shape} are not one per record. Give a single "
            "column of classes, not one-hot or multi-label columns."
        )
    if (missing := np.flatnonzero(pd.isna(labels))).size:
        raise InputError(
            f"{where}: {missing.size:,} records have no label, the first at position "
            f"{missing[0]} counting from 0. Fill them in or remove those rows."
        )
    return pd.Series(labels).infer_objects().to_numpy()


def task_of(labels: Values) -> Task:
    """Regression for numbers with many different values: over 100 if whole, else over 10."""
    if labels.dtype.kind not in "iuf":
        return "classification"
    distinct = np.unique(labels)
    most = 100 if (distinct == np.round(distinct)).all() else 10
    return "regression" if len(distinct) > most else "classification"


def as_numbers(sets: Sequence[Values], names: Sequence[str]) -> list[Floats]:
    for values, name in zip(sets, names, strict=True):
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise InputError(
                f"{name}: a regression's labels must be finite numbers. Check --label."
            )
    return [values.astype(np.float64) for values in sets]


def encode(
    sets: Sequence[Values], names: Sequence[str], known: Values | None, *, complete: bool = True
) -> tuple[Values, list[Ints]]:
    """The classes, and each label's position among them. The first set is the training set.

    `known` holds a fitted model's classes; 1, 1.0, "1" and True all match any of those. If
    it is `complete`, the training set has no others.
    """
    try:
        classes = np.unique(sets[0]) if known is None else known
    except TypeError as error:
        raise InputError(
            f"{names[0]}: the labels mix text and numbers ({first_line(error)}). Use one type."
        ) from error
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{names[0]}: the label has {len(classes):,} class{'es' * (len(classes) != 1)} "
            f"({listing(classes, most=3)}) in {len(sets[0]):,} records, and needs 2 to "
            f"{MAX_CLASSES:,}. Check --label."
        )
    labels = classes.tolist()
    if known is None:
        _check_spelling(labels, names[0])
    position = {label_key(label): i for i, label in enumerate(labels)}
    position |= {label: i for i, label in enumerate(labels)}
    codes = []
    for at, (values, name) in enumerate(zip(sets, names, strict=True)):
        kinds, distinct = pd.factorize(values)
        found = np.array(
            [position.get(v, position.get(label_key(v), -1)) for v in distinct.tolist()]
        )
        unseen = distinct[found < 0].tolist()
        if unseen and ((at == 0 and complete) or np.mean(found[kinds] < 0) > UNSEEN_SHARE):
            raise InputError(
                f"{name} has the labels {listing(unseen, most=4)}, but the model's classes are "
                f"{listing(classes)}. Give the labels as the model was trained on them."
            )
        _check_spelling(unseen, name, beside=labels)
        found[found < 0] = len(labels) + np.arange(len(unseen))
        labels += unseen
        codes.append(found[kinds])
    if len({isinstance(label, str) for label in labels}) > 1:
        raise InputError(f"{names[-1]}: the labels mix text and numbers. Use one type.")
    return (classes if len(labels) == len(classes) else np.array(labels)), codes


def _check_spelling(labels: Sequence[object], name: str, *, beside: Sequence[object] = ()) -> None:
    """Refuse "Yes" beside "yes.". Single letters can be classes in both cases."""

    def words(values: Sequence[object]) -> Iterator[tuple[str, str]]:
        for value in values:
            if isinstance(value, str) and len(value) > 1:
                yield unicodedata.normalize("NFKC", value).casefold().strip(" ."), value

    met = dict(words(beside))
    for plain, label in words(labels):
        if met.setdefault(plain, label) != label:
            raise InputError(
                f"{name}: the labels {listing([met[plain], label])} look like one class. Spell "
                "them the same, or rename one."
            )


def label_key(label: object) -> object:
    text = str(label).strip()
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text

"""Matching labels, however they are typed, to classes."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.input_spec import InputSpec, Task
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.records import LabelColumn, is_sparse
from leakgauge.errors import InputError, first_line, listing, quote
from leakgauge.stats.arrays import Floats, Ints, Values

MAX_CLASSES = 5_000
MAX_LABELS = 100
SURVIVAL_REMEDY = (
    "Audit the risk that it gives instead: make the event the label, keep the time among the "
    "features, and give a function that returns each record's chance of the event by a fixed time, "
    "with --fit and --release predictions. docs/models.md has an example."
)
# More of the holdout than this in classes that training never had is a fault, not a rare class.
UNSEEN_SHARE = 0.05


def as_labels(y: Any, where: str) -> Values:
    """A flat array from a list, a series, or anything with one column."""
    labels = np.asarray(to_pandas(y))
    if labels.dtype.names:
        raise InputError(f"{where}: the labels are survival times. {SURVIVAL_REMEDY}")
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


def as_label_columns(y: Any, where: str, *, several: bool) -> dict[str, Values]:
    """Each label by name, from one label or, if `several` are allowed, a table of them."""
    y = y.toarray() if is_sparse(y) else to_pandas(y)
    if not isinstance(y, pd.DataFrame):
        try:
            y = np.asarray(y)
        except ValueError:
            raise InputError(
                f"{where}: the labels are lists of unequal length. Give a column of 0 and 1 for "
                "each label, as MultiLabelBinarizer does."
            ) from None
    if not several or y.ndim != 2 or y.shape[1] < 2:
        return {"": as_labels(y, where)}
    if y.shape[1] > MAX_LABELS:
        raise InputError(
            f"{where} has {y.shape[1]:,} labels for each record, and the limit is {MAX_LABELS}. "
            "Audit a function that returns the predictions for some of them, with --fit."
        )
    frame = pd.DataFrame(y).rename(columns=str)
    if frame.columns.has_duplicates:
        raise InputError(f"{where} has several labels of one name. Give each its own.")
    return {str(name): as_labels(column, where) for name, column in frame.items()}


def encode_columns(
    sets: Sequence[Mapping[str, Values]], names: Sequence[str], expected: InputSpec
) -> list[LabelColumn]:
    """Encode each label over all the sets, which follow one another with the training set first."""
    titles = list(sets[0])
    for own, name in zip(sets, names, strict=True):
        if len(own) != len(titles):
            raise InputError(
                f"{name} has {len(own):,} labels for each record and {names[0]} {len(titles):,}. "
                "Give both the same."
            )
    # An array's labels have no names, so they go by position.
    ordered = [
        [own[t] for t in titles] if own.keys() == set(titles) else [*own.values()] for own in sets
    ]
    by_label = list(zip(*ordered, strict=True))
    if expected.label_count not in (None, len(titles)):
        raise InputError(
            f"The model predicts {expected.label_count:,} labels at once, and {names[0]} has "
            f"{len(titles):,}. Audit it with all that it was fitted on, in order, in --label."
        )
    tasks = {expected.task or task_of(values[0]) for values in by_label}
    if len(tasks) > 1:
        raise InputError(
            f"{names[0]}: some labels look like classes and others like numbers. Say which they "
            "all are with --task."
        )
    if len(titles) > 1 and expected.label_count is None and _is_one_hot(ordered[0]):
        raise InputError(
            f"{names[0]}: the labels are one-hot, not one per record. Give a single column of "
            "classes."
        )
    columns = []
    for title, values in zip(titles, by_label, strict=True):
        where = names if len(titles) == 1 else [f"{name}, label {quote(title)}" for name in names]
        if tasks == {"regression"}:
            y = np.concatenate(as_numbers(values, where))
            columns.append(LabelColumn(name=title, y=y, classes=None, scale=float(y.std()) or 1.0))
            continue
        known = expected.classes if len(titles) == 1 else _indicator_classes(values[0])
        classes, codes = encode(values, where, known, complete=not expected.rare_classes_omitted)
        columns.append(LabelColumn(name=title, y=np.concatenate(codes), classes=classes))
    return columns


def _indicator_classes(labels: Values) -> Values | None:
    """0 and 1 for a label that has no other value, even if nobody in the training set has it."""
    is_indicator = labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
    return np.array([0, 1], labels.dtype) if is_indicator else None


def _is_one_hot(columns: Sequence[Values]) -> bool:
    are_indicators = all(_indicator_classes(each) is not None for each in columns)
    return are_indicators and bool((np.sum(columns, axis=0) == 1).all())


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

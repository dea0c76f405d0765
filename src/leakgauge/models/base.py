"""What the audit needs of any kind of model."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from leakgauge.data.perturbations import perturbed_copies
from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.models.signals import Signals, output_signals
from leakgauge.stats.arrays import Floats, Ints

_BATCH_ROWS, _BATCH_VALUES = 20_000, 4_000_000
ONE_LABEL_ONLY = (
    "This kind of model predicts one label, and several were given. Give one --label or, for "
    "several, a scikit-learn model, logistic, forest, boosting, or a function with --fit."
)


class Model(Protocol):
    """A fitted model."""

    def outputs(self, records: Records) -> Floats:
        """In float64: log-probabilities for each of `records.classes`, or one column of numbers.

        With several labels, those of each follow one another.
        """


@runtime_checkable
class Differentiable(Protocol):
    """A model whose weights tell more than its outputs do."""

    def white_box(self, records: Records) -> Signals: ...


@runtime_checkable
class Opaque(Protocol):
    """A model that may hold trees or rows where the attacks on a file cannot look."""

    @property
    def why_unreadable(self) -> str:
        """The reason, as a clause for the report."""


class Recipe(Protocol):
    """A way to train a model from nothing."""

    def describe(self) -> str:
        """One line for the report, free of values from the data."""

    def fit(self, records: Records, seed: int) -> Model: ...


@runtime_checkable
class StackableRecipe(Protocol):
    """A recipe that trains several models faster together than one by one."""

    def stacking(self, records: Records, rows: int) -> tuple[Hashable, int]:
        """For a model on `rows` of `records`: a key shared by those it can join, and how many."""

    def fit_together(self, sets: Sequence[Records], seeds: Sequence[int]) -> Sequence[Model]: ...


def row_batches(records: Records) -> Iterator[Ints]:
    """The rows in batches whose outputs take little memory, however many classes there are."""
    width = sum(records.output_widths)
    size = min(_BATCH_ROWS, max(_BATCH_VALUES // width, 1))
    for start in range(0, max(len(records), 1), size):
        yield np.arange(start, min(start + size, len(records)))


def predict_outputs(model: Model, records: Records) -> Floats:
    """The model's outputs, asked for in batches that are copies of the data."""
    outputs = np.empty((0, 0))
    for rows in row_batches(records):
        batch = model.outputs(records.take(rows))
        if records.label_columns and batch.shape[1] != sum(records.output_widths):
            raise InputError(ONE_LABEL_ONLY)
        if not len(outputs):
            outputs = np.empty((len(records), batch.shape[1]))
        outputs[rows] = batch
    return outputs


def filter_outputs(outputs: Floats, records: Records, shown: OutputFilter) -> Floats:
    """What a caller makes of `outputs` behind a filter, which acts on each label by itself."""
    regression = records.classes is None
    parts = [shown.seen(part, regression=regression) for part in records.split_outputs(outputs)]
    return np.hstack(parts) if records.label_columns else parts[0]


def compute_signals(
    model: Model | None,
    outputs: Floats | None,
    records: Records,
    *,
    weights: bool,
    shown: OutputFilter = FULL,
    copies: int = 0,
) -> Signals:
    """What an attacker reads off `outputs` once filtered, and off the weights if they have them.

    Without `outputs` the model is asked, and each batch of answers is dropped once it is read.
    `stability` is the log-odds of a record's label over that many changed `copies` of it.
    """
    batches = []
    for rows in row_batches(records):
        batch = records.take(rows)
        if outputs is None:
            assert model is not None
            answers = model.outputs(records.take(rows))
        else:
            answers = outputs[rows]
        read = output_signals(filter_outputs(answers, records, shown), batch)
        if weights and isinstance(model, Differentiable):
            read |= model.white_box(batch)
        batches.append(read)
    signals = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
    if model is not None and copies:
        kept = np.zeros(len(records))
        for x in perturbed_copies(records.x, copies):
            for rows in row_batches(records):
                answers = model.outputs(replace(records, x=x).take(rows))
                seen = records.split_outputs(filter_outputs(answers, records, shown))
                for part, own in zip(seen, records.per_label(), strict=True):
                    kept[rows] += np.exp(part[np.arange(len(rows)), own.y[rows]]) / len(seen)
        signals["stability"] = np.log((kept + 0.5) / (copies - kept + 0.5))
    return signals

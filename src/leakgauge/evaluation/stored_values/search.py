"""Searching a model for training values, with the holdout as the measure of chance."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from leakgauge.anonymity import identifier_detection
from leakgauge.data.records import Records
from leakgauge.data.schema import MIN_HOLDERS
from leakgauge.data.splits import sample_units
from leakgauge.evaluation.stored_values import rare_values, rows
from leakgauge.evaluation.stored_values.matrix import MemberSplit, ValueMatrix
from leakgauge.evaluation.stored_values.terms import Analyzer, TermOccurrences, terms_in
from leakgauge.messages import Message
from leakgauge.models.base import Model
from leakgauge.models.inspection.stored_arrays import StoredArray, stored_arrays
from leakgauge.models.inspection.tracing import PredictionTrace, trace_prediction
from leakgauge.stats.arrays import Ints, Mask, Values
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream


@dataclass(frozen=True, kw_only=True)
class StoredLeak:
    """Training values that were found in a model. Show only the names of `arrays`, never values.

    Attributes:
        kind: "records" are whole, "per_record" is an entry for each training record, an
            "identifier" is a direct one, and "values" are single ones that count against the limit.
        count: How many members' whole records are there, where they can be counted.
        identifier: Its kind in `scan`'s words, such as "e-mail".
        share: Of the members that the values single out, less that of the holdout.
    """

    kind: Literal["records", "per_record", "identifier", "values"]
    arrays: Sequence[StoredArray]
    count: int | None = None
    identifier: str = ""
    share: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class StoredValuesResult:
    """The leaks that a search found, and what it could not search, as in `ArrayInventory`."""

    leaks: list[StoredLeak]
    complete: bool
    packed: list[str]


def find_stored_values(
    model: Model, records: Records, member: Mask, *, limit: float
) -> StoredValuesResult:
    """Look for the members' values in everything that `model` holds, except the nodes of trees.

    Args:
        model: A fitted model in this process. It is left as it is.
        records: The training set, in the order in which it was fitted if that is known, and the
            holdout. Without a holdout, chance matches cannot be told from stored values.
        member: Which of `records` are the training set.
        limit: The share of members that single values may single out.
    """
    found = stored_arrays(model)
    run = _StoredValueSearch(model, found.arrays, records, member, limit)
    leaks = run.leaks()
    if not leaks and (overflow := run.trace.overflow) > 1:
        # The forms that were too large to keep for everyone fit for a sample.
        size, rng = int(0.9 * len(records) / overflow), stream(0, "stored values")
        some = np.flatnonzero(sample_units(np.ones_like(member), records.units, size, rng))
        if member[some].any():
            sampled = _StoredValueSearch(
                model, found.arrays, records.take(some), member[some], limit
            )
            leaks = [replace(leak, count=None) for leak in sampled.leaks()]
    return StoredValuesResult(leaks=leaks, complete=found.complete, packed=found.packed)


class _StoredValueSearch:
    def __init__(
        self,
        model: Model,
        arrays: Sequence[StoredArray],
        records: Records,
        member: Mask,
        limit: float,
    ) -> None:
        self._model, self._records, self._limit = model, records, limit
        self._people = MemberSplit(records.units, member)
        self._stored = {array: ValueMatrix.of(array.values) for array in arrays}
        self._terms = {a: own for a in arrays if not a.weights and (own := terms_in(a.values))}
        self._given = ValueMatrix.of(records.x)

    def leaks(self) -> list[StoredLeak]:
        """Run every search. A part that holds whole records is not reported for anything less."""
        leaks: list[StoredLeak] = []
        for find in (self._whole_records, self._identifier, self._per_record):
            for array in self._stored:
                if not _is_reported(array, leaks) and (leak := find(array)):
                    leaks.append(leak)
        rest = [array for array in self._stored if not _is_reported(array, leaks)]
        return [*leaks, *self._single_values(rest)]

    @cached_property
    def trace(self) -> PredictionTrace:
        """The records as the model's parts see them."""
        own = {array: matrix for array, matrix in self._stored.items() if not array.weights}
        members = int(self._people.member.sum())
        numeric = [array for array in own if not _only_texts(array)]
        rowless = not any(_may_be_rows(array, own[array]) for array in numeric)
        few = sum(a.values.size for a in numeric) < self._limit * self._people.truth.sum()
        # A few vectors, as in a scaler before a forest, are not worth the cost of predicting.
        if rowless and few:
            return PredictionTrace([])
        widths = (min(m.shape) if m.shape[1] == members else m.shape[1] for m in own.values())
        widest = max([self._given.shape[1], *widths]) + rows.EXTRA_COLUMNS
        projecting = [array.owner for array in own if hasattr(type(array.owner), "transform")]
        return trace_prediction(self._model, self._records, widest=widest, projecting=projecting)

    @cached_property
    def _derived(self) -> list[tuple[ValueMatrix, bool]]:
        """Each form of the trace, and whether it is a prediction."""
        return [(ValueMatrix.of(form.values), form.output) for form in self.trace.forms]

    def _whole_records(self, array: StoredArray) -> StoredLeak | None:
        leak = partial(StoredLeak, kind="records", arrays=[array])
        stored, people = self._stored[array], self._people
        forms = [self._given, *(form for form, output in self._derived if not output)]
        pairs = [(each, form) for form in forms for each in rows.layouts(stored, form)]
        found = (
            rows.copied_records(*pair, people, self._indices[id(array.owner)]) for pair in pairs
        )
        texts = (each.whole_texts(self._terms[array]) for each in self._occurrences)
        for each in (found, texts) if array in self._terms else (found,):
            if (records := next(filter(np.any, each), None)) is not None:
                return leak(count=int(people.units.any(records).sum()))
        near = not array.weights and any(rows.has_near_copies(*pair, people) for pair in pairs)
        return leak() if near else None

    def _identifier(self, array: StoredArray) -> StoredLeak | None:
        if not (terms := self._terms.get(array)):
            return None
        leak = partial(StoredLeak, kind="identifier", arrays=[array])
        for column in self._occurrences:
            if kind := column.identifier(terms):
                return leak(identifier=kind)
        # One-hot columns that were made before the model carry their category in their name.
        header = sorted(terms.intersection(self._given.columns))
        return (
            leak(identifier=Message("evaluation.identifier_in_header"))
            if header and identifier_detection.header_holds_identifier(header)
            else None
        )

    def _per_record(self, array: StoredArray) -> StoredLeak | None:
        forms = [self._given, self._labels, *(form for form, _ in self._derived)]
        if rows.follows_training_order(
            self._stored[array], forms, self._people.member, self._limit
        ):
            return StoredLeak(kind="per_record", arrays=[array])
        return None

    def _single_values(self, arrays: Sequence[StoredArray]) -> Iterator[StoredLeak]:
        people, stored = self._people, {array: self._stored[array] for array in arrays}
        # By array and by what it is compared with, so that chance in one hides no leak in another.
        marks: dict[tuple[StoredArray, object], Values]
        marks = defaultdict(partial(rare_values.no_marks, people))
        # One pixel's value tells no image from another.
        given = [self._given] if self._records.x.ndim <= 2 else []
        # A setting such as C=1.0 can equal what a kernel gives for a record of its own.
        lists = {array: matrix for array, matrix in stored.items() if matrix.shape != (1, 1)}
        searches = [(stored, form) for form in (*given, self._labels)]
        for among, form in (*searches, *((lists, form) for form, _ in self._derived)):
            for array, at, holders in rare_values.matches(among, form, people):
                rare_values.mark(marks[array, form], people, at, holders)
        for array in (array for array in arrays if array in self._terms):
            for column in self._occurrences:
                at, holders = column.matches(self._terms[array])
                if (holders < MIN_HOLDERS).any():
                    rare_values.mark(marks[array, column], people, at, holders)
        told: set[StoredArray] = set()
        for found, share in rare_values.singled_out(marks, people.truth, self._limit):
            if new := list(dict.fromkeys(array for array, _ in found if array not in told)):
                told.update(new)
                yield StoredLeak(kind="values", arrays=new, share=share)

    @cached_property
    def _labels(self) -> ValueMatrix:
        return ValueMatrix.of(self._records.labels)

    @cached_property
    def _indices(self) -> dict[int, list[Ints]]:
        """By owner, the vectors that could be positions in the training set."""
        found, count = defaultdict(list), self._people.member.sum()
        for array in self._stored:
            values = array.values
            whole = values.ndim == 1 and values.dtype.kind in "iu"
            if whole and values.min() >= 0 and values.max() < count:
                found[id(array.owner)].append(values)
        return found

    @cached_property
    def _occurrences(self) -> list[TermOccurrences]:
        stored, x = set[str]().union(*self._terms.values()), self._records.x
        table = pd.DataFrame(x) if x.ndim <= 2 and not self._given.sparse else pd.DataFrame()
        columns = [*table.items(), ("", pd.Series(self._records.labels))]
        numbers = any(term.isdigit() for term in stored)
        found = (
            TermOccurrences(str(name), column, stored, self._analyzers, self._people)
            for name, column in columns
            if column.dtype.kind not in "bf" or (numbers and not (column.dropna() % 1).any())
            if column.dtype.kind not in "iu" or numbers
        )
        return [each for each in found if each]

    @cached_property
    def _analyzers(self) -> list[Analyzer]:
        """How the model's vectorisers split a text into their terms."""
        owners: dict[int, Any] = {id(array.owner): array.owner for array in self._terms}
        analyzers = []
        for owner in owners.values():
            if hasattr(owner, "vocabulary_") and getattr(owner, "input", None) == "content":
                analyzers.append(owner.build_analyzer())
        return analyzers


def _may_be_rows(array: StoredArray, matrix: ValueMatrix) -> bool:
    """Lists of column numbers or of short settings are stacked too, and are none."""
    if array.stacked:
        return matrix.shape[1] > 2 and bool((np.nan_to_num(matrix.values) % 1).any())
    return bool(array.values.ndim > 1)


def _only_texts(array: StoredArray) -> bool:
    values = array.values
    return isinstance(values, np.ndarray) and infer_dtype(values.ravel()) in ("string", "empty")


def _is_reported(array: StoredArray, leaks: Sequence[StoredLeak]) -> bool:
    return any(array.part == each.part for leak in leaks for each in leak.arrays)

"""Stored texts, such as categories and vocabularies, and the direct identifiers among them."""

import re
from array import array
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from leakgauge.anonymity import column_names, identifier_detection
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.anonymity.grading import grade_column
from leakgauge.data.plain import as_texts
from leakgauge.data.records import Features, is_sparse
from leakgauge.data.schema import MIN_HOLDERS
from leakgauge.evaluation.stored_values.matrix import MemberSplit
from leakgauge.stats.arrays import Ints, Mask

Analyzer = Callable[[str], list[str]]

_WORD = re.compile(r"\w+")
# What belongs to a term on its left: the rest of its word, and before a number one word more.
_LEADING = {False: re.compile(r"\S*$"), True: re.compile(r"(?:\S+ )?\S*$")}
# What more of the holdout than this has too, such as a hospital's own address, is nobody's own.
_COMMON = 0.1
_SHORTEST_PART = 6
_SHORTEST_TEXT = 30
_LONG_NUMBER, _FEWEST_NUMBERS = 10_000, 3


def terms_in(values: Features) -> set[str]:
    """Return the texts in a stored array, and its long whole numbers, which may be ids, as text."""
    if is_sparse(values):
        return set()
    if isinstance(values, pd.DataFrame):
        return set().union(*(terms_in(column.to_numpy()) for _, column in values.items()))
    flat, texts = values.ravel(), set[str]()
    if flat.dtype.kind in "OUT":
        texts = {each for each in flat.tolist() if isinstance(each, str) and each}
        flat = np.array(
            [each for each in flat.tolist() if isinstance(each, int | float | np.number)], float
        )
    if flat.dtype.kind not in "iuf":
        return texts
    long = flat[np.isfinite(flat) & (flat >= _LONG_NUMBER)]
    # A scaler's figures, one for each column, are no list.
    if len(long := np.unique(long)) >= _FEWEST_NUMBERS and not (long % 1).any():
        texts |= {str(int(number)) for number in long}
    return texts


class TermOccurrences:
    """An index of where a model's stored texts occur in one column, as whole cells or as words.

    Texts are split into words, at spaces, and by the model's own `analyzers`.
    """

    def __init__(
        self,
        name: str,
        column: "pd.Series[Any]",
        stored: Set[str],
        analyzers: Sequence[Analyzer],
        people: MemberSplit,
    ) -> None:
        self._name, self._cells = name, as_texts(column).to_numpy()
        codes, distinct = pd.factorize(self._cells)
        self._positions: dict[str, int] = {}
        terms, whole, ends = array("i"), array("b"), [0]
        for text in distinct:
            # DictVectorizer and get_dummies put the column's name first.
            cell = {text, f"{name}={text}", f"{name}_{text}"}
            words = set() if column.dtype.kind in "biuf" else _words(text, analyzers)
            for term in sorted((cell | words) & stored):
                terms.append(self._positions.setdefault(term, len(self._positions)))
                whole.append(1 + (term in cell))
            ends.append(len(terms))
        self._terms = np.array(list(self._positions), dtype=object)
        lines = sparse.csr_array((whole, terms, ends), (len(distinct), len(self._terms)))[
            codes
        ].tocoo()
        holders = people.holders(lines.col, lines.row)
        member = people.member[lines.row]
        outside = np.bincount(lines.col[~member], minlength=len(self._terms))
        common = outside > max(_COMMON * (~people.member).sum(), MIN_HOLDERS)
        personal = member & ~common[lines.col]
        # A line for each term in each row, but for those that can neither single out nor name.
        kept = personal | (holders < MIN_HOLDERS)
        self._term, self._row, self._holders = lines.col[kept], lines.row[kept], holders[kept]
        self._whole, self._personal = lines.data[kept] == 2, personal[kept]

    def __bool__(self) -> bool:
        return bool(len(self._row))

    def matches(self, terms: Set[str]) -> tuple[Ints, Ints]:
        """Return the rows that have one of `terms`, and how many units have that term."""
        at = self._lines(terms)
        return self._row[at], self._holders[at]

    def whole_texts(self, terms: Set[str]) -> Mask:
        """Mark the members' records whose whole free text is among `terms`."""
        at = self._lines({term for term in terms if len(term) >= _SHORTEST_TEXT and " " in term})
        found = np.zeros(len(self._cells), bool)
        found[self._row[at[self._personal[at] & self._whole[at] & (self._holders[at] == 1)]]] = True
        return found

    def identifier(self, terms: Set[str]) -> str | None:
        """Return the kind of a member's direct identifier among `terms`, as `scan` names it."""
        at = self._lines(terms)
        at = at[self._personal[at]]
        kind = next(self._kinds(at), None)
        if kind == column_names.DATE:
            # A day that many people share points at none of them.
            return next(self._kinds(at[self._holders[at] < MIN_HOLDERS]), None)
        return kind

    def _lines(self, terms: Set[str]) -> Ints:
        if not (wanted := [self._positions[term] for term in self._positions.keys() & terms]):
            return np.zeros(0, int)
        return np.flatnonzero(np.isin(self._term, wanted))

    @cached_property
    def _of_identifiers(self) -> bool:
        return grade_column(_column(self._name, self._cells)).level == "identifier"

    def _kinds(self, at: Ints) -> Iterator[str]:
        # A few values fit a check digit by chance, so their whole column must bear it out.
        if len(cells := self._cells[self._row[at[self._whole[at]]]]) and self._of_identifiers:
            found = grade_column(_column(self._name, cells))
            if found.level == "identifier":
                yield found.kind
        at = at[~self._whole[at]]
        at = at[np.unique(self._term[at], return_index=True)[1]]
        words = self._terms[self._term[at]]
        written = [
            _as_written(word, self._cells[row])
            for word, row, holders in zip(words, self._row[at], self._holders[at], strict=True)
            if holders < MIN_HOLDERS and len(word) >= _SHORTEST_PART
        ]
        for spellings in (words, written):
            if len(spellings) and (
                shape := identifier_detection.detect_identifier(_column("", spellings))
            ):
                yield shape[0]


def _words(text: str, analyzers: Sequence[Analyzer]) -> set[str]:
    words = {word for analyze in analyzers for word in analyze(text)}
    for each in {text, text.lower()}:
        words.update(_WORD.findall(each), each.split(), [each.strip()])
    return words


def _column(name: str, cells: Any) -> ScannedColumn:
    return ScannedColumn.of_text(name, pa.array(list(cells), pa.string()))


def _as_written(term: str, text: str) -> str:
    """The term with what a tokeniser took from it: capitals, signs and a number's label.

    "jsmith84" came from jsmith84@example.org, and "4471902" from MRN 4471902.
    """
    start = text.lower().find(term.lower())
    if start < 0 or len(text.lower()) != len(text):
        # The words of an n-gram stood with other signs between them.
        words = _WORD.findall(term)
        match = len(words) > 1 and re.search(r"\W+".join(words), text, re.IGNORECASE)
        if not match:
            return term
        start, end = match.span()
    else:
        end = start + len(term)
    before = _LEADING[term.isdigit()].search(text[max(start - 60, 0) : start])
    # The host of an e-mail address is not its owner's.
    if before is None or "@" in before[0]:
        return term
    return before[0] + text[start:end] + "".join(re.split(r"\s", text[end : end + 60])[:1])

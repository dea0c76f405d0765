"""Stored texts, such as categories and vocabularies, and the direct identifiers among them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.core.arrays import Ints, Mask
from leakgauge.core.records import Features, is_sparse
from leakgauge.data.plain import as_texts
from leakgauge.data.schema import MIN_HOLDERS
from leakgauge.privacy.tables import names, shapes
from leakgauge.privacy.tables.columns import Column
from leakgauge.privacy.tables.grading import grade
from leakgauge.workflows.stored.candidates import Candidates

Analyzer = Callable[[str], list[str]]

_WORD = re.compile(r"\w+")
# What more of the holdout than this has too, such as a hospital's own address, is nobody's own.
_COMMON = 0.1
_SHORTEST_PART = 6
_SHORTEST_TEXT = 30
_MOST_LOOKED_UP = 50_000
_LONG_NUMBER, _FEWEST_NUMBERS = 10_000, 3


def terms_in(values: Features) -> set[str]:
    """The texts in a stored array, and its long whole numbers as a list of ids would hold them."""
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Occurrences:
    """Where stored terms stand in one column of the data.

    Attributes:
        cells: The column, as text.
        pairs: A line for each term in each row: `term`, `row`, and whether the term is the `whole`
            cell or a word of it.
    """

    name: str
    cells: "pd.Series[Any]"
    pairs: pd.DataFrame
    people: Candidates

    @classmethod
    def of(
        cls,
        name: str,
        column: "pd.Series[Any]",
        stored: Collection[str],
        analyzers: Sequence[Analyzer],
        people: Candidates,
    ) -> "Occurrences":
        """Texts are split into words, at spaces, and by the model's own `analyzers`."""
        cells = as_texts(column.reset_index(drop=True))
        codes, distinct = pd.factorize(cells)
        lines = []
        for code, text in enumerate(distinct):
            # DictVectorizer and get_dummies put the column's name first.
            whole = {text, f"{name}={text}", f"{name}_{text}"}
            words = set[str]()
            if column.dtype.kind not in "biuf":
                for each in (text, text.lower()):
                    words.update(_WORD.findall(each), each.split(), [each.strip()])
                words.update(word for analyze in analyzers for word in analyze(text))
            lines += [(code, term, term in whole) for term in whole | words if term in stored]
        found = pd.DataFrame(lines, columns=["code", "term", "whole"]).astype(
            {"code": int, "whole": bool}
        )
        pairs = found.merge(pd.DataFrame({"code": codes, "row": np.arange(len(codes))}))
        rows = pairs.row.to_numpy()
        pairs["holders"] = people.holders(pairs.term.to_numpy(), rows) if len(rows) else 0
        return cls(name=name, cells=cells, pairs=pairs, people=people)

    def matches(self, terms: Collection[str]) -> tuple[Ints, Ints]:
        """The rows that have one of `terms`, and its number of holders."""
        pairs = self.pairs[self.pairs.term.isin(terms)]
        return pairs.row.to_numpy(), pairs.holders.to_numpy()

    def whole_texts(self, terms: Collection[str]) -> Mask:
        """The members' records whose whole free text is among `terms`."""
        pairs = self._personal[self._personal.whole & self._personal.term.isin(terms)]
        long = pairs[(pairs.holders < MIN_HOLDERS) & (pairs.term.map(len) >= _SHORTEST_TEXT)]
        return np.isin(np.arange(len(self.cells)), long.row)

    def identifier(self, terms: Collection[str]) -> str | None:
        """The kind of direct identifier that `terms` hold of a member, as `scan` tells it."""
        pairs = self._personal[self._personal.term.isin(terms)]
        if pairs.empty:
            return None
        kind = next(self._kinds(pairs), None)
        if kind == names.DATE:
            # A day that many people share points at none of them.
            return next(self._kinds(pairs[pairs.holders < MIN_HOLDERS]), None)
        return kind

    @cached_property
    def _personal(self) -> pd.DataFrame:
        """The members' lines, without the terms that much of the holdout has too."""
        member = self.people.member[self.pairs.row.to_numpy()]
        counts = self.pairs.term[~member].value_counts()
        most = max(_COMMON * (~self.people.member).sum(), MIN_HOLDERS)
        return self.pairs[member & ~self.pairs.term.isin(counts.index[counts > most])]

    @cached_property
    def _of_identifiers(self) -> bool:
        return grade(_column(self.name, self.cells)).level == "identifier"

    def _kinds(self, pairs: pd.DataFrame) -> Iterator[str]:
        # A few values fit a check digit by chance, so their whole column must bear it out.
        if pairs.whole.any() and self._of_identifiers:
            found = grade(_column(self.name, self.cells[pairs.row[pairs.whole]]))
            if found.level == "identifier":
                yield found.kind
        words = pairs[~pairs.whole].drop_duplicates("term")
        rare = words[(words.holders < MIN_HOLDERS) & (words.term.map(len) >= _SHORTEST_PART)]
        rare = rare[:_MOST_LOOKED_UP]
        written = [_as_written(*each) for each in zip(rare.term, self.cells[rare.row], strict=True)]
        for spellings in (list(words.term), written):
            if spellings and (shape := shapes.identifier(_column("", spellings))):
                yield shape[0]


def _column(name: str, cells: Any) -> Column:
    return Column.of_text(name, pa.array(list(cells), pa.string()))


def _as_written(term: str, text: str) -> str:
    """The term with what a tokeniser took from it: capitals, signs and a number's label.

    "jsmith84" came from jsmith84@example.org, and "4471902" from MRN 4471902.
    """
    words, lower = _WORD.findall(term.lower()), text.lower()
    if not words or len(lower) != len(text):
        return term
    spans = [match.span() for match in _WORD.finditer(lower)]
    own = [lower[start:end] for start, end in spans]
    at = next((i for i in range(len(own)) if own[i : i + len(words)] == words), None)
    if at is None:
        return term
    start, end = spans[max(at - term.isdigit(), 0)][0], spans[at + len(words) - 1][1]
    # The host of an e-mail address is not its owner's.
    if "@" in (before := text[:start].rpartition(" ")[2]):
        return term
    return before + text[start:end] + text[end:].partition(" ")[0]

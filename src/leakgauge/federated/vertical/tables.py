"""One party's table, read by its id column."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from leakgauge.data.features import column_of
from leakgauge.data.identifiers import ROUNDED_ID, clean_id
from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.plain import as_texts
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.tables import RawTable, ReadOptions, limits, read_table, to_frames
from leakgauge.data.tables.cells import Cells
from leakgauge.data.tables.table import tidy
from leakgauge.errors import InputError, quote
from leakgauge.federated.vertical.psi import MAX_IDS
from leakgauge.stats.arrays import Ints

Tabular: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_OPTIONS, _NO_MODEL = ReadOptions(), InputSpec()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PartyData:
    """One party's ids, feature columns and label.

    Attributes:
        source: Its file's name, for messages.
        encoding: What the file was read in, if it is text.
        ids: Each row's cleaned id.
        written: Each row's id as the file spells it.
        y: The label as read, with NaN where it is missing. None if it has no such column.
        repeats: How many rows `distinct` left out.
    """

    name: str
    source: str
    ids: list[str]
    written: list[str]
    x: pd.DataFrame
    y: "pd.Series[Any] | None"
    place: Callable[[int], str]
    repeats: int = 0
    encoding: str | None = None

    def rows_of(self, ids: Sequence[str]) -> Ints:
        """The row of each id, or -1. Only after `distinct`."""
        return np.asarray(self._index.get_indexer(pd.Index(ids, dtype=object)), np.int64)

    def take(self, rows: Ints) -> "PartyData":
        return replace(
            self,
            ids=[self.ids[at] for at in rows],
            written=[self.written[at] for at in rows],
            x=self.x.iloc[rows].reset_index(drop=True),
            y=None if self.y is None else self.y.iloc[rows].reset_index(drop=True),
            place=lambda at: self.place(int(rows[at])),
        )

    def distinct(self) -> "PartyData":
        """Drop exact repeats, and refuse ids that are missing or have differing rows."""
        if blank := [at for at, each in enumerate(self.ids) if not each]:
            raise InputError(
                f"{self.place(blank[0])}: the id is missing, in {len(blank):,} rows in all. "
                "Fill it in or remove those rows."
            )
        if not self._index.has_duplicates:
            return self
        parts: list[Any] = [pd.Series(self.ids), self.x, self.y]
        whole = pd.concat(parts, axis=1, ignore_index=True)
        kept = self.take(np.flatnonzero(~whole.duplicated()))
        if (again := np.flatnonzero(kept._index.duplicated())).size:
            first, second = kept.ids.index(kept.ids[again[0]]), int(again[0])
            raise InputError(
                f"{kept.place(second)}: the id {quote(kept.written[second])} is a duplicate of "
                f"{quote(kept.written[first])} ({kept.place(first)}) with other values, as "
                f"{again.size:,} rows are in all. Case and spacing do not tell ids apart. Keep one "
                "row for each person."
            )
        return replace(kept, repeats=len(self.ids) - len(kept.ids))

    @cached_property
    def _index(self) -> "pd.Index[str]":
        return pd.Index(self.ids, dtype=object)


@dataclass(frozen=True)
class PartyTable:
    """A party's table before its columns have roles, so that one can look for the label."""

    name: str
    content: RawTable | pd.DataFrame
    options: ReadOptions = _OPTIONS

    @classmethod
    def open(cls, name: str, source: Tabular, options: ReadOptions = _OPTIONS) -> "PartyTable":
        source = to_pandas(source)
        if isinstance(source, pd.DataFrame):
            return cls(name, source.rename(columns=tidy).reset_index(drop=True), options)
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"{quote(name)} must be a table's path or a data frame.")
        return cls(name, read_table(Path(source), options), options)

    @property
    def source(self) -> str:
        return self.content.name if isinstance(self.content, RawTable) else self.name

    @property
    def columns(self) -> list[str]:
        return list(self.content.columns)

    def has(self, column: str) -> bool:
        return tidy(column) in self.columns

    def holding(
        self,
        *,
        id: str,
        label: str | None = None,
        drop: Sequence[str] = (),
        expected: InputSpec = _NO_MODEL,
    ) -> PartyData:
        """Split the table into ids, features and label, and keep every row.

        Names in `label`, `drop` and --text that it lacks are ignored.

        If `expected` names a model's columns, those are the features, typed as it met them.
        """
        table, id = self.content, tidy(id)
        limits.check(self.source, len(table), MAX_IDS, "rows")
        label = tidy(label) if label is not None and self.has(label) else None
        if label == id:
            raise InputError(f"{quote(id)} cannot be both --id and --label.")
        roles = {id, label, *map(tidy, drop)}
        for name in roles.intersection(expected.names or ()):
            raise InputError(
                f"The model of {quote(self.name)} takes the column {quote(name)} as an input, so "
                "it cannot be the id, the label or dropped. Train that model without it."
            )
        roles |= set(table.index_columns) if isinstance(table, RawTable) else set()
        others = (name for name in self.columns if name not in roles)
        names = list(others if expected.names is None else expected.names)
        if isinstance(table, RawTable):
            options = replace(self.options, text=tuple(filter(self.has, self.options.text)))
            cells = Cells.of(table, id)
            spelled = cells.text.to_pylist()
            written, place = [spelled[code] for code in cells.codes], table.place
            x = to_frames([table], names, forms=expected.forms, options=options)[0]
            # "None" can be a class; "?" and "NA" mark a label that is missing.
            forms = {label or "": ColumnSpec(known=("None", "none"))}
            y = label and to_frames([table], [label], forms=forms, options=options)[0][label]
        else:
            written = list(as_texts(column_of(table, id, self.name)))
            x = pd.DataFrame({n: column_of(table, n, self.name) for n in names}, table.index)
            y, place = label and table[label], lambda row: f"{self.name}, position {row}"
        ids = [clean_id(each) for each in written]
        for at in (at for at, each in enumerate(ids) if ROUNDED_ID.fullmatch(each)):
            raise InputError(
                f"{place(at)}: the id {quote(written[at])} was rounded as a number, and may have "
                f"lost digits. Export the column {quote(id)} again, as text."
            )
        return PartyData(
            name=self.name,
            source=self.source,
            ids=ids,
            written=written,
            x=x,
            y=y if isinstance(y, pd.Series) else None,
            place=place,
            encoding=table.encoding.name
            if isinstance(table, RawTable) and table.encoding
            else None,
        )

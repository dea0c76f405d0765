"""`RawTable`, a table whose header is found but whose cells are not yet typed, and its options."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from leakgauge.data.tables import numerals
from leakgauge.data.tables.textfile import Encoding
from leakgauge.errors import InputError, quote, suggestion


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. Each field but `private` is a command-line flag of the same name.

    Attributes:
        encoding: Of a text file. By default it is inferred from the file.
        decimal: "." or ",", for columns that the file leaves ambiguous (1.234 or 1,234).
        sheet: Which sheet to read, where a workbook has several with content.
        text: Columns to take as text although they look numeric.
        private: The data is for differential privacy, so no file's rows may change how another
            file is read. What would be respelled is refused instead.
    """

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()
    private: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {quote(self.decimal)}.")


@dataclass(frozen=True, eq=False)
class ValueCodes:
    """The codes that a Stata or SPSS file stores for a column with value labels."""

    codes: pa.Array
    all_labelled: bool


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RawTable:
    """The records of one file.

    Attributes:
        name: The file's name.
        columns: The column names, without surrounding spaces.
        index_columns: Those of `columns` that are an index saved by pandas, or R's row names.
        cells: The columns in the same order: text as written, or the file's own types.
        lines: Where each record starts in the file, counting from 1.
        delimiter: The separator, if the file is delimited text.
        typed: The file declares each column's type, so text that looks numeric is text.
        stored_numbers: For each column of a sheet or of JSON, the cells that are numbers rather
            than text.
        value_codes: For each column whose cells are value labels, the codes behind them.
        variable_labels: What a Stata, SPSS or SAS file says that its columns hold.
        encoding: Of a text file, or of the text in a Stata, SPSS or SAS file.
        title: The filled cells of each row above the header, which belong to no column.
        other_sheets: The workbook's other sheets that have content, and whether each is hidden.
    """

    name: str
    columns: list[str]
    index_columns: tuple[str, ...] = ()
    cells: pa.Table
    lines: NDArray[np.int64]
    delimiter: str | None = None
    typed: bool = False
    stored_numbers: Mapping[str, pa.Array] = field(default_factory=dict)
    value_codes: Mapping[str, ValueCodes] = field(default_factory=dict)
    variable_labels: Mapping[str, str] = field(default_factory=dict)
    encoding: Encoding | None = None
    title: Sequence[Sequence[str]] = ()
    other_sheets: Mapping[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, count in Counter(self.columns).items():
            if count > 1:
                raise InputError(
                    f"{self.name} has {count} columns named {quote(name)}. "
                    "Give each column its own name."
                )
        if not len(self):
            raise InputError(f"{self.name} has no rows of data. Check that it was saved in full.")

    def __len__(self) -> int:
        return len(self.lines)

    def __repr__(self) -> str:
        return f"<Table {self.name}: {len(self)} rows, {len(self.columns)} columns>"

    def position(self, column: str) -> int:
        """Return a column's position, whatever spaces surround its name, or raise InputError."""
        if (found := self._positions.get(tidy(column))) is None:
            raise InputError(
                f"{self.name} has no column {quote(column)}. {suggestion(column, self.columns)}"
            )
        return found

    def place(self, row: int) -> str:
        """Return the file and line of a record, to start an error's message."""
        return f"{self.name}, {'line' if self.delimiter else 'row'} {self.lines[row]}"

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if the columns of a text file that prove one all agree."""
        if self.delimiter is None:
            return None
        marks: set[str] = set()
        for column in self.cells.slice(0, 10_000).columns:
            text = pc.utf8_trim_whitespace(column.unique())
            fits = numerals.marks_that_fit(pc.filter(text, ~numerals.is_missing(text)))
            if len(fits) == 1:
                marks.update(fits)
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.columns)}


def tidy(text: object) -> str:
    """Normalise what nobody can see in a text: outer spaces, and how accents are stored."""
    return unicodedata.normalize("NFC", str(text).strip())


def saved_index(names: Sequence[str]) -> tuple[str, ...]:
    """Return those of `names` that pandas gives to an index that it read back as a column."""
    return tuple(name for name in names if name.partition(".")[0] == "Unnamed: 0")

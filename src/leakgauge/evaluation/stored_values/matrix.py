"""Arrays of any type as comparable numbers, and the split into members and non-members."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from leakgauge.data.plain import as_numbers
from leakgauge.data.records import Features, is_sparse
from leakgauge.stats.arrays import Floats, Ints, Mask, Values
from leakgauge.stats.units import Units

CHUNK = 1_000_000
# Fewer bits than a double has, so that two ways to compute one value agree.
_DOUBLE = 36
_NOISE = 1e-12


@dataclass(frozen=True, kw_only=True, eq=False)
class ValueMatrix:
    """A stored array or a table of records as rows of numbers, with each text as its hash.

    Attributes:
        values: Two-dimensional, dense or CSR.
        bits: Of the mantissa, as far as they can be trusted.
        columns: Their names, if it was a data frame.
    """

    values: Features
    bits: int
    columns: tuple[str, ...] = ()
    _hashes: dict[int, Values] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, x: Features) -> Self:
        """Convert any array or data frame. A vector becomes one column, and an image one row."""
        if isinstance(x, pd.DataFrame):
            values: Features = np.empty(x.shape)
            for at, (_, column) in enumerate(x.items()):
                values[:, at] = _numbers(column)
            bits = min(map(_bits, x.dtypes), default=_DOUBLE)
            return cls(values=values, bits=bits, columns=tuple(map(str, x.columns)))
        if is_sparse(x):
            values = x.reshape(x.shape[0], -1).tocsr(copy=True)
            values.sum_duplicates()
            return cls(values=values, bits=_bits(x.dtype))
        values = np.asarray(x).reshape(len(x), -1)
        if values.dtype.kind not in "biuf":
            values = _numbers(pd.Series(values.ravel())).reshape(values.shape)
        return cls(values=values, bits=_bits(values.dtype))

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def sparse(self) -> bool:
        return is_sparse(self.values)

    def holding(self, values: Features) -> Self:
        """Return a matrix of the same precision for `values`, a rearrangement of these numbers."""
        return replace(self, values=values.tocsr() if is_sparse(values) else values, columns=())

    def dense(self, rows: Any) -> Floats:
        part = self.values[rows]
        return np.asarray(part.toarray() if self.sparse else part, dtype=np.float64)

    def chunks(self, bits: int) -> Iterator[Values]:
        """Yield the `rounded_keys` of all the values, a part at a time."""
        flat = self.values.data if self.sparse else self.values.ravel()
        for start in range(0, len(flat), CHUNK):
            yield rounded_keys(flat[start : start + CHUNK], bits)

    def row_hashes(self, bits: int) -> Values:
        """Hash each row. Rows that are equal to `bits` hash alike, whether dense or sparse."""
        if bits not in self._hashes:
            self._hashes[bits] = self._hash(bits)
        return self._hashes[bits]

    def _hash(self, bits: int) -> Values:
        rows, width = self.shape
        weights = _hash_integers(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)
        if self.sparse:
            terms = (
                _hash_integers(rounded_keys(self.values.data, bits)) * weights[self.values.indices]
            )
            sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
            return np.asarray(np.diff(sums[self.values.indptr]))
        step = CHUNK // max(width, 1) + 1
        parts = (
            rounded_keys(self.values[start : start + step], bits) for start in range(0, rows, step)
        )
        return np.concatenate([_hash_integers(part) @ weights for part in parts])


def rounded_keys(values: Values, bits: int) -> Values:
    """Round each value to `bits` of mantissa, as an integer key: 0 for zero, one for any NaN."""
    numbers = np.array(values, dtype=np.float64)
    numbers[np.abs(numbers) < _NOISE] = 0.0
    numbers[np.isnan(numbers)] = np.nan
    raw, dropped = numbers.view(np.uint64), np.uint64(52 - bits)
    # Ties go to the even neighbour, as in a cast.
    raw += (raw >> dropped & np.uint64(1)) + np.uint64(2 ** (51 - bits) - 1)
    return raw >> dropped


def _hash_integers(integers: Values) -> Values:
    """A hash of each, and 0 for 0, so that a sparse row's zeros add nothing."""
    hashed = pd.util.hash_array(integers.ravel()).reshape(integers.shape)
    return np.asarray(hashed * (integers != 0))


def _bits(dtype: Any) -> int:
    return (
        {2: 10, 4: 23}.get(getattr(dtype, "itemsize", 8), _DOUBLE) if dtype.kind == "f" else _DOUBLE
    )


def _numbers(column: "pd.Series[Any]") -> Floats:
    column = column.infer_objects()
    if column.dtype.kind in "biufmM":
        return as_numbers(column).to_numpy()
    plain = column.dtype != object or infer_dtype(column) == "string"
    codes, distinct = pd.factorize(column if plain else column.map(str, na_action="ignore"))
    texts = pd.Series(np.asarray(distinct, dtype=object)).astype(str)
    # Far above any measurement, so that a text equals no number.
    hashed = 2.0**80 + pd.util.hash_array(texts.to_numpy(dtype=object)) * 2.0**16
    number = pd.to_numeric(texts, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    coded = np.where(np.isnan(number) & (texts != ""), hashed, number)
    return np.append(coded, np.nan)[codes]


@dataclass(frozen=True)
class MemberSplit:
    """Which records are in the training set (`member`), and the unit that each belongs to."""

    units: Units
    member: Mask

    @cached_property
    def truth(self) -> Mask:
        """Whether each unit is a member."""
        return self.units.any(self.member)

    def holders(self, values: Values, rows: Ints) -> Ints:
        """Count the units that have each of `values`. `rows` gives the record of each value."""
        codes = pd.factorize(values)[0].astype(np.int64)
        pairs = pd.unique(codes * len(self.units) + self.units.codes[rows])
        return np.bincount(pairs // len(self.units))[codes]

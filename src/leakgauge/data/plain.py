"""Any features as a table of floats and texts, for the product's own models and checks."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.records import Features


def plain_table(x: Features) -> pd.DataFrame:
    """Numbers, booleans and times become floats, and all else text, with "" for missing."""
    if isinstance(x, np.ndarray):
        x = x.reshape(len(x), -1)
    frame = pd.DataFrame(to_pandas(x)).infer_objects().rename(columns=str)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        return frame.astype(np.float64)
    return pd.DataFrame({name: _plain(column) for name, column in frame.items()})


def coded_table(x: Features) -> pd.DataFrame:
    """The plain table with each text as a 64-bit hash, which encoders look up far faster."""
    table = plain_table(x)
    for name in text_columns(table):
        table[name] = pd.util.hash_array(table[name].to_numpy(dtype=object)).view(np.int64)
    return table


def text_columns(table: pd.DataFrame) -> list[str]:
    return [str(name) for name, dtype in table.dtypes.items() if not is_numeric_dtype(dtype)]


def as_texts(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Each cell's text, whatever the other cells hold. 7 and 7.0 are alike, and missing is ""."""
    codes, distinct = pd.factorize(column)
    whole = (isinstance(value, float | np.floating) and value % 1 == 0 for value in distinct)
    texts = [str(int(v) if is_whole else v) for v, is_whole in zip(distinct, whole, strict=True)]
    return pd.Series(np.array([*texts, ""], dtype=object)[codes], column.index, dtype=object)


def as_numbers(column: "pd.Series[Any]") -> "pd.Series[float]":
    """Raises ValueError for a cell that is no number, boolean or time."""
    column = column.infer_objects()
    if column.dtype.kind in "mM":
        origin = pd.Timestamp(0, tz=getattr(column.dtype, "tz", None))
        span = column - origin if column.dtype.kind == "M" else column
        return pd.to_timedelta(span).dt.total_seconds()
    return pd.to_numeric(column).astype(np.float64)


def _plain(column: "pd.Series[Any]") -> "pd.Series[Any]":
    # Booleans are objects as soon as one is missing.
    boolean = column.dtype == object and infer_dtype(column) == "boolean"
    if boolean or column.dtype.kind in "mM" or is_numeric_dtype(column.dtype):
        return as_numbers(column)
    return as_texts(column)

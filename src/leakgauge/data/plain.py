"""Any features as a table of floats and texts, for the product's own models and checks."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from leakgauge.core.records import Features


def plain_table(x: Features) -> pd.DataFrame:
    """Numbers, booleans and times become floats, and all else text, with "" for missing."""
    if isinstance(x, np.ndarray):
        x = x.reshape(len(x), -1)
    frame = pd.DataFrame(x).infer_objects().rename(columns=str)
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


def _plain(column: "pd.Series[float]") -> "pd.Series[float] | pd.Series[str]":
    if column.dtype.kind in "mM":
        origin = pd.Timestamp(0, tz=getattr(column.dtype, "tz", None))
        span = column - origin if column.dtype.kind == "M" else column  # type: ignore[operator]
        return pd.to_timedelta(span).dt.total_seconds()
    if is_numeric_dtype(column.dtype):
        return column.astype(np.float64)
    return column.astype("string").fillna("").astype(object)

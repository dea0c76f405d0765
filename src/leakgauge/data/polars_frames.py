"""Take polars frames as pandas ones, and turn them back for a model that was written for polars."""

import sys
from collections.abc import Mapping
from typing import Any

import pandas as pd


def is_polars(item: object) -> bool:
    """Say whether `item` is a polars frame, lazy frame or series, without importing polars."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(
        item, polars.DataFrame | polars.LazyFrame | polars.Series
    )


def to_pandas(item: Any) -> Any:
    """Return a polars frame, lazy frame or series as pandas', and anything else as it is."""
    if not is_polars(item):
        return item
    import polars as pl

    if isinstance(item, pl.Series):
        return to_pandas(item.to_frame()).iloc[:, 0].rename(item.name or None)
    # pandas would hold decimals as Python objects, which count as text.
    return item.lazy().with_columns(pl.col(pl.Decimal).cast(pl.Float64)).collect().to_pandas()


def polars_schema(item: Any) -> Mapping[str, Any] | None:
    """Return the types of a polars frame's columns, or None for anything else."""
    is_frame = is_polars(item) and hasattr(item, "collect_schema")
    return dict(item.collect_schema()) if is_frame else None


def to_polars(frame: pd.DataFrame, schema: Mapping[str, Any]) -> Any:
    """Return `frame` as a polars frame whose columns have their first types again."""
    import polars as pl

    types: Any = {name: kind for name, kind in schema.items() if name in frame.columns}
    return pl.from_pandas(frame).cast(types, strict=False)

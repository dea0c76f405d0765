"""What a fitted model expects of a column."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ColumnForm:
    """The form in which a model met a column in training, as far as the model reveals it.

    Attributes:
        kind: "number" if the model computes with the column, "category" if it looks values up,
            and None if that is unknown.
        known: The values that the model knows, as it holds them: text, numbers or booleans, and
            None or NaN if it met missing values. With `kind` None they may belong to any column.
        pandas_category: The model wants pandas' category dtype, with `known` in this order.
    """

    kind: Literal["number", "category"] | None = None
    known: tuple[object, ...] = ()
    pandas_category: bool = False

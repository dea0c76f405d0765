"""What a fitted model expects of its input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self, cast, get_args

from leakgauge.errors import InputError, quote, suggestion
from leakgauge.stats.arrays import Values

Task = Literal["classification", "regression"]


@dataclass(frozen=True, kw_only=True)
class ColumnSpec:
    """The form in which a model met a column in training, as far as the model reveals it.

    Attributes:
        kind: "number" if the model computes with the column, "category" if it looks values up,
            and None if that is unknown.
        known: The values that the model knows, as it holds them: text, numbers or booleans, and
            None or NaN if it met missing values. With `kind` None they may belong to any column.
        complete: `known` was learned from the training set, so it holds all of its values.
        pandas_category: The model wants pandas' category dtype, with `known` in this order.
    """

    kind: Literal["number", "category"] | None = None
    known: tuple[object, ...] = ()
    complete: bool = False
    pandas_category: bool = False


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    """What a model reveals of its input. A model that is yet to be trained expects nothing.

    Attributes:
        names: Its columns, in order.
        ignored: Those of `names` that it discards.
        count: How many columns it takes.
        texts: It takes one text per record rather than a table. Without a `count`, that is the
            column in `names`, or else the one that holds free text, exactly as it was written.
        task: None where the labels must tell.
        label_count: How many labels it predicts at once.
        rare_classes_omitted: Its training set may have labels that are not among `classes`.
    """

    names: tuple[str, ...] | None = None
    ignored: frozenset[str] = frozenset()
    count: int | None = None
    texts: bool = False
    forms: Mapping[str, ColumnSpec] = field(default_factory=dict)
    task: Task | None = None
    classes: Values | None = None
    label_count: int | None = None
    rare_classes_omitted: bool = False

    @property
    def finds_texts(self) -> bool:
        return self.texts and self.count is None

    def for_task(self, task: str | None) -> Self:
        """These expectations, with the task that the user named."""
        if task is None:
            return self
        allowed = [each for each in get_args(Task) if self.task in (None, each)]
        if task not in allowed:
            raise InputError(f"--task cannot be {quote(task)} here. {suggestion(task, allowed)}")
        return replace(self, task=cast(Task, task))

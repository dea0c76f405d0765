"""A boosting library's own model behind scikit-learn's interface.

The audit, the attacks on the file, `export` and the service then treat it like any estimator, and
its reference models are models of the same library.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from leakgauge.data.input_spec import ColumnSpec, InputSpec, Task
from leakgauge.data.records import Features
from leakgauge.errors import InputError, listing
from leakgauge.stats.arrays import Floats, Ints, Values

Categories = Mapping[int, Sequence[Any]]
"""By a column's position, its categories in the order of their codes."""


@dataclass(frozen=True, kw_only=True)
class BoosterLayout:
    """What a booster takes and gives.

    Attributes:
        names: Its columns' names, if it was fitted on named ones.
        categories: None while only the data can tell which columns they belong to.
        task: None if its objective serves both, so that the labels must tell.
        classes: How many it tells apart, if it is used as a classifier.
        labels: The label of each of its classes, or None for one that no record has. None as a
            whole for regression, and until the labels have been matched.
    """

    names: tuple[str, ...] | None
    count: int
    categories: Categories | None
    task: Task | None
    classes: int
    labels: tuple[Any, ...] | None = None


class NativeBooster(BaseEstimator, ABC):  # type: ignore[misc]
    """A booster, or the settings to train one. Its parameters have the library's own names.

    Attributes:
        suffixes: Those of the library's files, the usual one first.
        booster_: The library's object, once fitted.
    """

    library: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    booster_: Any

    def __init__(
        self, layout: BoosterLayout, random_state: int | None = None, **settings: Any
    ) -> None:
        self.layout, self.random_state, self.settings = layout, random_state, settings

    @classmethod
    @abstractmethod
    def parse(cls, content: bytes) -> Any:
        """Return the library's object for the content of one of its files."""

    @abstractmethod
    def serialise(self, suffix: str) -> bytes:
        """Return the content of the booster's file with this suffix."""

    @abstractmethod
    def read_note(self) -> str:
        """Return what `write_note` left in the booster, or an empty text."""

    @abstractmethod
    def write_note(self, note: str) -> None:
        """Keep a short text without spaces or quotes in the booster, where its file holds it."""

    @abstractmethod
    def _train(self, x: Features, y: Values, weight: Floats | None) -> Any:
        """Return a new booster, for records in the form that `encode` gives."""

    @abstractmethod
    def _predict(self, x: Features) -> tuple[Floats, bool]:
        """Return the booster's outputs, and whether they are raw scores with no link applied."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"layout": self.layout, "random_state": self.random_state, **self.settings}

    def set_params(self, **params: Any) -> Self:
        self.layout = params.pop("layout", self.layout)
        self.random_state = params.pop("random_state", self.random_state)
        self.settings = self.settings | params
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.layout.labels is None:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def with_layout(self, **changes: Any) -> Self:
        """Return a copy that shares the booster."""
        other = type(self)(replace(self.layout, **changes), **self.settings)
        other.booster_ = self.booster_
        return other

    def reloaded(self, content: bytes) -> Self:
        """Return a copy whose booster is the one in this file."""
        other = self.with_layout()
        other.booster_ = self.parse(content)
        return other

    def with_columns_of(self, x: Features) -> Self:
        """Return a copy that knows which of the columns of `x` hold its categories."""
        return self

    @property
    def expected(self) -> InputSpec:
        """What it expects of a table. It numbers its classes, so the labels may be any."""
        names, categories = self.layout.names, self.layout.categories
        forms = {}
        if categories is not None:
            forms = {
                name: ColumnSpec(kind="category", known=tuple(categories[at]), pandas_category=True)
                if at in categories
                else ColumnSpec(kind="number")
                for at, name in enumerate(names or ())
            }
        return InputSpec(names=names, count=self.layout.count, forms=forms, task=self.layout.task)

    @property
    def classes_(self) -> Values:
        if self.layout.labels is None:
            raise AttributeError("classes_")
        return np.array([label for label in self.layout.labels if label is not None])

    def class_numbers(self, y: Values) -> Values:
        """The booster's number for each position in `classes_`. A regression's `y` stays."""
        return y if self.layout.labels is None else np.where(y < 0, -1, self._used[y])

    @property
    def _used(self) -> Ints:
        return np.flatnonzero([label is not None for label in self.layout.labels or ()])

    def encode(self, x: Features) -> Features:
        """`x` with the booster's columns and categories. Any other category counts as missing."""
        if not isinstance(x, pd.DataFrame):
            return x
        columns = [column for _, column in x.items()]
        if self.layout.names:
            # LightGBM remembers "blood pressure" as "blood_pressure".
            given = {str(name).replace(" ", "_"): column for name, column in x.items()}
            given |= {str(name): column for name, column in x.items()}
            if absent := [name for name in self.layout.names if name not in given]:
                raise InputError(f"The model needs the columns {listing(absent)}. Add them.")
            columns = [given[name] for name in self.layout.names]
        for at, known in (self.layout.categories or {}).items():
            codes = pd.Index(known, dtype=object).get_indexer(pd.Index(columns[at], dtype=object))
            columns[at] = pd.Series(
                pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(list(known))), x.index
            )
        return pd.DataFrame(dict(zip(self.layout.names or x.columns, columns, strict=True)))

    def fit(self, x: Features, y: Values, sample_weight: Floats | None = None) -> Self:
        if isinstance(x, pd.DataFrame) and self.layout.categories:
            # The known categories keep their codes, and those new to these rows follow.
            categories = {
                at: list(dict.fromkeys([*known, *sorted(x.iloc[:, at].dropna().unique(), key=str)]))
                for at, known in self.layout.categories.items()
            }
            self.layout = replace(self.layout, categories=categories)
        if self.layout.labels is not None:
            y = self._used[pd.Index(self.classes_).get_indexer(pd.Index(y))]
        self.booster_ = self._train(self.encode(x), y, sample_weight)
        return self

    def predict_proba(self, x: Features) -> Floats:
        outputs, raw = self._predict(self.encode(x))
        outputs = np.asarray(outputs, dtype=np.float64).reshape(x.shape[0], -1)
        if outputs.shape[1] == 1:
            positive = expit(outputs) if raw else outputs
            outputs = np.hstack([expit(-outputs) if raw else 1 - positive, positive])
        elif raw:
            outputs = softmax(outputs, axis=1)
        outputs = outputs[:, self._used]
        return np.asarray(outputs / outputs.sum(axis=1, keepdims=True))

    def predict(self, x: Features) -> Values:
        if self.layout.labels is None:
            return np.asarray(self._predict(self.encode(x))[0], dtype=np.float64)
        return np.asarray(self.classes_[self.predict_proba(x).argmax(axis=1)])

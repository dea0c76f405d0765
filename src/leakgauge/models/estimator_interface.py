"""What scikit-learn's inspection tools and scorers ask of a fitted model."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

from leakgauge.data.input_spec import InputSpec
from leakgauge.errors import InputError
from leakgauge.stats.arrays import Values


class FittedEstimator(ABC):
    """Lets a class with `predict` and `expected` pass for a fitted scikit-learn estimator."""

    @property
    @abstractmethod
    def expected(self) -> InputSpec:
        """The columns that it takes, and its task."""

    @abstractmethod
    def predict(self, x: Any) -> Values:
        """Return each record's class, or its number."""

    def fit(self, x: Any, y: Any = None) -> NoReturn:
        """Refuse. scikit-learn knows an estimator by this method."""
        raise InputError("This model is fitted, and stays as it is. Use train for a new one.")

    def score(self, x: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or the R² of a regression."""
        measure = accuracy_score if self.expected.task == "classification" else r2_score
        return float(measure(y, self.predict(x), sample_weight=sample_weight))

    @property
    def feature_names_in_(self) -> Values:
        if self.expected.names is None:
            raise AttributeError("Its columns have no names.")
        return np.array(self.expected.names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        if self.expected.count is None:
            raise AttributeError("It does not take a table.")
        return self.expected.count

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        classifies = self.expected.task == "classification"
        return Tags(
            estimator_type="classifier" if classifies else "regressor",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else RegressorTags(),
            input_tags=InputTags(allow_nan=True, string=True),
        )

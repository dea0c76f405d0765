"""Asking a scikit-learn estimator for outputs, and training copies of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.utils.multiclass import type_of_target

from leakgauge.core.arrays import Floats, Values
from leakgauge.core.records import Features, Records
from leakgauge.models.scikit.parts import final_step, library_of, parts


@dataclass(frozen=True)
class ScikitModel:
    """A fitted classifier or regressor.

    Attributes:
        classes: The label that each of the estimator's classes stands for. None for regression.
    """

    estimator: Any
    classes: Values | None

    def outputs(self, records: Records) -> Floats:
        if self.classes is None or records.classes is None:
            numbers = _matrix(self.estimator.predict(records.x))
            if numbers.shape != (len(records), 1) or not np.isfinite(numbers).all():
                raise ValueError("it must predict one finite number for each record")
            return numbers
        own = self._log_probabilities(records.x, len(self.classes))
        if own.shape != (len(records), len(self.classes)):
            raise ValueError(f"got outputs of shape {own.shape} for {len(self.classes)} classes")
        if np.isnan(own).any() or not np.isfinite(own.max(axis=1)).all():
            raise ValueError("some of its probabilities are NaN, negative or all zero")
        # A class that this model never saw has probability 0.
        column = {label: i for i, label in enumerate(records.classes.tolist())}
        aligned = np.full((len(records), len(column)), -np.inf)
        aligned[:, [column[label] for label in self.classes.tolist()]] = own
        return aligned

    def _log_probabilities(self, x: Features, classes: int) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            if hasattr(self.estimator, "predict_proba"):
                p = _matrix(self.estimator.predict_proba(x))
                if p.shape[1] < classes == 2:
                    p = np.hstack([1 - p, p])
                return np.asarray(np.log(p))
            if hasattr(self.estimator, "decision_function"):
                margins = _matrix(self.estimator.decision_function(x))
                if margins.shape[1] == 1:
                    margins = np.hstack([np.zeros_like(margins), margins])
                return np.asarray(log_softmax(margins, axis=1))
            predicted = np.asarray(self.estimator.predict(x)).reshape(-1, 1)
            return np.where(predicted == np.asarray(self.estimator.classes_), 0.0, -np.inf)


def _matrix(values: Any) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    return array.reshape(len(array), -1)


@dataclass(frozen=True)
class ScikitRecipe:
    """An unfitted estimator, of which each fit trains a fresh copy."""

    estimator: Any

    def describe(self) -> str:
        """The kinds of estimator, and the last one's settings. Encoders' would show row values."""
        last = final_step(self.estimator)
        settings = ", ".join(
            f"{name}={value!r}"
            for name, value in last.get_params(deep=False).items()
            if isinstance(value, str | int | float) and name != "random_state"
        )
        steps = (type(part).__name__ for part in parts(self.estimator) if part is not last)
        return ", ".join([*dict.fromkeys(steps), f"{type(last).__name__}({settings})"])

    def fit(self, records: Records, seed: int) -> ScikitModel:
        estimator = clone(self.estimator)
        rng = np.random.default_rng(seed)
        for part in parts(estimator):
            own = part.get_params(deep=False)
            if "random_state" in own:
                part.set_params(random_state=int(rng.integers(2**31 - 1)))
            if own.get("n_jobs") is not None:
                part.set_params(n_jobs=1)

        if records.classes is None:
            estimator.fit(records.x, records.y)
            return ScikitModel(estimator, None)
        present, codes = np.unique(records.y, return_inverse=True)
        seen = records.classes[present]
        # XGBoost wants 0, 1, 2 with no gap, and scikit-learn refuses labels such as 0.5. Others
        # get the user's labels, which a `class_weight` may name.
        boosters = [part for part in parts(estimator) if library_of(part) == "xgboost"]
        for booster in boosters:
            if str(getattr(booster, "objective", "")).startswith("multi:") and len(seen) == 2:
                booster.set_params(objective="binary:logistic", num_class=None)
        if boosters or type_of_target(seen) == "continuous":
            estimator.fit(records.x, codes)
            return ScikitModel(estimator, seen[np.asarray(estimator.classes_)])
        estimator.fit(records.x, records.labels)
        return ScikitModel(estimator, np.asarray(estimator.classes_))

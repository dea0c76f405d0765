"""Predict with a scikit-learn estimator, walk its parts, and train fresh copies of it."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import has_fit_parameter

from leakgauge.data.records import Features, Records
from leakgauge.errors import InputError
from leakgauge.models.base import ONE_LABEL_ONLY
from leakgauge.models.formats.cloning import clonable
from leakgauge.models.formats.confinement import confine
from leakgauge.models.sklearn.retraining import clone_unfrozen, frozen_content
from leakgauge.stats.arrays import Floats, Values


def walk_estimators(root: Any) -> Iterator[Any]:
    """`root` and every estimator that it holds, however deep, each once and in a fixed order."""
    seen: set[int] = set()
    pending = [root]
    while pending:
        item = pending.pop()
        if id(item) in seen or isinstance(item, type):
            continue
        seen.add(id(item))
        if hasattr(item, "get_params"):
            yield item
        if isinstance(item, list | tuple):
            pending.extend(reversed(item))
        elif isinstance(item, dict):
            pending.extend(reversed(item.values()))
        elif hasattr(item, "get_params") or library_of(item) == "sklearn":
            held = getattr(item, "__dict__", {}).items()
            # A clone's request for metadata points back at the estimator that it was cloned from.
            pending.extend(value for name, value in reversed(held) if name != "_metadata_request")


def final_step(model: Any) -> Any:
    """The estimator that makes the prediction, inside any Pipeline or search."""
    if hasattr(model, "best_estimator_"):
        return final_step(model.best_estimator_)
    return final_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def library_of(item: object) -> str:
    return type(item).__module__.partition(".")[0]


@dataclass(frozen=True)
class SklearnModel:
    """A fitted classifier or regressor.

    Attributes:
        classes: The label that each of the estimator's classes stands for. None for regression.
        wants_polars: It cannot take a pandas frame in place of the user's polars one.
    """

    estimator: Any
    classes: Values | None
    wants_polars: bool = False

    def outputs(self, records: Records) -> Floats:
        x = records.x_as_given if self.wants_polars else records.x
        if self.classes is None or records.classes is None:
            numbers = _matrix(self.estimator.predict(x))
            if numbers.shape != (len(records), 1) or not np.isfinite(numbers).all():
                raise ValueError("it must predict one finite number for each record")
            return numbers
        own = self._log_probabilities(x, len(self.classes))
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
class SklearnRecipe:
    """An unfitted estimator, of which each fit trains a fresh copy."""

    estimator: Any
    wants_polars: bool = field(default=False, kw_only=True)

    def describe(self) -> str:
        """The kinds of estimator, and the last one's settings. Encoders' would show row values."""
        last = final_step(self.estimator)
        settings = ", ".join(
            f"{name}={value!r}"
            for name, value in last.get_params(deep=False).items()
            if isinstance(value, str | int | float) and name != "random_state"
        )
        steps = (
            type(part).__name__ for part in walk_estimators(self.estimator) if part is not last
        )
        return ", ".join([*dict.fromkeys(steps), f"{type(last).__name__}({settings})"])

    def fresh_copy(self, seed: int) -> Any:
        """Return an unfitted copy that has seeds of its own and trains in one thread."""
        estimator = clone(self.estimator)
        rng = np.random.default_rng(seed)
        for part in walk_estimators(estimator):
            confine(part)
            own = part.get_params(deep=False)
            if "random_state" in own:
                part.set_params(random_state=int(rng.integers(2**31 - 1)))
            if own.get("n_jobs") is not None:
                part.set_params(n_jobs=1)

        return estimator

    def fit(self, records: Records, seed: int) -> SklearnModel:
        if records.label_columns:
            raise InputError(ONE_LABEL_ONLY)
        estimator = self.fresh_copy(seed)
        x = records.x_as_given if self.wants_polars else records.x
        if records.classes is None:
            fit_estimator(estimator, x, records.y, records.weight)
            return SklearnModel(estimator, None, self.wants_polars)
        present, codes = np.unique(records.y, return_inverse=True)
        seen = records.classes[present]
        # XGBoost wants 0, 1, 2 with no gap, and scikit-learn refuses labels such as 0.5. Others
        # get the user's labels, which a `class_weight` may name.
        boosters = [part for part in walk_estimators(estimator) if library_of(part) == "xgboost"]
        for booster in boosters:
            if str(getattr(booster, "objective", "")).startswith("multi:") and len(seen) == 2:
                booster.set_params(objective="binary:logistic", num_class=None)
        if boosters or type_of_target(seen) == "continuous":
            fit_estimator(estimator, x, codes, records.weight)
            return SklearnModel(estimator, seen[np.asarray(estimator.classes_)], self.wants_polars)
        fit_estimator(estimator, x, records.labels, records.weight)
        return SklearnModel(estimator, np.asarray(estimator.classes_), self.wants_polars)


def fit_estimator(estimator: Any, x: Features, y: Values, weight: Floats | None) -> None:
    """Fit an estimator, with sample weights if there are any.

    The estimator itself says whether it uses metadata routing. scikit-learn's switch for that is
    off in a shell, and in a worker process.
    """
    if weight is None:
        estimator.fit(x, y)
        return
    routed = _routed_weight_keywords(estimator)
    with config_context(enable_metadata_routing=bool(routed)):
        keywords = routed or [weight_keyword(estimator)]
        estimator.fit(x, y, **dict.fromkeys(keywords, weight))


def _routed_weight_keywords(estimator: Any) -> list[str]:
    """The names under which parts of `estimator` asked for weights, with `set_fit_request`."""
    requests = (
        part._metadata_request.fit.requests.get("sample_weight")
        for part in walk_estimators(estimator)
        if part is not estimator and hasattr(getattr(part, "_metadata_request", None), "fit")
    )
    return sorted({"sample_weight" if asked is True else asked for asked in requests if asked})


def weight_keyword(estimator: Any) -> str:
    """Return the keyword of `estimator.fit` that takes sample weights to the final step."""
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # Searches and TransformedTargetRegressor hand their keywords on.
    for name in ("estimator", "regressor"):
        if hasattr(inner := getattr(estimator, name, None), "fit"):
            return weight_keyword(inner)
    parameters = inspect.signature(estimator.fit).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return "sample_weight"
    raise InputError(
        f"{type(estimator).__name__} takes no sample weights. Leave out --sample-weight, or name "
        "a training function that takes them with --fit."
    )


def clone_for_retraining(model: Any) -> Any:
    """An unfitted copy of `model`, changed only where a plain clone would fail or mislead."""
    if not hasattr(model, "get_params"):
        raise TypeError("it has no get_params")
    fresh = clone_unfrozen(clonable(model, walk_estimators))
    for fitted, part in pair_with_clone(model, fresh):
        if isinstance(part, ColumnTransformer) and hasattr(fitted, "transformers_"):
            # A selector by dtype could pick other columns from a file than it did in training.
            chosen = {name: columns for name, _, columns in fitted.transformers_}
            part.transformers = [(name, step, chosen[name]) for name, step, _ in part.transformers]
        elif _refuses_unknown(part) and hasattr(fitted, "categories_"):
            # The target answers for every record, so it knows every category: the list says
            # nothing about membership.
            part.categories = [known.copy() for known in fitted.categories_]
        elif (rounds := _rounds_before_stopping(fitted)) is not None:
            # The validation set that stopped it is not at hand.
            stopping = {name: None for name in part.get_params() if "early_stopping" in name}
            part.set_params(n_estimators=rounds, **stopping)

    for part in walk_estimators(fresh):
        if isinstance(part, Pipeline):
            part.memory = None
        elif _refuses_unknown(part) and isinstance(part.categories, str):
            if isinstance(part, OneHotEncoder):
                part.set_params(handle_unknown="ignore")
            else:
                part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return fresh


def pair_with_clone(fitted: Any, fresh: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of the fitted model beside its twin in the clone, where the two can be matched."""
    if (inner := frozen_content(fitted)) is not None and type(fitted) is not type(fresh):
        fitted = inner
    if fitted is fresh or type(fitted) is not type(fresh):
        return
    yield fitted, fresh
    if isinstance(fresh, Pipeline):
        for (_, before), (_, after) in zip(fitted.steps, fresh.steps, strict=True):
            yield from pair_with_clone(before, after)
    elif isinstance(fresh, ColumnTransformer) and hasattr(fitted, "transformers_"):
        for name, after, _ in fresh.transformers:
            yield from pair_with_clone(fitted.named_transformers_[name], after)
    elif hasattr(fitted, "best_estimator_"):
        yield from pair_with_clone(fitted.best_estimator_, fresh.estimator)


def _refuses_unknown(part: Any) -> bool:
    return isinstance(part, OneHotEncoder | OrdinalEncoder) and part.handle_unknown == "error"


def _rounds_before_stopping(fitted: Any) -> int | None:
    if library_of(fitted) == "xgboost" and hasattr(fitted, "best_iteration"):
        return int(fitted.best_iteration) + 1
    if library_of(fitted) == "lightgbm" and getattr(fitted, "best_iteration_", None):
        return int(fitted.best_iteration_)
    return None

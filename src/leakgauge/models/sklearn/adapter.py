"""Targets that follow scikit-learn's interface."""

import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import InconsistentVersionWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

from leakgauge.data.input_spec import InputSpec, Task
from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line
from leakgauge.messages import Message
from leakgauge.models.adapter import FileAdapter, ModelAdapter
from leakgauge.models.base import Model, Recipe
from leakgauge.models.files import PICKLE_SUFFIXES, ModelFile
from leakgauge.models.formats.cloning import clonable
from leakgauge.models.function import FunctionModel
from leakgauge.models.presets import ESTIMATORS
from leakgauge.models.scrubbing.scrub import ScrubbingRecipe, recorded_strength
from leakgauge.models.sklearn.builtin import build_estimator, build_pipeline
from leakgauge.models.sklearn.expected_input import infer_expected_input
from leakgauge.models.sklearn.files import load_estimator
from leakgauge.models.sklearn.model import (
    SklearnModel,
    SklearnRecipe,
    clone_for_retraining,
    final_step,
    walk_estimators,
)
from leakgauge.models.sklearn.multi_output import (
    MultiOutputModel,
    MultiOutputRecipe,
    one_copy_per_label,
)
from leakgauge.models.sklearn.retraining import fitted_leftovers
from leakgauge.models.sklearn.split_record import recorded_split
from leakgauge.models.survival import refuse_survival_model
from leakgauge.models.target import LoadOptions, ModelWarning, TargetModel


class BuiltInEstimatorAdapter(ModelAdapter):
    """`logistic`, `forest` and `boosting`, yet to be fitted."""

    takes_param = True

    def accepts(self, source: object) -> bool:
        return isinstance(source, str) and source in ESTIMATORS

    def load(self, source: str, options: LoadOptions) -> TargetModel:
        def recipe(records: Records) -> Recipe:
            estimator = build_pipeline(source, records, options.param)
            if records.label_columns:
                estimator = one_copy_per_label(estimator, regression=records.classes is None)
            return _for_labels(SklearnRecipe(estimator), records)

        return TargetModel(
            name=source,
            fitted=None,
            recipe=recipe,
            recipe_source=Message("models.recipe_source.built_in"),
            settings=list(build_estimator(source, {}, regression=False).get_params()),
        )


class EstimatorFileAdapter(FileAdapter):
    """A .skops file or a pickle. A file of no known format is read as .skops, never unpickled."""

    suffixes = (".skops", *PICKLE_SUFFIXES)

    def accepts(self, source: object) -> bool:
        return isinstance(source, ModelFile)

    def load_predictor(self, file: ModelFile, options: LoadOptions) -> Any:
        return load_estimator(
            file.content,
            file.name,
            trust_pickle=options.trust_pickle,
            trust_type=options.trust_type,
        )

    def load(self, source: ModelFile, options: LoadOptions) -> TargetModel:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            estimator = self.load_predictor(source, options)
        mismatches = {
            Message(
                "models.library_version",
                name=source.name,
                saved=each.message.original_sklearn_version,
                current=each.message.current_sklearn_version,
            )
            for each in caught
            if isinstance(each.message, InconsistentVersionWarning)
        }
        found = [ModelWarning("library_version", message) for message in sorted(mismatches)]
        return replace(estimator_target(estimator, source.name), warnings=found)


class EstimatorAdapter(ModelAdapter):
    """A fitted estimator or Pipeline in memory. It takes any object, to say what is wrong."""

    def accepts(self, source: object) -> bool:
        return not isinstance(source, str | os.PathLike)

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        return estimator_target(source, type(source).__name__)


def recipe_only_target(estimator: Any) -> TargetModel:
    """An estimator, fitted or not, that serves only as a recipe."""
    recipe = SklearnRecipe(clone_for_retraining(clone(clonable(estimator, walk_estimators))))
    return TargetModel(
        name=type(estimator).__name__,
        fitted=None,
        recipe=partial(_for_labels, recipe),
        recipe_source=Message("models.recipe_source.estimator"),
        settings=list(final_step(estimator).get_params(deep=False)),
        inherited=fitted_leftovers(walk_estimators(recipe.estimator)),
    )


def estimator_target(estimator: Any, name: str) -> TargetModel:
    """An estimator as a target. One that is not fitted is a recipe, which the audit fits."""
    refuse_survival_model(estimator, name)
    if _is_untrained(estimator):
        task: Task = "regression" if is_regressor(estimator) else "classification"
        return replace(recipe_only_target(estimator), name=name, expected=InputSpec(task=task))
    if isinstance(estimator, type) or not any(
        hasattr(estimator, method) for method in ("predict", "predict_proba")
    ):
        raise InputError(
            f"{name} holds a {type(estimator).__name__}, not a model that predicts. Give an "
            "estimator or Pipeline, or a function that predicts."
        )
    classes = getattr(estimator, "classes_", None)
    if classes is None and hasattr(estimator, "__sklearn_tags__") and not _is_predictor(estimator):
        raise InputError(
            f"{name} is not a fitted classifier or regressor. If it predicts the labels all the "
            "same, audit a function that calls it, with --fit and --release predictions."
        )
    expected, steps = infer_expected_input(estimator), recorded_strength(estimator)
    if steps:
        # Its lists no longer hold the rare categories of its training set.
        forms = {name: replace(form, complete=False) for name, form in expected.forms.items()}
        expected = replace(expected, forms=forms)
    if classes is None and not _declares_regression(estimator):
        # Its one number may as well be a probability, so the labels must tell.
        expected = replace(expected, task=None)

    def fitted(records: Records) -> Model:
        if classes is None and records.classes is not None:
            predict = getattr(estimator, "predict_proba", None) or estimator.predict
            return FunctionModel.of(predict, records)
        if records.label_columns:
            return MultiOutputModel.of(estimator, records, _needs_polars(estimator, records))
        if expected.label_count not in (None, 1):
            raise InputError(f"{name} predicts several labels, which only `audit` can work with.")
        return SklearnModel(estimator, expected.classes, _needs_polars(estimator, records))

    target = TargetModel(
        name=name,
        fitted=fitted,
        recipe=None,
        expected=expected,
        split=recorded_split(estimator),
    )
    try:
        fresh = clone_for_retraining(estimator)
        recipe = ScrubbingRecipe(fresh, steps) if steps else SklearnRecipe(fresh)
    except (TypeError, RuntimeError, AttributeError) as error:
        remedy = Message("models.no_recipe.clone", error=first_line(error))
        return replace(target, why_no_recipe=remedy)
    settings = list(final_step(estimator).get_params(deep=False))
    source = Message("models.recipe_source.estimator")
    return replace(
        target,
        recipe=lambda records: _for_labels(
            replace(recipe, wants_polars=_needs_polars(estimator, records)), records
        ),
        recipe_source=source,
        settings=settings,
        inherited=fitted_leftovers(walk_estimators(fresh)),
    )


def _for_labels(recipe: SklearnRecipe, records: Records) -> Recipe:
    return MultiOutputRecipe(recipe) if records.label_columns else recipe


def _needs_polars(estimator: Any, records: Records) -> bool:
    """Say whether the user gave a polars frame, and the estimator fails on a pandas one."""
    if records.polars_schema is None:
        return False
    try:
        estimator.predict(records.take(np.arange(min(len(records), 2))).x)
    except Exception:
        return True
    return False


def _declares_regression(estimator: Any) -> bool:
    if hasattr(estimator, "__sklearn_tags__"):
        return bool(is_regressor(estimator))
    return getattr(estimator, "_estimator_type", None) == "regressor"


def _is_untrained(estimator: Any) -> bool:
    """Say whether this is a classifier or a regressor that has yet to be fitted."""
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
        return False
    if hasattr(estimator, "classes_") or not _is_predictor(estimator):
        return False
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        # Your own class may keep what it learned under any name, and must not be fitted anew.
        last = final_step(estimator)
        try:
            return _attribute_names(last) <= _attribute_names(clone(last))
        except (TypeError, RuntimeError, AttributeError):
            return False
    return False


def _is_predictor(estimator: Any) -> bool:
    return bool(is_classifier(estimator) or is_regressor(estimator))


def _attribute_names(estimator: Any) -> set[tuple[type, str]]:
    return {
        (type(part), name)
        for part in walk_estimators(estimator)
        for name, value in vars(part).items()
        if value is not None
    }

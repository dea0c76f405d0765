"""Targets that follow scikit-learn's interface."""

import os
import warnings
from dataclasses import replace
from typing import Any

from sklearn.base import clone, is_regressor
from sklearn.exceptions import InconsistentVersionWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line
from leakgauge.messages import Message
from leakgauge.models.adapter import FileAdapter, ModelAdapter
from leakgauge.models.files import PICKLE_SUFFIXES, ModelFile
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
)
from leakgauge.models.target import LoadOptions, ModelWarning, TargetModel


class BuiltInEstimatorAdapter(ModelAdapter):
    """`logistic`, `forest` and `boosting`, yet to be fitted."""

    takes_param = True

    def accepts(self, source: object) -> bool:
        return isinstance(source, str) and source in ESTIMATORS

    def load(self, source: str, options: LoadOptions) -> TargetModel:
        return TargetModel(
            name=source,
            fitted=None,
            recipe=lambda records: SklearnRecipe(build_pipeline(source, records, options.param)),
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
    recipe = SklearnRecipe(clone_for_retraining(clone(estimator)))
    return TargetModel(name=type(estimator).__name__, fitted=None, recipe=lambda _: recipe)


def estimator_target(estimator: Any, name: str) -> TargetModel:
    if isinstance(estimator, type) or not any(
        hasattr(estimator, method) for method in ("predict", "predict_proba")
    ):
        raise InputError(
            f"{name} holds a {type(estimator).__name__}, not a model that predicts. Give a fitted "
            "estimator or Pipeline; for XGBoost and LightGBM, their scikit-learn classes."
        )
    classes = getattr(estimator, "classes_", None)
    if classes is None and not _is_fitted_regressor(estimator):
        raise InputError(
            f"{name} is not a fitted classifier or regressor. Fit it on the training set first, "
            "or name a built-in model to have one fitted."
        )
    if classes is not None and any(getattr(label, "shape", ()) for label in classes):
        raise InputError(f"{name} predicts several labels at once. Audit one model per label.")
    expected, steps = infer_expected_input(estimator), recorded_strength(estimator)
    if steps:
        # Its lists no longer hold the rare categories of its training set.
        forms = {name: replace(form, complete=False) for name, form in expected.forms.items()}
        expected = replace(expected, forms=forms)
    if classes is None and not _declares_its_kind(estimator):
        # A native booster's one number may as well be a probability, so the labels must tell.
        expected = replace(expected, task=None)

    def fitted(records: Records) -> SklearnModel:
        if classes is None and records.classes is not None:
            raise InputError(
                f"The labels look like classes, and {name} does not say which it predicts. Give a "
                "classifier with classes_, such as LGBMClassifier or XGBClassifier in place of a "
                "Booster, or its --predictions. If it predicts a number, pass --task regression."
            )
        return SklearnModel(estimator, expected.classes)

    target = TargetModel(
        name=name,
        fitted=fitted,
        recipe=None,
        expected=expected,
    )
    try:
        fresh = clone_for_retraining(estimator)
        recipe = ScrubbingRecipe(fresh, steps) if steps else SklearnRecipe(fresh)
    except (TypeError, RuntimeError, AttributeError) as error:
        remedy = Message("models.no_recipe.clone", error=first_line(error))
        return replace(target, why_no_recipe=remedy)
    settings = list(final_step(estimator).get_params(deep=False))
    return replace(target, recipe=lambda _: recipe, settings=settings)


def _declares_its_kind(estimator: Any) -> bool:
    older_tag = getattr(estimator, "_estimator_type", None)
    return hasattr(estimator, "__sklearn_tags__") or older_tag == "regressor"


def _is_fitted_regressor(estimator: Any) -> bool:
    if not hasattr(estimator, "__sklearn_tags__"):
        # It is not scikit-learn's, so all that we know is that it has no classes.
        return not hasattr(estimator, "predict_proba")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return bool(is_regressor(estimator))

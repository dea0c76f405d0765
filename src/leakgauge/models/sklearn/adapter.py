"""Targets that follow scikit-learn's interface."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import clone, is_regressor
from sklearn.exceptions import InconsistentVersionWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line
from leakgauge.models.scrubbing.scrub import ScrubbingRecipe, recorded_strength
from leakgauge.models.sklearn import builtin, files
from leakgauge.models.sklearn.expected_input import infer_expected_input
from leakgauge.models.sklearn.model import (
    SklearnModel,
    SklearnRecipe,
    clone_for_retraining,
    final_step,
)
from leakgauge.models.target import TargetModel
from leakgauge.report.schema import ReportWarning


def built_in(name: str, param: Mapping[str, object]) -> TargetModel:
    return TargetModel(
        name=name,
        fitted=None,
        recipe=lambda records: SklearnRecipe(builtin.build_pipeline(name, records, param)),
        settings=list(builtin.build_estimator(name, {}, regression=False).get_params()),
    )


def recipe_only_target(estimator: Any) -> TargetModel:
    """An estimator, fitted or not, that serves only as a recipe."""
    recipe = SklearnRecipe(clone_for_retraining(clone(estimator)))
    return TargetModel(name=type(estimator).__name__, fitted=None, recipe=lambda _: recipe)


def saved(
    content: bytes, name: str, *, trust_pickle: bool, trust_type: Sequence[str]
) -> TargetModel:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator = files.load_estimator(
            content, name, trust_pickle=trust_pickle, trust_type=trust_type
        )
    versions = {
        f"{name} was saved with scikit-learn {w.message.original_sklearn_version} and is "
        f"audited with {w.message.current_sklearn_version}, where it may answer differently."
        for w in caught
        if isinstance(w.message, InconsistentVersionWarning)
    }
    cautions = [
        ReportWarning(code="library_version", message=message) for message in sorted(versions)
    ]
    return replace(estimator_target(estimator, name), cautions=cautions)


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
        remedy = f"Make it work with sklearn.base.clone ({first_line(error)})"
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

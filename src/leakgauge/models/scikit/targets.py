"""Targets that follow scikit-learn's interface."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import clone, is_regressor
from sklearn.exceptions import InconsistentVersionWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

from leakgauge.core.errors import InputError, first_line
from leakgauge.core.findings import Caution
from leakgauge.core.records import Records
from leakgauge.models.scikit import builtin, files
from leakgauge.models.scikit.adapter import ScikitModel, ScikitRecipe
from leakgauge.models.scikit.expectations import expected_by
from leakgauge.models.scikit.parts import final_step
from leakgauge.models.scikit.untrained import untrained
from leakgauge.models.scrubbing.scrub import ScrubbingRecipe, steps_of
from leakgauge.models.target import Target


def built_in(name: str, param: Mapping[str, object]) -> Target:
    return Target(
        name=name,
        fitted=None,
        recipe=lambda records: ScikitRecipe(builtin.build(name, records, param)),
        settings=list(builtin.bare(name, {}, regression=False).get_params()),
    )


def stand_in(estimator: Any) -> Target:
    """An estimator, fitted or not, that serves only as a recipe."""
    recipe = ScikitRecipe(untrained(clone(estimator)))
    return Target(name=type(estimator).__name__, fitted=None, recipe=lambda _: recipe)


def saved(content: bytes, name: str, *, trust_pickle: bool, trust_type: Sequence[str]) -> Target:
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
    cautions = [Caution(code="library_version", message=message) for message in sorted(versions)]
    return replace(in_memory(estimator, name), cautions=cautions)


def in_memory(estimator: Any, name: str) -> Target:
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
    expected, steps = expected_by(estimator), steps_of(estimator)
    if steps:
        # Its lists no longer hold the rare categories of its training set.
        forms = {name: replace(form, complete=False) for name, form in expected.forms.items()}
        expected = replace(expected, forms=forms)
    if classes is None and not _declares_its_kind(estimator):
        # A native booster's one number may as well be a probability, so the labels must tell.
        expected = replace(expected, task=None)

    def fitted(records: Records) -> ScikitModel:
        if classes is None and records.classes is not None:
            raise InputError(
                f"The labels look like classes, and {name} does not say which it predicts. Give a "
                "classifier with classes_, such as LGBMClassifier or XGBClassifier in place of a "
                "Booster, or its --predictions. If it predicts a number, pass --task regression."
            )
        return ScikitModel(estimator, expected.classes)

    target = Target(
        name=name,
        fitted=fitted,
        recipe=None,
        expected=expected,
    )
    try:
        fresh = untrained(estimator)
        recipe = ScrubbingRecipe(fresh, steps) if steps else ScikitRecipe(fresh)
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

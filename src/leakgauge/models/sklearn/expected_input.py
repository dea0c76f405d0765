"""Working out, from a fitted estimator, the form in which it met each column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.multioutput import MultiOutputRegressor, RegressorChain
from sklearn.pipeline import Pipeline

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.models.sklearn.model import final_step, library_of, walk_estimators

Forms = dict[str, ColumnSpec]

_NUMBER = ColumnSpec(kind="number")
# These take a column in any form, so their presence says nothing about it.
_TAKE_ANYTHING = ("sklearn.dummy", "sklearn.feature_extraction", "sklearn.preprocessing._function")


def infer_expected_input(model: Any) -> InputSpec:
    expected = replace(_features_of(model), label_count=_label_count(model))
    if not hasattr(model, "classes_"):
        return replace(expected, task="regression")
    classes = np.asarray(model.classes_) if expected.label_count in (None, 1) else None
    return replace(expected, task="classification", classes=classes)


def _label_count(model: Any) -> int | None:
    """How many labels the model predicts at once, where it shows that there are several."""
    last, classes = final_step(model), getattr(model, "classes_", None)
    if classes is not None and len(classes) and np.ndim(classes[0]):
        return len(classes)
    if classes is not None:
        binariser = getattr(last, "label_binarizer_", getattr(last, "_label_binarizer", None))
        is_indicator = getattr(binariser, "y_type_", "") == "multilabel-indicator"
        return len(classes) if is_indicator else None
    if isinstance(last, MultiOutputRegressor | RegressorChain):
        return len(last.estimators_)
    count = getattr(last, "n_outputs_", 1)
    if type(last).__module__.startswith("sklearn.linear_model"):
        count = len(np.atleast_2d(getattr(last, "coef_", 0)))
    return int(count) if count > 1 else None


def _features_of(model: Any) -> InputSpec:
    entry = _entry(model)
    first = _steps(entry)[0]
    if isinstance(first, CountVectorizer | HashingVectorizer):
        return InputSpec(count=1, texts=True)
    names = _names(first) or _names(model)
    if not names:
        return InputSpec(count=getattr(first, "n_features_in_", None))

    forms = _forms(_steps(entry), names)
    # Where a column cannot be followed, a "?" is a category if any encoder knows it as one.
    anywhere = [
        v for p in walk_estimators(model) for c in getattr(p, "categories_", ()) for v in c.tolist()
    ]
    if texts := tuple({value for value in anywhere if isinstance(value, str)}):
        forms = dict.fromkeys(names, ColumnSpec(known=texts)) | forms
    ignored: set[str] = set()
    if isinstance(first, ColumnTransformer) and entry is getattr(model, "best_estimator_", model):
        used = [
            c for _, step, cs in first.transformers_ if step != "drop" for c in _pick(names, cs)
        ]
        ignored = set(names) - set(used)
    return InputSpec(
        names=tuple(names),
        ignored=frozenset(ignored),
        count=len(names),
        forms=forms,
    )


def _names(estimator: Any) -> list[str]:
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    # LightGBM makes these up for an array.
    return [] if names[:1] == ["Column_0"] and library_of(estimator) == "lightgbm" else names


def _entry(model: Any) -> Any:
    """The estimator that gets the columns first, inside any search, calibration or ensemble."""
    if hasattr(model, "best_estimator_"):
        return _entry(model.best_estimator_)
    if isinstance(model, Pipeline):
        return model
    inner = (
        part for part in walk_estimators(model) if part is not model and hasattr(part, "predict")
    )
    names = _names(model)
    return next((part for part in inner if names and _names(_steps(part)[0]) == names), model)


def _steps(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [estimator]
    real = (step for _, step in estimator.steps if step not in (None, "passthrough"))
    return [inner for step in real for inner in _steps(step)]


def _forms(steps: Sequence[Any], names: Sequence[str]) -> Forms:
    """The forms of `names`, which enter the first of `steps` in this order."""
    if not steps:
        return {}
    step, rest = steps[0], steps[1:]
    if isinstance(step, ColumnTransformer):
        return _through_columns(step, rest, names)
    if isinstance(step, SimpleImputer):
        return _through_imputer(step, rest, names)
    if hasattr(step, "categories_"):
        complete = isinstance(step.categories, str)
        return {
            name: ColumnSpec(kind="category", known=tuple(known.tolist()), complete=complete)
            for name, known in zip(names, step.categories_, strict=False)
        }
    if (native := _native_categories(step, len(names))) is not None:
        return {
            name: ColumnSpec(kind="category", known=native[i], pandas_category=True)
            if i in native
            else _NUMBER
            for i, name in enumerate(names)
        }
    if (entry := _entry(step)) is not step:
        return _forms(_steps(entry), names)
    computes = hasattr(step, "get_params") and all(
        library_of(part) == "sklearn"
        and not type(part).__module__.startswith(_TAKE_ANYTHING)
        and not hasattr(part, "categories_")
        for part in walk_estimators(step)
    )
    return dict.fromkeys(names, _NUMBER) if computes else {}


def _through_columns(step: Any, rest: Sequence[Any], names: Sequence[str]) -> Forms:
    forms: Forms = {}
    later = _forms(rest, _names(rest[0])) if rest else {}
    for title, inner, columns in step.transformers_:
        chosen = _pick(names, columns)
        if inner == "drop" or not chosen:
            continue
        if inner == "passthrough" or getattr(inner, "func", False) is None:
            renamed = ((name, later.get(name) or later.get(f"{title}__{name}")) for name in chosen)
            found = {name: form for name, form in renamed if form}
        else:
            found = _forms(_steps(inner), chosen)
        # A column that is both looked up and computed with must match the values looked up.
        forms |= {name: form for name, form in found.items() if forms.get(name) in (None, _NUMBER)}
    return forms


def _through_imputer(step: Any, rest: Sequence[Any], names: Sequence[str]) -> Forms:
    if step.statistics_.dtype.kind != "O":
        return dict.fromkeys(names, _NUMBER)
    empty = pd.isna(step.statistics_) & (not step.keep_empty_features)
    forms = _forms(rest, [name for name, gone in zip(names, empty, strict=False) if not gone])
    if not (step.missing_values is None or isinstance(step.missing_values, str)):
        return forms
    marker = (step.missing_values,)
    return dict.fromkeys(names, ColumnSpec(known=marker)) | {
        name: ColumnSpec(kind=form.kind, known=form.known + marker)
        for name, form in forms.items()
        if form.kind == "category"
    }


def _native_categories(step: Any, count: int) -> dict[int, tuple[object, ...]] | None:
    """The categories by position, for the boosting libraries that take pandas' category dtype."""
    if library_of(step) == "lightgbm":
        positions = step.booster_.params.get("categorical_column", [])
        levels = step.booster_.pandas_categorical or []
        if len(positions) != len(levels) and levels:
            return None
        return {i: tuple(known) for i, known in zip(positions, levels, strict=False)}
    if library_of(step) == "xgboost":
        booster = step.get_booster()
        positions = [i for i, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        stored: list[Any] = [None] * count
        if positions and hasattr(booster, "get_categories"):
            exported = booster.get_categories(export_to_arrow=True).to_arrow()
            stored = [known for _, known in exported] or stored
        return {i: tuple(stored[i].to_pylist()) if stored[i] else () for i in positions}
    if getattr(step, "is_categorical_", None) is not None:
        encoder = next(part for part in walk_estimators(step) if hasattr(part, "categories_"))
        positions = np.flatnonzero(step.is_categorical_).tolist()
        return {i: tuple(c.tolist()) for i, c in zip(positions, encoder.categories_, strict=True)}
    return None


def _pick(names: Sequence[str], columns: Any) -> list[str]:
    """The names that a ColumnTransformer's key (names, positions, mask or slice) selects."""
    series = pd.Series(list(names), index=list(names))
    if isinstance(columns, slice):
        by_name = isinstance(columns.start, str) or isinstance(columns.stop, str)
    else:
        columns = [columns] if np.isscalar(columns) else list(columns)
        by_name = any(isinstance(column, str) for column in columns)
    return list(series.loc[columns] if by_name else series.iloc[columns])

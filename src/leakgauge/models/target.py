"""The model under audit, whichever way the user named it."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sklearn.exceptions import InconsistentVersionWarning

from leakgauge.core.columns import Expected
from leakgauge.core.errors import InputError, first_line, quote, suggestion
from leakgauge.core.files import sha256_of
from leakgauge.core.findings import Caution
from leakgauge.core.records import Records
from leakgauge.models.base import Model, Recipe
from leakgauge.models.scikit import builtin, files
from leakgauge.models.scikit.adapter import ScikitModel, ScikitRecipe
from leakgauge.models.scikit.expectations import expected_by
from leakgauge.models.scikit.parts import final_step, row_stores
from leakgauge.models.scikit.untrained import untrained


@dataclass(frozen=True, kw_only=True)
class Target:
    """A model and the way to train more like it.

    Attributes:
        model: None for a built-in model, which the audit trains itself.
        recipe: Gives the recipe for data like these records.
        row_stores: The parts of the model that hold training rows.
        settings: The names of the settings that its last step has.
    """

    name: str
    model: Model | None
    recipe: Callable[[Records], Recipe]
    expected: Expected = field(default_factory=Expected)
    row_stores: Sequence[str] = ()
    settings: Sequence[str] = ()
    sha256: str | None = None
    cautions: Sequence[Caution] = ()


def resolve(
    model: Any, *, param: Mapping[str, object], trust_pickle: bool, trust_type: Sequence[str]
) -> Target:
    """A target from a built-in name, a file or a fitted estimator."""
    if isinstance(model, str) and model in builtin.NAMES:
        return Target(
            name=model,
            model=None,
            recipe=lambda records: ScikitRecipe(builtin.build(model, records.x, param)),
            settings=list(builtin.bare(model, param).get_params()),
        )
    if param:
        raise InputError("--param is for built-in models. A fitted model brings its own settings.")
    if not isinstance(model, str | os.PathLike):
        return _fitted(model, type(model).__name__)

    path = Path(model)
    if path.suffix.lower() not in (*files.SKOPS, *files.PICKLES):
        raise InputError(
            f"--model {quote(model)} is neither a built-in model nor a .skops, .joblib or .pkl "
            f"file. {suggestion(model, builtin.NAMES)}"
        )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator = files.load_estimator(path, trust_pickle=trust_pickle, trust_type=trust_type)
    versions = {
        f"{path.name} was saved with scikit-learn {w.message.original_sklearn_version} and is "
        f"audited with {w.message.current_sklearn_version}, where it may answer differently."
        for w in caught
        if isinstance(w.message, InconsistentVersionWarning)
    }
    cautions = [Caution(code="library_version", message=message) for message in sorted(versions)]
    return _fitted(estimator, path.name, sha256_of(path), cautions)


def _fitted(
    estimator: Any, name: str, sha256: str | None = None, cautions: Sequence[Caution] = ()
) -> Target:
    if isinstance(estimator, type) or not all(hasattr(estimator, a) for a in ("fit", "get_params")):
        raise InputError(
            f"{name} holds a {type(estimator).__name__}, not a scikit-learn classifier. Give a "
            "fitted estimator or Pipeline; for XGBoost and LightGBM, their scikit-learn classes."
        )
    classes = getattr(estimator, "classes_", None)
    if classes is None:
        raise InputError(
            f"{name} is not a fitted classifier. Fit it on the training set first, or name a "
            f"built-in model ({', '.join(builtin.NAMES)}) to have one fitted."
        )
    if any(hasattr(label, "shape") and label.shape for label in classes):
        raise InputError(f"{name} predicts several labels at once. Audit one model per label.")
    try:
        recipe = ScikitRecipe(untrained(estimator))
    except (TypeError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"{name} cannot be copied for retraining ({first_line(error)}). Each step must work "
            "with sklearn.base.clone."
        ) from error
    expected = expected_by(estimator)
    assert expected.classes is not None
    return Target(
        name=name,
        model=ScikitModel(estimator, expected.classes),
        recipe=lambda _: recipe,
        expected=expected,
        row_stores=row_stores(estimator),
        settings=list(final_step(estimator).get_params(deep=False)),
        sha256=sha256,
        cautions=cautions,
    )

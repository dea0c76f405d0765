"""Making a model answer for any value, whether or not its training set held it.

A model that fails on an unseen category is a membership oracle: the status of the response tells
that someone with this postcode or job title was in the training set, whatever the output filter.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgauge.errors import InputError
from leakgauge.models.sklearn.model import library_of, walk_estimators

_KNOWN_LIBRARIES = {"sklearn", "xgboost", "lightgbm", "imblearn", "leakgauge"}
_ENCODERS = {"OneHotEncoder", "OrdinalEncoder", "KBinsDiscretizer"}


def membership_oracle_error(cause: str, remedy: str) -> InputError:
    return InputError(
        f"{cause}, so its errors would tell callers which values were in its training set, "
        f"whatever the filter. {remedy}"
    )


def accept_unseen_values(estimator: Any) -> list[str]:
    """Change, in place, the parts that raise on an unseen value, and return their class names.

    An encoder that pools rare categories puts unseen ones in that pool too, or the two could be
    told apart. No other answer changes.

    Raises:
        InputError: A part fails outside its training data, and has no neutral answer to give.
    """
    kinds = [(part, _class_names(part)) for part in walk_estimators(estimator)]
    changed = set()
    for part, names in kinds:
        settings: dict[str, object] = {}
        strict = getattr(part, "handle_unknown", None) == "error"
        if "OneHotEncoder" in names and _pools_only_the_seen(part):
            settings = {"handle_unknown": "infrequent_if_exist"}
        elif strict and "OneHotEncoder" in names:
            settings = {"handle_unknown": "ignore"}
        elif strict and "OrdinalEncoder" in names and library_of(part) == "sklearn":
            settings = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
        elif "MissingIndicator" in names and part.error_on_new:
            settings = {"error_on_new": False}
        elif "SplineTransformer" in names and part.extrapolation == "error":
            raise _bounded(part, 'Train with extrapolation="constant".')
        elif "IsotonicRegression" in names and part.out_of_bounds != "clip":
            raise _bounded(part, 'Train with out_of_bounds="clip".')
        elif "RadiusNeighborsClassifier" in names and part.outlier_label is None:
            raise _bounded(part, 'Train with outlier_label="most_frequent".')
        elif "RadiusNeighborsRegressor" in names:
            raise _bounded(part, "Train a KNeighborsRegressor.")
        elif "CategoricalNB" in names and not _takes_every_code(part, estimator):
            raise _bounded(part, "Train with min_categories, the number of all possible codes.")
        if settings:
            vars(part).update(settings)
            changed.add(type(part).__name__)
    return sorted(changed)


def has_foreign_parts(estimator: Any) -> bool:
    """Whether some part is of a class whose learned values cannot be looked up here."""
    return any(library_of(part) not in _KNOWN_LIBRARIES for part in walk_estimators(estimator))


def has_encoder(estimator: Any) -> bool:
    return any(_class_names(part) & _ENCODERS for part in walk_estimators(estimator))


def _class_names(part: Any) -> set[str]:
    return {base.__name__ for base in type(part).__mro__}


def _takes_every_code(bayes: Any, root: Any) -> bool:
    """Whether a CategoricalNB's range of codes was declared, or covers all that can reach it."""
    learned = getattr(bayes, "n_categories_", None)
    if learned is None:
        # The unfitted template in a search or an ensemble.
        return True
    if bayes.min_categories is not None and np.all(learned <= bayes.min_categories):
        return True
    for part in walk_estimators(root):
        if "Pipeline" in _class_names(part) and part.steps[-1][1] is bayes:
            counts = _code_counts([step for _, step in part.steps[:-1]])
            return counts is not None and bool(np.all(learned >= counts))
    return False


def _code_counts(steps: Sequence[Any]) -> list[int] | None:
    """How many codes each output of these steps has. None unless all are one-hot or discretised."""
    if not steps:
        return None
    *before, last = steps
    names = _class_names(last)
    if "KBinsDiscretizer" in names and last.encode == "ordinal":
        return [int(count) for count in last.n_bins_]
    if names & {"OneHotEncoder", "KBinsDiscretizer", "Binarizer"}:
        return [2] * len(last.get_feature_names_out())
    if "Pipeline" in names:
        return _code_counts([*before, *(step for _, step in last.steps)])
    if "SelectorMixin" in names and (counts := _code_counts(before)):
        return [counts[at] for at in last.get_support(indices=True)]
    if "ColumnTransformer" in names and not last.transformer_weights:
        used = {name for name, span in last.output_indices_.items() if span.stop > span.start}
        blocks = [_code_counts([step]) for name, step, _ in last.transformers_ if name in used]
        if all(blocks):
            return [count for block in blocks for count in block or ()]
    return None


def _pools_only_the_seen(encoder: Any) -> bool:
    pools = getattr(encoder, "infrequent_categories_", ())
    return encoder.handle_unknown in ("error", "ignore") and any(p is not None for p in pools)


def _bounded(part: Any, remedy: str) -> InputError:
    return membership_oracle_error(
        f"The model's {type(part).__name__} fails outside its training data", remedy
    )

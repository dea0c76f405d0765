"""Removing what fitting left behind in an estimator, and prediction never reads."""

from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.isotonic import IsotonicRegression
from sklearn.pipeline import Pipeline

from leakgauge.models.scrubbing.inputs import is_sampler
from leakgauge.models.scrubbing.lightgbm_trees import is_seed
from leakgauge.models.scrubbing.rounding import round_to_step, rounding_step
from leakgauge.models.sklearn.model import library_of

_LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm")
_NEEDLESS = frozenset(
    {
        # Who was drawn, and with what weight
        *("_seeds", "_rng", "_random_seed", "_random_state", "_feature_subsample_rng"),
        *("_n_samples", "_n_samples_bootstrap", "_max_samples", "inlier_mask_"),
        # How well it did on them
        *("oob_score_", "oob_scores_", "oob_improvement_", "oob_prediction_"),
        *("oob_decision_function_", "evals_result_"),
        *("train_score_", "validation_score_", "validation_scores_", "best_validation_score_"),
        *("cv_results_", "best_score_", "best_index_", "refit_time_", "_checked_cv_orig"),
        *("loss_", "loss_curve_", "best_loss_"),
        # The state of training
        *("_optimizer", "_best_coefs", "_best_intercepts", "stop_words_"),
    }
)
# Where a wrapper keeps the estimators that it was given, and its own fitted copies of them.
_TEMPLATES = frozenset(
    {
        *("estimator", "estimators", "final_estimator", "regressor", "transformers"),
        *("param_grid", "param_distributions", "best_params_"),
    }
)
_COPIES = (
    *("estimator_", "estimators_", "regressor_", "transformers_"),
    *("best_estimator_", "calibrated_classifiers_"),
)
# Above any threshold that a user would set.
_IMPORTANT = 1e30
# The points and the levels that an isotonic calibration is left with, about.
_CALIBRATION_POINTS, _CALIBRATION_LEVELS = 50, 200


def remove_leftovers(part: Any) -> None:
    """Of this one estimator: its seeds, and its record of training."""
    if library_of(part) not in _LIBRARIES:
        return
    own = vars(part)
    for name in _NEEDLESS & own.keys():
        del own[name]
    # That this is there at all tells how a forest drew its rows.
    if "_sample_weight" in own:
        own["_sample_weight"] = None
    # A splitter is no estimator. The boosters keep settings that they do not know in a mapping.
    splitter = getattr(own.get("cv"), "__dict__", {})
    for settings in (own, splitter):
        if "random_state" in settings:
            settings["random_state"] = None
    for extra in filter(None, (own.get("kwargs"), own.get("_other_params"))):
        for name in [name for name in extra if is_seed(name)]:
            del extra[name]
            if name != "random_state":
                own.pop(name, None)
    if isinstance(part, Pipeline):
        part.memory = None
        part.steps = [(n, clone(step) if is_sampler(step) else step) for n, step in part.steps]
    if isinstance(part, IsotonicRegression) and "X_thresholds_" in own:
        _resample(part)
    if isinstance(part, SelectFromModel) and "estimator_" in own and not part.prefit:
        _keep_only_the_choice(part)


def forget_templates(wrapper: Any, used: Collection[int]) -> None:
    """Unfit the estimators that a wrapper was given, if it predicts with copies of its own.

    A user may have fitted them beforehand. `used` has the ids of the parts that do predict.
    """

    def unfitted(item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(unfitted, item))
        if type(item) is dict:
            return {key: unfitted(value) for key, value in item.items()}
        is_estimator = hasattr(item, "get_params") and not isinstance(item, type)
        return clone(item) if is_estimator and id(item) not in used else item

    own = vars(wrapper)
    if own.keys().isdisjoint(_COPIES) or own.get("prefit") or library_of(wrapper) != "sklearn":
        return
    for name in _TEMPLATES & own.keys():
        own[name] = unfitted(own[name])


def _keep_only_the_choice(selector: Any) -> None:
    """Put a list of the chosen columns in place of the model that chose them, if that works."""
    chosen, model = selector.get_support(), selector.estimator_
    if selector.importance_getter != "auto":
        return
    selector.estimator_ = DummyRegressor()
    selector.estimator_.n_features_in_ = len(chosen)
    selector.estimator_.feature_importances_ = chosen * _IMPORTANT
    if not np.array_equal(selector.get_support(), chosen):
        selector.estimator_ = model


def _resample(curve: Any) -> None:
    """An isotonic curve bends at the scores of single records, and its levels are their counts."""
    low, high = float(curve.X_min_), float(curve.X_max_)
    step = rounding_step(high - low, 1 / _CALIBRATION_POINTS) or 1.0
    # Scores crowd near zero where a class is rare, so the points there are closer.
    small = step / 2.0 ** np.arange(1, 6)
    even = np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step
    x = np.union1d(even, small[(small > even[0]) & (small < even[-1])])
    y = np.interp(x, curve.X_thresholds_, curve.y_thresholds_)
    y = round_to_step(y, rounding_step(float(np.abs(y).max()), 1 / _CALIBRATION_LEVELS))
    kind = curve.X_thresholds_.dtype
    x, y = x.astype(kind), y.clip(max=1 if curve.y_thresholds_.max() <= 1 else np.inf).astype(kind)
    curve.X_thresholds_, curve.y_thresholds_, curve.X_min_, curve.X_max_ = x, y, x[0], x[-1]
    curve._build_f(x, y)

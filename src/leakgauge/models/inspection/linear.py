"""Reading a linear model: at its weights, the training loss has no gradient."""

from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import linear_model as lm
from sklearn.svm import LinearSVC
from sklearn.utils import check_array, compute_class_weight
from sklearn.utils.extmath import row_norms

from leakgauge.data.records import Features, is_sparse
from leakgauge.models.candidates import Candidates
from leakgauge.stats.arrays import Floats

_RIDGE = (lm.Ridge, lm.RidgeCV, lm.RidgeClassifier, lm.RidgeClassifierCV)
_ELASTIC = (lm.ElasticNet, lm.ElasticNetCV, lm.LassoCV)
_GLM = (lm.PoissonRegressor, lm.GammaRegressor, lm.TweedieRegressor)
_SGD = (lm.SGDClassifier, lm.SGDRegressor)
_WIDEST_SCALES = 1000
_BALANCES_WEIGHTS = "sample_weight" in signature(compute_class_weight).parameters
KINDS = (lm.LogisticRegression, lm.LinearRegression, LinearSVC, *_RIDGE, *_ELASTIC, *_GLM, *_SGD)


@dataclass(frozen=True, kw_only=True)
class Stationarity:
    """That over the training rows, the sum of x[j] × slope[k] is total[j, k].

    Attributes:
        slope: The derivative of each candidate's loss by each of the model's outputs.
        total: Minus the penalty's gradient. NaN where an L1 penalty holds a weight at zero.
        error: The standard deviation that the optimiser's tolerance leaves in a total.
        exact: Whether the optimiser converged.
    """

    x: Features
    slope: Floats
    total: Floats
    error: float
    exact: bool


def read_linear(model: Any, candidates: Candidates) -> Stationarity | None:
    """None for a loss that has no derivative at the rows that matter, such as the hinge."""
    x = check_array(candidates.x, accept_sparse="csr", dtype=np.float64)
    coef = np.atleast_2d(model.coef_.toarray() if is_sparse(model.coef_) else model.coef_).T
    intercept = np.broadcast_to(model.intercept_, coef.shape[1:])
    slope = _slope(model, x @ coef + intercept, candidates)
    if slope is None:
        return None
    weights = candidates.sample_weights
    # All but stochastic gradient descent divide the loss by the sum of the weights.
    size = candidates.training_total(np.ones(len(weights)) if isinstance(model, _SGD) else weights)
    if hasattr(model, "class_weight"):
        weighted = _BALANCES_WEIGHTS and isinstance(model, lm.LogisticRegression | LinearSVC)
        by_class = candidates.class_weights(model.class_weight, model.classes_, weighted=weighted)
        weights = weights * by_class
    l1, l2 = _penalties(model, size)
    total = -l2 * coef - l1 * np.sign(coef)
    if l1:
        total[coef == 0] = np.nan
    liblinear = isinstance(model, LinearSVC) or getattr(model, "solver", "") == "liblinear"
    # liblinear penalises the intercept like any weight, so it is left out there.
    if model.fit_intercept and not liblinear:
        ones = np.ones((len(weights), 1))
        x = sparse.hstack([x, sparse.csr_array(ones)]).tocsr() if is_sparse(x) else np.c_[x, ones]
        total = np.vstack([total, np.zeros(coef.shape[1])])
    direct = isinstance(model, (lm.LinearRegression, *_RIDGE)) and not is_sparse(x)
    direct &= getattr(model, "solver_", "svd") in ("svd", "cholesky")
    direct &= not getattr(model, "positive", False)
    converged = (
        isinstance(model, (lm.LogisticRegression, *_GLM, *_ELASTIC))
        and getattr(model, "solver", "lbfgs") in ("lbfgs", "newton-cg", "newton-cholesky")
        and getattr(model, "refit", True)
        and model.tol <= 1e-4
        and np.max(model.n_iter_) < model.max_iter
    )
    # An exported model counts no iterations, and its weights need no longer be an optimum.
    if np.array_equal(getattr(model, "n_iter_", 1), 0):
        direct = converged = False
    # These solvers give up without a word where some columns are far larger than the rest.
    if not isinstance(model, _RIDGE) and not getattr(model, "solver", "").startswith("newton"):
        sizes = np.sqrt(row_norms(x.T, squared=True) / x.shape[0])
        if sizes.max() > _WIDEST_SCALES * min(np.median(sizes[sizes > 0]), 1):
            direct = converged = False
    return Stationarity(
        x=x,
        slope=slope * weights[:, None],
        total=total,
        # They stop once no part of the mean gradient is above `tol`.
        error=model.tol * size / 5 if converged else 0.0,
        exact=bool(direct or converged),
    )


def _slope(model: Any, raw: Floats, candidates: Candidates) -> Floats | None:
    y, loss = candidates.y[:, None], getattr(model, "loss", "squared_error")
    if isinstance(model, _GLM):
        return np.asarray(model._base_loss.gradient(y[:, 0].astype(float), raw[:, 0].copy()))[
            :, None
        ]
    if not hasattr(model, "classes_"):
        return np.asarray(raw - y) if loss == "squared_error" else None
    positive = y == (np.arange(raw.shape[1]) if raw.shape[1] > 1 else 1)
    if isinstance(model, lm.LogisticRegression) or loss == "log_loss":
        together = raw.shape[1] > 1 and getattr(model, "solver", "liblinear") != "liblinear"
        return np.asarray((softmax(raw, axis=1) if together else expit(raw)) - positive)
    sign = np.where(positive, 1.0, -1.0)
    if loss == "squared_hinge":
        return np.asarray(-2 * sign * np.maximum(1 - sign * raw, 0))
    return raw - sign if loss == "squared_error" else None


def _penalties(model: Any, size: float) -> tuple[float, float]:
    """The L1 and L2 penalties, on the scale of the loss's sum over `size` rows."""

    def setting(name: str, default: float) -> float:
        """What a search inside the model chose, or else what it was given."""
        value = getattr(model, f"{name}_", getattr(model, name, None))
        first = None if value is None else np.ravel(value)[0]
        return default if first is None or isinstance(first, str) else float(first)

    if isinstance(model, (lm.LinearRegression, *_RIDGE)):
        return 0.0, setting("alpha", 0.0)
    penalty = getattr(model, "penalty", "")
    if penalty is None:
        return 0.0, 0.0
    by_c = isinstance(model, lm.LogisticRegression | LinearSVC)
    strength = 1 / setting("C", 1.0) if by_c else size * setting("alpha", 0.0)
    share = {"l1": 1.0, "l2": 0.0}.get(penalty, setting("l1_ratio", 0.0))
    return strength * share, strength * (1 - share)

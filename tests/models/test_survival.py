"""Survival models are refused, and what the refusal advises ends in a verdict."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from samples import audit, membership
from sklearn.pipeline import make_pipeline
from statsmodels.duration.hazard_regression import PHReg

from leakgauge import InputError


def patients(n, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n, 3)), columns=["age", "dose", "size"])
    event, censoring = rng.exponential(np.exp(-x.age)), rng.exponential(size=n)
    return x.assign(time=np.minimum(event, censoring)), (event < censoring).astype(int)


X, Y = patients(100)
FEATURES, SIGNED = X.drop(columns="time"), np.where(Y, X.time, -X.time)


def cox_booster():
    return xgboost.XGBRegressor(objective="survival:cox", n_estimators=2, n_jobs=1)


def catboost_cox():
    import catboost

    settings = {"loss_function": "Cox", "allow_writing_files": False, "verbose": False}
    return catboost.CatBoostRegressor(2, thread_count=1, **settings).fit(FEATURES, SIGNED)


@pytest.mark.parametrize(
    "make",
    [
        cox_booster,
        lambda: make_pipeline(cox_booster()).fit(FEATURES, SIGNED),
        lambda: cox_booster().fit(FEATURES, SIGNED).get_booster(),
        catboost_cox,
        lambda: PHReg(X.time, FEATURES, status=Y).fit(),
        lambda: pytest.importorskip("lifelines").CoxPHFitter().fit(X.assign(y=Y), "time", "y"),
        lambda: pytest.importorskip("sksurv.ensemble").RandomSurvivalForest(),
    ],
)
def test_a_survival_model_is_told_what_to_do(make):
    with pytest.raises(InputError, match=r"is a survival model.* make the event the label"):
        audit(make(), (FEATURES, SIGNED), (FEATURES, SIGNED))


def test_structured_labels_are_too():
    y = np.rec.fromarrays([Y == 1, X.time], names="event,time")
    with pytest.raises(InputError, match=r"labels are survival times.* make the event the label"):
        audit("forest", (FEATURES, y))


def fit_cox(x, event):
    features = x.columns.drop("time")
    model = PHReg(x.time, x[features], status=event).fit()
    baseline = model.baseline_cumulative_hazard_function[0](1.0)
    return lambda x: 1 - np.exp(-baseline * np.exp(x[features] @ model.params))


def fit_deep_trees(x, event):
    model = cox_booster().set_params(n_estimators=30, max_depth=12, min_child_weight=0)
    model.fit(x.drop(columns="time"), np.where(event, x.time, -x.time))
    return lambda x: 1 - np.exp(-model.predict(x.drop(columns="time")).astype(float))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fit", "size", "status"), [(fit_cox, 2500, "pass"), (fit_deep_trees, 1000, "fail")]
)
def test_the_advice_ends_in_a_verdict(fit, size, status):
    train = patients(size)
    report = audit(fit(*train), train, patients(size, 1), fit=fit, release="predictions")
    assert membership(report)["status"] == status

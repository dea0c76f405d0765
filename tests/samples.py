"""Small made-up data sets, and shortcuts for reading reports."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leakgauge

TPR = "tpr_at_fpr_0.01"


def people(n, seed=0):
    """A table with text, missing values and a noisy label `y`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, n),
            "dose": rng.normal(size=n).round(4),
            "weight": np.where(rng.random(n) < 0.05, np.nan, rng.normal(70, 9, n).round(1)),
            "ward": rng.choice(["east", "west", "?", "None"], n),
        }
    )
    risk = 1.5 * frame.dose + (frame.age - 54) / 25 + (frame.ward == "?") + rng.logistic(size=n)
    return frame.assign(y=np.where(risk > 0.5, "ill", "well"))


def xy(frame):
    return frame.drop(columns="y"), frame.y


def blobs(n, seed=0, classes=2):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 5))
    return x, (x[:, :classes] + rng.normal(size=(n, classes))).argmax(axis=1)


def forest(**settings):
    return RandomForestClassifier(20, random_state=0, **settings)


def pipeline(model, **encoder):
    columns = make_column_transformer(
        (OneHotEncoder(**encoder), make_column_selector(dtype_exclude="number")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    return make_pipeline(columns, model)


def audit(model, train, holdout=None, **options):
    """A quick audit, in this process."""
    options = {"references": 4, "jobs": 1, "quiet": True} | options
    return leakgauge.audit(model, train, holdout, **options)


def fit_and_audit(model, train, holdout, **options):
    return audit(model.fit(*train), train, holdout, **options)


def membership(report):
    return report.to_dict()["findings"]["membership"]


def metric(report, name=TPR):
    return membership(report)["metrics"][name]


def codes(report):
    return {warning["code"] for warning in report.to_dict()["warnings"]}


def rare_illness(n, seed=0):
    """Eight numbers, of which two raise the risk of a class that about one in ten is in."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 8))
    return x, (x[:, 0] + 0.5 * x[:, 1] + rng.logistic(size=n) > 2.7).astype(int)

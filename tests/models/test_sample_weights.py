"""Sample weights: from each form of data, through each kind of recipe."""

import numpy as np
import pandas as pd
import pytest
from samples import audit, blobs, codes, metric, people, xy
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from leakgauge import InputError
from leakgauge.data.features import ColumnRoles
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.records import Records
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions

pytestmark = pytest.mark.usefixtures("against_holdout")

X, Y = blobs(400)
W = np.where(Y == 1, 8.0, 1.0)
RECORDS = Records(x=X, y=Y, classes=np.array([0, 1]), weight=W)


def scaled(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def asking(model, name=True):
    return model.set_fit_request(sample_weight=name)


def retrained(model, records=RECORDS, **options):
    return load_model(model, LoadOptions(**options)).recipe(records).fit(records, 0)


@pytest.mark.parametrize(
    ("make", "keyword", "routing"),
    [
        (LogisticRegression, "sample_weight", False),
        (lambda: scaled(LogisticRegression()), "model__sample_weight", False),
        (lambda: scaled(scaled(LogisticRegression())), "model__model__sample_weight", False),
        (lambda: GridSearchCV(LogisticRegression(), {"C": [1]}), "sample_weight", False),
        (
            lambda: GridSearchCV(scaled(LogisticRegression()), {"model__C": [1]}),
            "model__sample_weight",
            False,
        ),
        (
            lambda: VotingClassifier([("a", LogisticRegression())], voting="soft"),
            "sample_weight",
            False,
        ),
        (lambda: asking(LogisticRegression(), "w"), "sample_weight", True),
        (lambda: OneVsRestClassifier(asking(LogisticRegression())), "sample_weight", True),
        (
            lambda: make_pipeline(asking(StandardScaler()), asking(LogisticRegression(C=0.01))),
            "sample_weight",
            True,
        ),
        (
            lambda: make_pipeline(
                asking(StandardScaler(), False), asking(LogisticRegression(), "w")
            ),
            "w",
            True,
        ),
    ],
)
@pytest.mark.parametrize("routing_in_audit", [False, True])
def test_a_copy_trained_on_the_same_rows_is_the_model(make, keyword, routing, routing_in_audit):
    with config_context(enable_metadata_routing=routing):
        model = make().fit(X, Y, **{keyword: W})
    with config_context(enable_metadata_routing=routing_in_audit):
        copy = retrained(model)
    assert np.exp(copy.outputs(RECORDS)) == pytest.approx(model.predict_proba(X))


def test_a_regression_with_a_transformed_target():
    model = TransformedTargetRegressor(scaled(Ridge()), transformer=StandardScaler())
    model.fit(X, X[:, 0] ** 2, model__sample_weight=W)
    records = Records(x=X, y=X[:, 0] ** 2, classes=None, weight=W)
    assert retrained(model, records).outputs(records)[:, 0] == pytest.approx(model.predict(X))


@pytest.mark.parametrize(
    ("name", "param"),
    [
        ("logistic", {}),
        ("forest", {"n_estimators": 10, "max_depth": 1}),
        ("boosting", {"max_iter": 5}),
        ("mlp", {"width": 8, "epochs": 40, "learning_rate": 0.03}),
    ],
)
def test_built_in_models_learn_the_weighted_base_rate(name, param):
    noise = Records(x=X[:, 4:].round(), y=Y, classes=np.array([0, 1]), weight=W)
    chance = np.exp(retrained(name, noise, param=param).outputs(noise)[:, 1]).mean()
    assert chance == pytest.approx(np.average(Y, weights=W), abs=0.04)


@pytest.mark.slow
def test_a_training_function_gets_each_rows_own_weight():
    import torch

    def fit(x, y, sample_weight):
        assert np.array_equal(sample_weight, np.abs(x[:, 0]))
        return LogisticRegression().fit(x, y, sample_weight)

    def fit_network(network, x, y, sample_weight):
        assert torch.equal(sample_weight, x[:, 0].abs())
        network.weight.data += 1

    holdout = blobs(400, 1)
    weights = np.abs(X[:, 0]), np.abs(holdout[0][:, 0])
    for model, function in ((fit(X, Y, weights[0]), fit), (torch.nn.Linear(5, 2), fit_network)):
        report = audit(model, (X, Y), holdout, fit=function, sample_weight=weights)
        assert report.to_dict()["provenance"]["references"]["trained"] >= 4


@pytest.mark.slow
def test_the_references_match_a_weighted_model_only_with_its_weights():
    model = scaled(LogisticRegression()).fit(X, Y, model__sample_weight=W)
    sets = (X, Y), blobs(400, 1)
    options = {"release": "predictions"}
    assert "reference_mismatch" in codes(audit(model, *sets, **options))
    assert "reference_mismatch" not in codes(audit(model, *sets, sample_weight=W, **options))


@pytest.mark.slow
def test_other_weights_find_nothing_in_the_cache(tmp_path):
    def trained(weights):
        report = audit("logistic", (X, Y), sample_weight=weights, cache=tmp_path)
        return report.to_dict()["provenance"]["references"]["trained"]

    first = trained(W)
    assert first > 0
    assert [trained(W), trained(W + 1), trained(None)] == [0, first, first]


@pytest.mark.slow
def test_worker_processes_give_the_same_figures():
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(asking(StandardScaler()), asking(LogisticRegression()))
        model.fit(X, Y, sample_weight=W)
    one, two = (audit(model, (X, Y), blobs(400, 1), sample_weight=W, jobs=n) for n in (1, 2))
    assert metric(one, "auc") == metric(two, "auc")


def read(train, holdout, **roles):
    return load_dataset(
        {"train": train, "holdout": holdout},
        roles=ColumnRoles(weight="w", **roles),
        expected=InputSpec(),
        options=ReadOptions(),
    ).records


@pytest.mark.parametrize("form", ["frame", "pair", "csv", "npz"])
@pytest.mark.parametrize("holdout_has_it", [False, True])
def test_the_column_is_no_feature_and_a_holdout_may_lack_it(tmp_path, form, holdout_has_it):
    train, holdout = (people(60, seed)[["age", "dose", "y"]] for seed in (0, 1))
    by_class = {"ill": 8.0, "well": 1.0}
    train["w"] = train.y.map(by_class)
    frames = [train, holdout.assign(w=3.0) if holdout_has_it else holdout]
    if form == "csv":
        for at, frame in enumerate(frames):
            frame.to_csv(tmp_path / f"{at}.csv", index=False)
        records = read(tmp_path / "0.csv", tmp_path / "1.csv", label="y")
    elif form == "npz":
        for at, frame in enumerate(frames):
            extra = {"w": frame.w} if "w" in frame else {}
            np.savez(tmp_path / f"{at}.npz", x=frame[["age", "dose"]], y=list(frame.y), **extra)
        records = read(tmp_path / "0.npz", tmp_path / "1.npz")
    else:
        records = read(*frames, label="y") if form == "frame" else read(*map(xy, frames))
    assert records.x.shape == (120, 2)
    expected = np.full(60, 3.0) if holdout_has_it else holdout.y.map(by_class)
    assert records.weight.tolist() == [*train.w, *expected]


def test_weights_that_do_not_follow_the_class_are_not_guessed():
    frame = pd.DataFrame({"a": range(200), "y": np.arange(200) / 3})
    assert np.isnan(read(frame.assign(w=frame.a + 1), frame, label="y").weight[200:]).all()
    assert (read(frame.assign(w=2), frame.assign(y=frame.y + 0.1), label="y").weight == 2).all()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (W[:9], r"400 records, and sample_weight= has shape \(9,\)"),
        (-W, "400 weights are missing, negative or infinite"),
        (np.where(np.arange(400) == 7, np.nan, W), "the first at position 7"),
        (0 * W, "every weight is 0"),
        (["heavy"] * 400, "must be numbers"),
        ((W, W), "one for each of the sets"),
        (2.0, r"shape \(\)"),
        ("w", "no named columns"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(InputError, match=message):
        audit("logistic", (X, Y), sample_weight=weights)


def test_a_column_that_cannot_hold_the_weights():
    for column, message in (("y", "names the label"), ("wait", "Did you mean 'weight'")):
        with pytest.raises(InputError, match=message):
            audit("logistic", people(80), label="y", sample_weight=column)


def test_a_model_that_takes_no_weights():
    with pytest.raises(InputError, match="KNeighborsClassifier takes no sample weights"):
        audit(scaled(KNeighborsClassifier()), (X, Y), sample_weight=W)

"""`fit=`: any model gets its references from the user's function."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from samples import audit, blobs, codes, forest, membership, metric, people, xy
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge

from leakgauge import InputError
from leakgauge.data.records import Records
from leakgauge.models.function import FunctionModel
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]

TRAIN, HOLDOUT = blobs(400), blobs(400, 1)


def provenance(report):
    return report.to_dict()["provenance"]


@pytest.mark.parametrize(
    ("make", "size", "status"), [(forest, 400, "fail"), (LogisticRegression, 3000, "pass")]
)
def test_a_plain_function_ends_in_a_verdict(make, size, status):
    def train_again(x, y):
        model = make().fit(x, y)
        return lambda x: model.predict_proba(x)[:, 1]

    train, holdout = blobs(size), blobs(size, 1)
    report = audit(train_again(*train), train, holdout, fit=train_again, release="predictions")
    assert membership(report)["status"] == status
    assert provenance(report)["model"]["recipe"] == "train_again(x, y)"


def test_a_function_gives_the_figures_of_the_estimator_inside_it():
    def fit(x, y):
        return LogisticRegression().fit(x, y).predict_proba

    options = {"release": "predictions"}
    wrapped = audit(fit(*TRAIN), TRAIN, HOLDOUT, fit=fit, **options)
    plain = audit(LogisticRegression().fit(*TRAIN), TRAIN, HOLDOUT, **options)
    assert metric(wrapped, "auc") == metric(plain, "auc")


def test_a_function_whose_file_is_released_cannot_pass():
    def fit(x, y):
        return LogisticRegression().fit(x, y).predict_proba

    train = blobs(3000)
    report = audit(fit(*train), train, blobs(3000, 1), fit=fit)
    assert membership(report)["status"] == "inconclusive"
    assert "file_not_read" in codes(report)


def test_the_file_of_what_it_returns_is_attacked_like_a_clones():
    model = forest().fit(*TRAIN)
    own = audit(model, TRAIN, HOLDOUT, fit=lambda x, y: forest().fit(x, y))
    cloned = audit(model, TRAIN, HOLDOUT)
    assert metric(own)["value"] == pytest.approx(metric(cloned)["value"], abs=0.05)
    assert [row["name"] for row in membership(own)["rows"]] == [
        row["name"] for row in membership(cloned)["rows"]
    ]
    assert codes(own) == codes(cloned)


CODE = """
from sklearn.tree import DecisionTreeClassifier
import skops.io, pathlib

def fit(x, y):
    return DecisionTreeClassifier(random_state=0).fit(x, y)

def predict(x):
    return skops.io.load(pathlib.Path(__file__).with_name("m.skops"),
                         trusted=["sklearn.tree._tree.Tree"]).predict_proba(x)
"""


@pytest.mark.parametrize(("model", "fit"), [("m.skops", "code.py:fit"), ("code.py:predict", None)])
def test_from_files(tmp_path, monkeypatch, model, fit):
    from sklearn.tree import DecisionTreeClassifier

    monkeypatch.chdir(tmp_path)
    (tmp_path / "code.py").write_text(CODE)
    skops.io.dump(DecisionTreeClassifier(random_state=0).fit(*TRAIN), "m.skops")
    report = audit(model, TRAIN, HOLDOUT, fit=fit, release="predictions")
    assert provenance(report)["model"]["recipe"] == "fit(x, y)"
    assert "reference_mismatch" not in codes(report)
    assert load_model(model, LoadOptions(fit=fit)).recipe_source.key == "models.recipe_source.fit"


def test_it_gets_the_rows_in_the_users_own_form():
    train, holdout = (xy(people(200, seed)) for seed in (0, 1))
    seen = []

    def fit(x, y):
        seen.append(x.assign(y=y))
        return lambda x: np.where(x.dose > 0, "ill", "well")

    audit(fit(*train), train, holdout, fit=fit, release="predictions")
    everyone = pd.concat([people(200), people(200, 1)])
    assert len(seen) > 4
    assert all(len(rows.merge(everyone)) == len(rows) for rows in seen)


def test_a_function_that_refits_the_users_estimator_changes_neither_it_nor_the_result():
    model = LogisticRegression().fit(*TRAIN)
    before = model.coef_.copy()
    report = audit(model, TRAIN, HOLDOUT, fit=model.fit)
    assert (model.coef_ == before).all()
    plain = audit(model, TRAIN, HOLDOUT)
    assert metric(report, "auc") == metric(plain, "auc")


def test_a_function_that_refits_what_the_target_calls_is_refused():
    model = LogisticRegression().fit(*TRAIN)
    with pytest.raises(InputError, match="changed the model under audit"):
        audit(model.predict_proba, TRAIN, HOLDOUT, fit=model.fit, release="predictions")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fit": lambda x, y: None}, "returned nothing"),
        ({"fit": lambda x, y: forest()}, "untrained RandomForestClassifier"),
        ({"fit": lambda x, y: {}}, "holds a dict"),
        ({"fit": lambda network, x, y: None}, r"called as <lambda>\(x, y\)"),
        ({"fit": lambda x, y: None, "sample_weight": np.ones(400)}, r"x, y, sample_weight="),
        ({"fit": lambda x, y, sample_weight: None}, "give the weights with"),
        ({"fit": 3}, "must be a function"),
        ({"fit": "train"}, "must read file.py:name"),
    ],
)
def test_a_wrong_function(options, message):
    with pytest.raises(InputError, match=message):
        audit(LogisticRegression().fit(*TRAIN), TRAIN, HOLDOUT, **options)


def test_predictions_get_their_references_from_it():
    model = forest().fit(*TRAIN)
    train, holdout = (model.predict_proba(x) for x, _ in (TRAIN, HOLDOUT))
    report = audit(
        None,
        TRAIN,
        HOLDOUT,
        predictions=train,
        holdout_predictions=holdout,
        fit=lambda x, y: forest().fit(x, y),
    )
    assert provenance(report)["references"]["source"] == "retrained"
    assert membership(report)["status"] == "fail"


def test_a_built_in_model_takes_none():
    with pytest.raises(InputError, match="forest is built in"):
        audit("forest", TRAIN, fit=lambda x, y: None)


P = np.array([[0.2, 0.8], [0.6, 0.4]])


@pytest.mark.parametrize(
    ("classes", "answer", "expected"),
    [
        (["a", "b"], P, P),
        (["a", "b"], P[:, 1], P),
        (["a", "b"], P[:, 1:].tolist(), P),
        (["b", "a"], P, P[:, ::-1]),
        (["a", "b"], pd.DataFrame(P, columns=["b", "a"]), P[:, ::-1]),
        ([1, 2], pd.DataFrame(P), P),
        (["a", "b"], ["b", "a"], [[0, 1], [1, 0]]),
        ([1, 2], np.array([1, 1]), [[1, 0], [1, 0]]),
        ([1, 2], np.array([1.0, 1.0]), [[0, 1], [0, 1]]),
        ([1.0, 2.0], np.array([1.0, 1.0]), [[1, 0], [1, 0]]),
        ([0, 1], np.array([True, False]), [[0, 1], [1, 0]]),
    ],
)
def test_what_a_function_may_return(classes, answer, expected):
    records = Records(x=np.zeros((2, 1)), y=np.array([0, 1]), classes=np.array(classes))
    outputs = FunctionModel.of(lambda _: answer, records).outputs(records)
    assert np.exp(outputs) == pytest.approx(np.array(expected))


def test_a_reference_that_never_met_a_class_gives_it_no_probability():
    records = Records(x=np.zeros((2, 1)), y=np.array([0, 2]), classes=np.array([4, 5, 6]))
    outputs = FunctionModel.of(lambda _: P, records).outputs(records)
    assert np.exp(outputs) == pytest.approx(np.insert(P, 1, 0, axis=1))


@pytest.mark.parametrize(
    "answer", [np.full(3, 0.5), np.full((3, 3), 2.0), np.full((3, 3), np.nan), np.ones(2), [7] * 3]
)
def test_what_it_may_not(answer):
    records = Records(x=np.zeros((3, 1)), y=np.arange(3), classes=np.arange(3))
    with pytest.raises(ValueError, match=r"^it "):
        FunctionModel.of(lambda _: answer, records).outputs(records)


@pytest.mark.parametrize("returns_function", [False, True])
def test_a_network_may_be_built_by_the_function(returns_function):
    import torch

    def fit(x, y):
        network = torch.nn.Linear(5, 2)
        optimiser = torch.optim.SGD(network.parameters(), 1.0)
        for _ in range(40):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(x), y).backward()
            optimiser.step()
        return network

    def as_function(x, y):
        network = fit(x, y)
        return lambda x: network(x).softmax(1)

    trained = fit(torch.tensor(TRAIN[0]).float(), torch.tensor(TRAIN[1]))
    report = audit(
        trained, TRAIN, HOLDOUT, fit=as_function if returns_function else fit, release="predictions"
    )
    assert provenance(report)["references"]["trained"] >= 4
    assert "reference_mismatch" not in codes(report)


def test_an_unfitted_estimator_is_fitted_like_a_built_in_model():
    model = forest()
    report = audit(model, TRAIN, HOLDOUT)
    assert provenance(report)["model"]["fitted_for_this_audit"]
    assert membership(report)["status"] == "fail"
    assert not hasattr(model, "estimators_")
    assert provenance(audit(Ridge(), TRAIN))["settings"]["task"] == "regression"


class Unconventional(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.inner = Ridge().fit(x, y)
        return self

    def predict(self, x):
        return self.inner.predict(x)


def test_a_fitted_estimator_is_never_taken_for_a_recipe():
    assert load_model(Unconventional(), LoadOptions()).fitted is None
    assert load_model(Unconventional().fit(*TRAIN), LoadOptions()).fitted is not None

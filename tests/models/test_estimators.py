"""Models as users build them, in memory and through a file."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier, early_stopping
from samples import audit, blobs, codes, fit_and_audit, forest, metric, people, pipeline, xy
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import CategoricalNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from leakgauge import InputError
from leakgauge.data.records import Records
from leakgauge.models.sklearn.model import SklearnRecipe, clone_for_retraining, walk_estimators

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.usefixtures("against_holdout"),
]


def as_text(frame):
    return frame


def as_category(frame):
    return frame.astype({"ward": "category"})


def as_missing(frame):
    return frame.replace({"ward": {"?": np.nan, "None": np.nan}})


def as_coded(frame):
    return frame.assign(age=(frame.age // 10).map("{:02}".format))


def imputed(model):
    text = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    return make_pipeline(
        make_column_transformer((text, ["ward"]), ("passthrough", ["dose"])), model
    )


def lightgbm(**settings):
    return LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1, **settings)


def xgboost(**settings):
    return XGBClassifier(n_estimators=20, n_jobs=1, **settings)


MODELS = {
    "forest": (lambda: pipeline(forest()), as_text),
    "forest, missing categories": (lambda: pipeline(forest()), as_missing),
    "forest, digits as text": (lambda: pipeline(forest()), as_coded),
    "imputer": (lambda: imputed(forest()), as_text),
    "imputer, missing categories": (lambda: imputed(forest()), as_missing),
    "no probabilities": (lambda: pipeline(RidgeClassifier()), as_text),
    "labels only": (lambda: pipeline(OutputCodeClassifier(forest(), random_state=0)), as_text),
    "mlp": (lambda: pipeline(MLPClassifier(8, max_iter=30)), as_text),
    "search": (
        lambda: GridSearchCV(imputed(LogisticRegression()), {"logisticregression__C": [1]}, cv=2),
        as_text,
    ),
    "calibrated": (lambda: CalibratedClassifierCV(pipeline(RidgeClassifier()), cv=2), as_text),
    "voting": (lambda: VotingClassifier([("a", pipeline(forest()))], voting="soft"), as_text),
    "boosting": (lambda: HistGradientBoostingClassifier(max_iter=10), as_category),
    "lightgbm": (lightgbm, as_category),
    "xgboost": (lambda: xgboost(enable_categorical=True), as_category),
    "xgboost in a pipeline": (lambda: pipeline(xgboost()), as_text),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_on_files_gives_the_result_that_it_gives_in_memory(name, tmp_path):
    make, prepare = MODELS[name]
    raw = [people(500, seed).assign(y=lambda f: (f.y == "ill").astype(int)) for seed in (0, 1)]
    raw = [frame.rename(columns={"weight": "body weight"}) for frame in raw]
    train, holdout = (xy(prepare(frame)) for frame in raw)
    model = make().fit(*train)
    skops.io.dump(model, tmp_path / "model.skops")
    saved = [as_coded(frame) if prepare is as_coded else frame for frame in raw]
    saved[0].iloc[:, ::-1].to_csv(
        tmp_path / "a.csv", index=False, sep=";", decimal=",", na_rep="NA"
    )
    saved[1].assign(note="unused").to_csv(tmp_path / "b.csv", index=False)

    direct = audit(model, train, holdout).to_dict()
    filed = audit(tmp_path / "model.skops", tmp_path / "a.csv", tmp_path / "b.csv", label="y")
    accuracy = direct["findings"]["utility"]["metrics"]["accuracy"]["value"]
    assert accuracy == pytest.approx(model.score(*holdout))
    assert filed.to_dict()["findings"] == direct["findings"]
    assert "reference_mismatch" not in codes(filed)


def test_model_and_data_are_left_as_they_were():
    train, holdout = blobs(300), blobs(300, 1)
    model = make_pipeline(StandardScaler(copy=False), forest()).fit(train[0].copy(), train[1])
    before = deepcopy((train, holdout)), pickle.dumps(model)
    audit(model, train, holdout)
    np.testing.assert_equal((train, holdout), before[0])
    assert pickle.dumps(model) == before[1]


@pytest.fixture(scope="module")
def plain():
    return fit_and_audit(forest(), blobs(400), blobs(400, 1))


@pytest.mark.parametrize(
    "spell",
    [
        lambda y: np.array(["a", "b"])[y],
        lambda y: y.astype(float),
        lambda y: y.astype(bool),
        lambda y: y[:, None],
        lambda y: pd.Series(y).astype("category"),
        lambda y: pd.DataFrame({"y": y}),
        lambda y: y.tolist(),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
def test_the_labels_type_makes_no_difference(spell, plain):
    (x, y), (x_test, y_test) = blobs(400), blobs(400, 1)
    spelled = fit_and_audit(forest(), (x, spell(y)), (x_test, spell(y_test)))
    assert metric(spelled, "auc") == metric(plain, "auc")


def test_a_model_that_only_predicts_takes_its_task_from_the_labels_or_the_user():
    class Scorer:
        def predict(self, x):
            return 1 / (1 + np.exp(x[:, 0] - x[:, 1]))

    classes = blobs(300), blobs(300, 1)
    numbers = [(x, x[:, 0]) for x, _ in classes]
    for sets, task, found in (
        (classes, None, "classification"),
        (numbers, None, "regression"),
        (classes, "regression", "regression"),
    ):
        report = audit(Scorer(), *sets, references=0, task=task)
        assert report.to_dict()["provenance"]["settings"]["task"] == found


class OneOutput(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.inner_ = forest().fit(x, y)
        self.classes_ = self.inner_.classes_
        return self

    def predict_proba(self, x):
        return self.inner_.predict_proba(x)[:, 1].astype(np.float32)


def test_one_float32_output_for_two_classes():
    train, holdout = blobs(400), blobs(400, 1)
    gaps = [
        metric(fit_and_audit(m, train, holdout), "confidence_gap") for m in (OneOutput(), forest())
    ]
    assert gaps[0] == pytest.approx(gaps[1])


@pytest.mark.parametrize("make", [forest, xgboost, lightgbm, LogisticRegression])
def test_outputs_stay_aligned_when_a_reference_misses_a_class(make):
    x, y = blobs(300)
    y = 2 * y
    y[0] = 1
    records = Records(x=x, y=y, classes=np.arange(3))
    reference = SklearnRecipe(clone_for_retraining(make().fit(x, y))).fit(
        records.take(np.arange(1, 300)), 0
    )
    probabilities = np.exp(reference.outputs(records))
    assert (probabilities[:, 1] == 0).all()
    assert np.mean(probabilities.argmax(axis=1) == y) > 0.7


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(OneHotEncoder(), LogisticRegression()),
        make_pipeline(OrdinalEncoder(), CategoricalNB(min_categories=5)),
        CalibratedClassifierCV(make_pipeline(OneHotEncoder(), RidgeClassifier()), ensemble=False),
    ],
)
def test_references_cope_with_a_category_that_they_never_saw(model):
    (x, y), (x_test, y_test) = xy(people(400)), xy(people(400, 1))
    x.loc[[0, 399], "ward"] = "rare"
    report = fit_and_audit(model, (x[["ward"]], y), (x_test[["ward"]], y_test), references=12)
    assert metric(report, "auc")["value"] == pytest.approx(0.5, abs=0.08)


def test_seeds_reach_nested_steps():
    x, y = blobs(100)
    recipe = SklearnRecipe(make_pipeline(VotingClassifier([("a", forest())], voting="soft")))
    records = Records(x=x, y=y, classes=np.arange(2))
    first, again, other = (recipe.fit(records, seed).outputs(records) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.filterwarnings("ignore:The argument .eval_set.")
def test_early_stopped_boosters_retrain_for_the_rounds_that_they_kept():
    train, validation = blobs(300), blobs(200, 1)
    first = xgboost(early_stopping_rounds=2).fit(*train, eval_set=[validation], verbose=False)
    assert clone_for_retraining(first).fit(*train).n_estimators == first.best_iteration + 1 < 20
    second = lightgbm(learning_rate=0.5)
    second.fit(*train, eval_set=[validation], callbacks=[early_stopping(2, verbose=False)])
    assert clone_for_retraining(second).fit(*train).n_estimators == second.best_iteration_ < 20


def test_a_frozen_classifier_is_trained_again():
    train = blobs(200)
    model = CalibratedClassifierCV(FrozenEstimator(forest().fit(*train))).fit(*train)
    assert not any(
        hasattr(part, "estimators_") for part in walk_estimators(clone_for_retraining(model))
    )


def test_sparse_matrices_and_texts():
    def texts(seed):
        x, y = blobs(500, seed)
        return [" ".join(f"w{i}v{round(v * 4) + 50}" for i, v in enumerate(r)) for r in x], y

    train, holdout = texts(0), texts(1)
    model = make_pipeline(TfidfVectorizer(), forest())
    assert metric(fit_and_audit(model, train, holdout), "auc")["low"] > 0.7
    matrices = [(sparse.coo_array(model[0].transform(x)), y) for x, y in (train, holdout)]
    assert metric(fit_and_audit(forest(), *matrices), "auc")["low"] > 0.7


def test_a_column_that_the_model_ignores_is_no_shift_and_may_be_absent():
    frame = people(1600).assign(record=range(1600))
    train, holdout = xy(frame[:800]), xy(frame[800:])
    model = imputed(LogisticRegression()).fit(*train)
    assert "shifted_holdout" not in codes(audit(model, train, holdout))
    assert audit(model, train, (holdout[0].drop(columns="record"), holdout[1])).verdict == "pass"


class Fragile(DecisionTreeClassifier):
    def fit(self, x, y):
        if len(y) != 300:
            raise RuntimeError("wrong size\nsecond line")
        return super().fit(x, y)


def test_a_failing_reference_gives_one_clear_line():
    with pytest.raises(
        InputError, match=r"^Reference model \d failed \(RuntimeError: wrong size\)"
    ):
        fit_and_audit(Fragile(), blobs(300), blobs(100, 1))


@pytest.mark.parametrize("alias", ["machines", "workers", "mlist"])
def test_references_of_a_distributed_lightgbm_train_alone(alias):
    x, y = blobs(200, 0)
    records = Records(x=x, y=y, classes=np.arange(2))
    alone = {"n_estimators": 3, "verbose": -1}
    cluster = {alias: "no machines", "num_machines": 2, "tree_learner": "data"}
    plain, distributed = (
        SklearnRecipe(LGBMClassifier(**settings)).fit(records, 0).estimator.predict_proba(x)
        for settings in (alone, alone | cluster)
    )
    assert (plain == distributed).all()

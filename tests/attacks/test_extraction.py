import numpy as np
import pandas as pd
import pytest
from samples import blobs, people, pipeline, xy
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

from leakgauge.attacks import extraction
from leakgauge.data.domain import FeatureDomain


def solved(predict, x):
    asked = []

    def ask(rows):
        asked.append(len(rows))
        with np.errstate(divide="ignore"):
            return predict(rows)

    space = FeatureDomain.of(x)
    copy = extraction.solve_equations(ask, space, own := space.read(x))
    return copy(space.matrix(own)), sum(asked), extraction.is_exact(copy, ask, space, own)


def test_a_pipeline_with_categories_gaps_and_three_classes_is_solved_exactly():
    x, y = xy(people(400))
    model = pipeline(LogisticRegression()).fit(x, y.where(x.dose < 1, "gone"))
    copied, queries, exact = solved(model.predict_log_proba, x)
    assert copied == pytest.approx(model.predict_log_proba(x), abs=1e-8)
    # The start, three numbers, one of them missing, and three further wards.
    assert (queries, exact) == (8, True)


def test_so_are_a_regression_and_a_table_that_is_already_one_hot():
    x = pd.get_dummies(xy(people(200))[0].dropna()).to_numpy(np.float64)
    model = Ridge().fit(x, x @ np.arange(7.0))
    copied, queries, exact = solved(lambda rows: model.predict(rows)[:, None], x)
    assert copied[:, 0] == pytest.approx(model.predict(x))
    assert (queries, exact) == (7, True)


@pytest.mark.parametrize("bias", [0, 45])
def test_a_model_that_rounds_to_certainty_is_still_solved(bias):
    x, y = blobs(300)
    model = LogisticRegression().fit(x, y)
    model.coef_, model.intercept_ = np.array([[60.0, -50, 1, 2, 0]]), np.array([bias])
    copied, queries, _ = solved(model.predict_log_proba, x)
    assert np.array_equal(copied.argmax(axis=1), model.predict(x))
    assert queries <= extraction.most_equation_queries(FeatureDomain.of(x))


def test_a_tree_is_not_taken_for_linear_and_gets_a_stand_in_of_its_kind():
    x = np.random.default_rng(0).normal(size=(1500, 2))
    tree = DecisionTreeClassifier(max_leaf_nodes=20).fit(x, x[:, 0] * x[:, 1] > 0)
    assert not solved(tree.predict_log_proba, x)[2]
    space, learners = FeatureDomain.of(x), [extraction.fit_linear, extraction.fit_trees]
    points, asked = space.read(x), []

    def ask(rows):
        asked.append(len(rows))
        return np.log(tree.predict_proba(rows) + 1e-9)

    own = points.take(np.arange(200))
    *_, copy = extraction.train_surrogates(
        ask, space, own, totals=[100, 600], learners=learners, seed=0
    )
    assert np.mean(copy(space.matrix(points)).argmax(axis=1) == tree.predict(x)) > 0.85
    assert asked == [100, 500]

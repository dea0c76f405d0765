"""The numbers that are read from a model must be what its training rows add up to."""

import numpy as np
import pandas as pd
import pytest
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from scipy.stats import ks_2samp
from sklearn import config_context
from sklearn import ensemble as en
from sklearn import linear_model as lm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import NMF, PCA
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler, TargetEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.records import Records
from leakgauge.models.candidates import complete_weights
from leakgauge.models.inspection.components import find_components
from leakgauge.models.sklearn.model import SklearnRecipe
from leakgauge.stats.roc import Roc

N = 1200
MEMBER = np.arange(N) < N // 2
rng = np.random.default_rng(0)
PLAIN = np.column_stack([rng.normal(size=(N, 3)), rng.integers(3, size=N), rng.integers(9, size=N)])
RISK = PLAIN[:, 0] + np.sin(2 * PLAIN[:, 4]) + PLAIN[:, 3] / 2 + rng.normal(size=N)
GAPS = np.where(rng.random(PLAIN.shape) < 0.1, np.nan, PLAIN)
FEATURES = {
    "plain": PLAIN,
    "gaps": GAPS,
    "sparse": sparse.csr_array(PLAIN.clip(0)),
    "categories": pd.DataFrame(GAPS[:, :3], columns=list("abc")).assign(
        d=pd.Categorical(PLAIN[:, 3].astype(str)), e=pd.Categorical(PLAIN[:, 4].astype(str))
    ),
}
LABELS = {
    "binary": (RISK > 1.3) * 1,
    "multi": np.digitize(RISK, [0, 1, 2]),
    "number": np.exp(RISK / 3),
}


# As for a rare class and for a survey, and a few rows that count for nothing.
WEIGHTS = np.where(RISK > 1.3, 8, 1) * rng.uniform(0.2, 1, N) * (rng.random(N) > 0.03)
with_and_without_weights = pytest.mark.parametrize(
    "weight", [None, WEIGHTS], ids=["unweighted", "weighted"]
)


def lgbm(kind=LGBMClassifier, **settings):
    return kind(n_estimators=4, verbose=-1, n_jobs=1, **settings)


def xgb(kind=XGBClassifier, **settings):
    return kind(n_estimators=4, max_depth=4, n_jobs=1, **settings)


def hist(kind=en.HistGradientBoostingClassifier, **settings):
    return kind(max_iter=4, **settings)


def exact(kind=en.GradientBoostingClassifier, **settings):
    return kind(n_estimators=4, **settings)


def forest(**settings):
    return en.RandomForestClassifier(15, **settings)


def fitted(model, task="binary", features="plain", rows=MEMBER, weight=None):
    y = LABELS[task]
    classes = None if task == "number" else np.unique(y) * 10
    records = Records(x=FEATURES[features], y=y, classes=classes, weight=weight)
    return SklearnRecipe(model).fit(records.take(np.flatnonzero(rows)), 0), records


def cases(*rows):
    return pytest.mark.parametrize(
        ("model", "task", "features"), rows, ids=[" ".join(f"{r}".split())[:60] for r in rows]
    )


@pytest.mark.slow
@cases(
    (DecisionTreeClassifier(class_weight={0: 1, 10: 3.5}), "binary", "gaps"),
    (DecisionTreeRegressor(min_samples_leaf=5), "number", "sparse"),
    (en.ExtraTreesClassifier(3, min_samples_leaf=9, class_weight="balanced"), "multi", "gaps"),
    (en.RandomForestRegressor(3, min_samples_leaf=5, bootstrap=False), "number", "plain"),
    (en.BaggingClassifier(n_estimators=3, bootstrap=False, max_features=3), "multi", "plain"),
    (en.AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=5), "multi", "plain"),
    (exact(), "binary", "sparse"),
    (exact(), "multi", "plain"),
    (exact(loss="exponential"), "binary", "plain"),
    (exact(en.GradientBoostingRegressor), "number", "plain"),
    (hist(l2_regularization=3.0, class_weight="balanced"), "binary", "categories"),
    (hist(), "multi", "gaps"),
    (hist(en.HistGradientBoostingRegressor, loss="poisson"), "number", "categories"),
    (xgb(enable_categorical=True, scale_pos_weight=3), "binary", "categories"),
    (xgb(reg_alpha=0.5, max_delta_step=0.8), "binary", "sparse"),
    (xgb(tree_method="exact", gamma=2), "binary", "plain"),
    (xgb(), "multi", "gaps"),
    (xgb(XGBRFClassifier, subsample=1), "multi", "plain"),
    *(
        (xgb(XGBRegressor, objective=objective), "number", "gaps")
        for objective in (
            "reg:squarederror",
            "count:poisson",
            "reg:gamma",
            "reg:tweedie",
            "reg:pseudohubererror",
        )
    ),
    (lgbm(min_data_per_group=5, cat_smooth=1), "binary", "categories"),
    (lgbm(class_weight="balanced", reg_alpha=0.2, reg_lambda=2), "multi", "gaps"),
    (lgbm(is_unbalance=True), "binary", "plain"),
    (lgbm(scale_pos_weight=4, sigmoid=2, max_delta_step=0.7), "binary", "plain"),
    (lgbm(objective="multiclassova"), "multi", "plain"),
    (lgbm(LGBMRegressor, reg_sqrt=True), "number", "plain"),
    *(
        (lgbm(LGBMRegressor, objective=objective), "number", "gaps")
        for objective in ("regression", "poisson", "gamma", "tweedie", "huber")
    ),
    (make_pipeline(StandardScaler(), "passthrough", hist()), "binary", "plain"),
    (GridSearchCV(lgbm(), {"num_leaves": [4, 8]}, cv=2), "binary", "plain"),
    (CalibratedClassifierCV(hist(), ensemble=False, cv=2), "binary", "plain"),
    (en.VotingClassifier([("a", lgbm()), ("b", xgb())], voting="soft"), "multi", "plain"),
    (OneVsRestClassifier(lgbm()), "multi", "plain"),
    (FixedThresholdClassifier(hist()), "binary", "plain"),
    (RFE(exact(), n_features_to_select=3), "binary", "plain"),
    (make_pipeline(SelectFromModel(exact()), hist()), "binary", "plain"),
    (
        TransformedTargetRegressor(lgbm(LGBMRegressor), func=np.log, inverse_func=np.exp),
        "number",
        "plain",
    ),
)
@with_and_without_weights
def test_each_stored_number_is_a_sum_over_the_training_rows(model, task, features, weight):
    routed = weight is not None and isinstance(
        model, OneVsRestClassifier | FixedThresholdClassifier
    )
    if weight is not None and isinstance(model, en.BaggingClassifier):
        # It cannot draw every row if some have no chance.
        weight = weight + 0.1
    with config_context(enable_metadata_routing=routed):
        if routed:
            model = type(model)(clone(model.estimator).set_fit_request(sample_weight=True))
        model, records = fitted(model, task, features, weight=weight)
    checked = set()
    for component in find_components(model, records, MEMBER):
        for tree in component.read().trees:
            for sums in tree.sums:
                frame = pd.DataFrame({"group": sums.group, "term": sums.term})[MEMBER]
                for group, terms in frame.groupby("group").term:
                    if np.isfinite(total := sums.total[group]):
                        assert abs(terms.sum() - total) < 1e-4 * (1 + terms.abs().sum())
                        checked.add(sums.statistic)
    assert "value" in checked
    assert checked & {"count", "weight"}
    assert not attack_file(model, records, MEMBER).unread


@cases(
    (lm.LogisticRegression(tol=1e-9), "binary", "sparse"),
    (lm.LogisticRegression(C=0.1, class_weight="balanced", tol=1e-9), "multi", "plain"),
    (lm.Ridge(30), "number", "plain"),
    (lm.RidgeClassifier(30), "multi", "plain"),
    (lm.LinearRegression(), "number", "plain"),
    (lm.ElasticNet(0.1, tol=1e-9), "number", "plain"),
    (lm.TweedieRegressor(power=1.5, alpha=0.1, tol=1e-9), "number", "plain"),
    (LinearSVC(C=0.01, class_weight="balanced", tol=1e-9), "binary", "plain"),
)
@with_and_without_weights
def test_the_training_rows_gradients_balance_a_linear_models_penalty(model, task, features, weight):
    model, records = fitted(model, task, features, weight=weight)
    (component,) = find_components(model, records, MEMBER)
    read = component.read()
    own, others = (read.x[rows].T @ read.slope[rows] - read.total for rows in (MEMBER, ~MEMBER))
    assert np.nanmax(np.abs(own)) < 1e-3 < 1 < np.nanmax(np.abs(others))


@pytest.mark.slow
@cases(
    (forest(), "multi", "gaps"),
    (forest(class_weight="balanced", min_samples_leaf=5), "binary", "sparse"),
    (forest(class_weight="balanced_subsample", min_samples_leaf=5), "binary", "plain"),
    (forest(class_weight={0: 1, 10: 7}, max_samples=0.7), "binary", "plain"),
    (en.RandomForestRegressor(15, min_samples_leaf=20), "number", "plain"),
    (en.BaggingRegressor(bootstrap=False, max_samples=0.5), "number", "plain"),
    (exact(subsample=0.7), "multi", "plain"),
    (exact(n_iter_no_change=5), "multi", "plain"),
    (exact(en.GradientBoostingRegressor, loss="huber", max_depth=6), "number", "plain"),
    (hist(early_stopping=True), "multi", "plain"),
    (hist(monotonic_cst=[1, 0, 0, 0, 0]), "binary", "plain"),
    (hist(en.HistGradientBoostingRegressor, loss="absolute_error"), "number", "plain"),
    (xgb(subsample=0.8), "multi", "plain"),
    (lgbm(subsample=0.8, subsample_freq=1), "multi", "plain"),
    (lgbm(boosting_type="rf", subsample=0.6, subsample_freq=1), "multi", "plain"),
    (CalibratedClassifierCV(lgbm(), cv=3), "multi", "plain"),
    (en.StackingClassifier([("a", lgbm())], forest(), cv=2), "multi", "plain"),
    (lm.LogisticRegression(), "multi", "plain"),
)
@with_and_without_weights
def test_the_file_tells_which_rows_it_was_fitted_on(model, task, features, weight):
    def attacked(rows):
        return attack_file(*fitted(model, task, features, rows, weight), MEMBER)

    def fits(rows):
        return {fit for _, fit in attacked(rows).fits}

    own = attacked(MEMBER)
    assert ({fit for _, fit in own.fits}, own.unread) == ({"holds"}, [])
    assert fits(np.ones(N, dtype=bool)) == {"all_rows"}
    assert fits(np.arange(N) % 2 == 0) - {"holds"} == {"other_rows"}
    if "split_thresholds" in own.signals:
        assert Roc.by_truth(sum(own.signals.values()), MEMBER).auc().low > 0.55


@pytest.mark.parametrize(
    "model",
    [
        make_sampling_pipeline(SMOTE(), forest()),
        en.BaggingClassifier(lgbm(), 3),
        lgbm(boosting_type="goss"),
        BalancedRandomForestClassifier(15),
        make_pipeline(MinMaxScaler(clip=True), NMF(3), forest()),
    ],
)
def test_rows_that_cannot_be_replayed_are_attacked_and_not_called_a_mismatch(model):
    found = attack_file(*fitted(model), MEMBER)
    assert (found.fits, found.unread) == ([], [])
    assert Roc.by_truth(sum(found.signals.values()), MEMBER).tpr(0.01) > 0.05


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(forest(min_samples_leaf=40), cv=3),
        make_pipeline(TargetEncoder(), forest()),
        make_pipeline(PCA(), hist()),
        make_pipeline(PCA(), lm.Ridge()),
        hist(early_stopping=True, validation_fraction=0.3, max_leaf_nodes=2),
    ],
)
def test_a_refit_shows_where_the_equations_need_not_hold(model):
    declared, task = np.arange(N) < 0.8 * N, "binary" if is_classifier(model) else "number"
    own, refitted = (
        {fit for _, fit in attack_file(*fitted(model, task, rows=rows), declared).fits}
        for rows in (declared, np.ones(N, dtype=bool))
    )
    assert (own - {"holds"}, refitted) == (set(), {"all_rows"})


@pytest.mark.parametrize(
    ("model", "task"), [(lm.LinearRegression(), "number"), (lm.LogisticRegression(), "binary")]
)
def test_a_solver_that_stalls_on_unscaled_columns_is_no_mismatch(model, task):
    timestamps = FunctionTransformer(lambda x: x * [1, 1e8, 1, 1, 1] + [0, 1.7e9, 0, 0, 0])
    assert attack_file(*fitted(make_pipeline(timestamps, model), task), MEMBER).fits == []


def test_a_boosters_starting_model_is_attacked_too():
    start = en.ExtraTreesClassifier(40, min_samples_leaf=20)
    found = attack_file(*fitted(exact(init=start, max_depth=1)), MEMBER)
    assert Roc.by_truth(found.signals["leaf_statistics"], MEMBER).tpr(0.01) > 0.15


def test_a_frozen_model_may_have_been_fitted_on_a_part_of_the_training_set():
    inner, _ = fitted(forest(), rows=np.arange(N) < N // 3)
    found = attack_file(*fitted(CalibratedClassifierCV(FrozenEstimator(inner.estimator))), MEMBER)
    assert found.fits == [("RandomForestClassifier", "holds")]


def test_a_holdout_without_weights_does_not_stand_out_for_that():
    own = np.where(MEMBER, WEIGHTS, np.nan)
    model, records = fitted(lgbm(), weight=own)
    found = attack_file(model, records, MEMBER)
    assert found.fits == [("LGBMClassifier", "holds")]
    assert Roc.by_truth(found.signals["leaf_statistics"], MEMBER).auc().low > 0.6
    filled = complete_weights(records)
    assert np.array_equal(filled[MEMBER], WEIGHTS[MEMBER])
    for label in (0, 1):
        sides = (filled[side & (records.y == label)] for side in (MEMBER, ~MEMBER))
        assert ks_2samp(*sides).pvalue > 0.01


def test_undeclared_sample_weights_show_as_values_that_the_rows_do_not_give():
    model, records = fitted(hist())
    model.estimator.fit(PLAIN[MEMBER], records.labels[MEMBER], sample_weight=1 + PLAIN[MEMBER, 3])
    assert [fit for _, fit in attack_file(model, records, MEMBER).fits] == ["other_values"]


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (xgb(booster="dart"), "XGBClassifier"),
        (lgbm(linear_tree=True), "LGBMClassifier"),
        (lgbm(objective=lambda y, raw: (raw - y, np.ones(len(y)))), "LGBMClassifier"),
        (
            make_pipeline(en.RandomTreesEmbedding(3), lm.LogisticRegression()),
            "RandomTreesEmbedding",
        ),
    ],
)
def test_trees_that_cannot_be_read_are_named(model, named):
    assert [name for name, _ in attack_file(*fitted(model), MEMBER).unread] == [named]

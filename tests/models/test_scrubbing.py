import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as sampling_pipeline
from lightgbm import LGBMClassifier, LGBMRegressor
from samples import blobs, people, pipeline, xy
from sklearn import ensemble, linear_model
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import all_estimators
from xgboost import XGBClassifier, XGBRegressor

from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.records import Records
from leakgauge.models.scrubbing.rounding import ScrubStrength, round_probabilities
from leakgauge.models.scrubbing.scrub import recorded_strength, scrub_estimator
from leakgauge.models.scrubbing.trees import ThresholdGrid, grid_points, roundest
from leakgauge.models.sklearn.files import dump_estimator, load_estimator
from leakgauge.models.sklearn.model import SklearnModel

pytestmark = pytest.mark.filterwarnings("ignore")

MILD, COARSE = ScrubStrength(cells=64, coarseness=0.0), ScrubStrength(cells=16, coarseness=1.0)
SEED = 918273
LIGHT = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "random_state": SEED}
XGB = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "random_state": SEED}


def scrub(model, x, y, steps=MILD, person=None):
    classes, codes = np.unique(y, return_inverse=True)
    known = {"y": codes, "classes": classes} if is_classifier(model) else {"y": y, "classes": None}
    return scrub_estimator(model, Records(x=x, person=person, **known), steps, 0).estimator


def answers(model, x):
    return model.predict_proba(x) if hasattr(model, "predict_proba") else model.predict(x)


def reopened(model):
    return load_estimator(dump_estimator(model), "m.skops", trust_pickle=False, trust_type=())


def forest(**settings):
    return ensemble.RandomForestClassifier(6, min_samples_leaf=15, random_state=SEED, **settings)


def tree():
    return DecisionTreeClassifier(min_samples_leaf=15, random_state=SEED)


MODELS = {
    "tree": tree,
    "regression tree": lambda: DecisionTreeRegressor(min_samples_leaf=15),
    "forest": lambda: forest(oob_score=True, class_weight="balanced"),
    "extra trees": lambda: ensemble.ExtraTreesRegressor(6, min_samples_leaf=15, random_state=SEED),
    "bagging": lambda: ensemble.BaggingClassifier(tree(), 5, max_features=3, random_state=SEED),
    "bagged forests": lambda: ensemble.BaggingClassifier(forest(), 2, max_features=3),
    "adaboost": lambda: ensemble.AdaBoostClassifier(tree(), n_estimators=6, random_state=SEED),
    "adaboost regression": lambda: ensemble.AdaBoostRegressor(n_estimators=6),
    "gradient boosting": lambda: ensemble.GradientBoostingClassifier(
        n_estimators=6, subsample=0.7, random_state=SEED
    ),
    "histogram boosting": lambda: ensemble.HistGradientBoostingClassifier(
        max_iter=6, early_stopping=True, random_state=SEED
    ),
    "xgboost": lambda: XGBClassifier(**XGB),
    "xgboost dart": lambda: XGBRegressor(booster="dart", rate_drop=0.3, **XGB),
    "xgboost exact": lambda: XGBRegressor(tree_method="exact", gamma=3, **XGB),
    "lightgbm": lambda: LGBMClassifier(bagging_seed=SEED, **LIGHT),
    "lightgbm regression": lambda: LGBMRegressor(**LIGHT),
    "calibration": lambda: CalibratedClassifierCV(forest(), cv=2),
    "search": lambda: GridSearchCV(
        forest(), {"max_depth": [2, 4]}, cv=KFold(2, shuffle=True, random_state=SEED)
    ),
    "voting": lambda: ensemble.VotingClassifier(
        [("a", forest()), ("b", LGBMClassifier(**LIGHT))], voting="soft"
    ),
    "stacking": lambda: ensemble.StackingClassifier([("a", forest()), ("b", tree())], cv=2),
    "one against the rest": lambda: OneVsRestClassifier(forest()),
    "elimination": lambda: RFE(forest(), n_features_to_select=3),
    "selection": lambda: make_pipeline(SelectFromModel(forest()), forest()),
}
NEVER_MISSING = ("adaboost", "gradient", "elimination")


def graded(n, seed, *, missing=False):
    """Columns of a few common values, between each two of which the grid has a point."""
    x, y = blobs(n, seed, classes=3)
    x = x.clip(-2, 2).round() * 0.7
    if missing:
        x[np.random.default_rng(seed).random(n) < 0.1 + 0.3 * (y == 0), 3] = np.nan
    return x, y


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_mildest_steps_keep_every_answer_and_no_seed(name):
    x, y = graded(900, 0, missing=not name.startswith(NEVER_MISSING))
    model = MODELS[name]().fit(x, y)
    before, saved = answers(model, x), pickle.dumps(model)
    exported = reopened(scrub(model, x, y))
    assert type(exported) is type(model)
    np.testing.assert_allclose(answers(exported, x), before, atol=1e-6)
    assert pickle.dumps(model) == saved
    content = pickle.dumps(exported)
    for trace in (str(SEED).encode(), SEED.to_bytes(4, "little"), b"MT19937", b"PCG64", b"oob_s"):
        assert trace not in content.replace(b"\toob_score", b"")
    assert recorded_strength(exported) == MILD


@pytest.mark.parametrize("name", MODELS)
def test_coarse_steps_leave_a_model_that_still_predicts(name):
    (x, y), (new, truth) = blobs(900), blobs(900, 1)
    model = MODELS[name]().fit(x, y)
    exported = scrub(model, x, y, COARSE)
    assert not np.array_equal(answers(exported, new), answers(model, new))
    assert exported.score(new, truth) > model.score(new, truth) - 0.07


def attacked(model, x, y, declared):
    classes = np.unique(y) if is_classifier(model) else None
    records = Records(x=x, y=y if is_classifier(model) else y.astype(float), classes=classes)
    return attack_file(SklearnModel(model, classes), records, declared)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(n for n in MODELS if "dart" not in n), "logistic", "ridge"])
@pytest.mark.parametrize("steps", [MILD, COARSE], ids=["mild", "coarse"])
def test_the_attacks_read_an_exported_file_and_blame_no_wrong_rows(name, steps):
    (x, y), declared = blobs(800), np.arange(800) < 400
    make = MODELS | {"logistic": linear_model.LogisticRegression, "ridge": linear_model.Ridge}
    model = make[name]().fit(x[:400], y[:400])
    found = attacked(scrub(model, x[:400], y[:400], steps), x, y, declared)
    assert (found.unread, found.fits) == ([], [])
    assert found.signals["leaf_statistics"].std() > 0


def read_scikit(model):
    trees = [each.tree_ for each in np.ravel(model.estimators_)]
    assert all(set(t.n_node_samples) == set(t.weighted_n_node_samples) == {1} for t in trees)
    assert not any(t.impurity.any() or t.value[t.feature >= 0].any() for t in trees)
    thresholds = [value for t in trees for value in t.threshold[t.feature >= 0]]
    return thresholds, [value for t in trees for value in t.value[t.feature < 0].ravel()]


def read_histogram(model):
    nodes = np.concatenate([each[0].nodes for each in model._predictors])
    leaf = nodes["is_leaf"] == 1
    assert set(nodes["count"]) == {1}
    assert not np.any([*nodes["gain"], *nodes["bin_threshold"], *nodes["value"][~leaf]])
    assert not any(map(len, model._bin_mapper.bin_thresholds_))
    return nodes["num_threshold"][~leaf], nodes["value"][leaf]


def read_xgboost(model):
    nodes = model.get_booster().trees_to_dataframe()
    leaf = nodes.Feature == "Leaf"
    assert (set(nodes.Cover), set(nodes.Gain[~leaf])) == ({1}, {0})
    return nodes.Split[~leaf], nodes.Gain[leaf]


def read_lightgbm(model):
    nodes = model.booster_.trees_to_dataframe()
    leaf = nodes.split_feature.isna()
    assert set(nodes["count"]) == set(nodes.weight) == set(nodes.split_gain[~leaf]) == {1}
    assert not nodes.value[~leaf].any()
    ranges = model.booster_.dump_model()["feature_infos"].values()
    assert min(each["max_value"] for each in ranges) > 1e37
    return nodes.threshold[~leaf].astype(float), nodes.value[leaf]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("forest", read_scikit),
        ("extra trees", read_scikit),
        ("gradient boosting", read_scikit),
        ("histogram boosting", read_histogram),
        ("xgboost", read_xgboost),
        ("lightgbm", read_lightgbm),
    ],
)
def test_the_librarys_own_reader_finds_round_thresholds_and_leaves_on_one_step(name, read):
    x, y = blobs(1500)
    thresholds, leaves = read(reopened(scrub(MODELS[name]().fit(x, y), x, y, COARSE)))
    np.testing.assert_allclose(thresholds, np.round(thresholds, 2), atol=1e-6)
    step = np.diff(np.unique(leaves)).min()
    assert len(np.unique(leaves)) < 15
    np.testing.assert_allclose(leaves / step, np.round(leaves / step), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=8, categorical_features="from_dtype"),
        XGBClassifier(enable_categorical=True, **XGB),
        LGBMClassifier(min_data_per_group=10, **LIGHT),
    ],
    ids=lambda model: type(model).__name__,
)
def test_splits_on_native_categories_survive(model):
    rng = np.random.default_rng(0)
    x, y = graded(2000, 0, missing=True)
    wards = pd.Categorical([f"w{code}" for code in (y * 9 + rng.integers(22, size=2000))])
    frame = pd.DataFrame(x, columns=list("abcde")).assign(ward=wards)
    before = model.fit(frame, y).predict_proba(frame)
    exported = reopened(scrub(model, frame, y))
    np.testing.assert_allclose(exported.predict_proba(frame), before, atol=1e-6)
    assert scrub(model, frame, y, COARSE).score(frame, y) > model.score(frame, y) - 0.05


def test_trees_past_the_best_round_and_the_validation_scores_go():
    (x, y), held = graded(600, 0), graded(200, 1)
    more = {"n_estimators": 200, "learning_rate": 0.8, "early_stopping_rounds": 3}
    boosted = XGBClassifier(**XGB | more).fit(x, y, eval_set=[held], verbose=False)
    exported = scrub(boosted, x, y)
    assert exported.get_booster().num_boosted_rounds() == boosted.best_iteration + 1
    assert b"best_score" not in pickle.dumps(exported)
    settings = json.loads(reopened(exported).get_booster().save_config())["learner"]
    assert float(settings["gradient_booster"]["tree_train_param"]["eta"]) == pytest.approx(0.8)
    light = LGBMClassifier(**LIGHT | more).fit(x, y, eval_set=[held])
    assert scrub(light, x, y).booster_.current_iteration() == light.best_iteration_
    for model in (boosted, light):
        np.testing.assert_allclose(answers(scrub(model, x, y), x), answers(model, x), atol=1e-6)


def test_a_member_that_was_fitted_beforehand_and_a_sampler_leave_nothing_behind():
    x, y = blobs(400)
    own = forest().fit(x, y)
    cut = own.estimators_[0].tree_.threshold[0].tobytes()
    for model in (
        ensemble.VotingClassifier([("a", own)], voting="soft"),
        CalibratedClassifierCV(FrozenEstimator(own)),
        ensemble.StackingClassifier([("a", own)], cv="prefit"),
        make_pipeline(SelectFromModel(own), linear_model.LogisticRegression()),
    ):
        assert cut in pickle.dumps(model.fit(x, y))
        assert cut not in pickle.dumps(scrub(model, x, y))
    model = sampling_pipeline(SMOTE(), forest()).fit(x, y)
    assert any(row.tobytes() in pickle.dumps(model) for row in x[:10])
    assert not any(row.tobytes() in pickle.dumps(scrub(model, x, y)) for row in x[:10])


def test_an_isotonic_calibration_forgets_the_scores_of_its_records():
    x, y = blobs(1500)
    model = CalibratedClassifierCV(LinearSVC(), method="isotonic", ensemble=False).fit(x, y)
    exported = reopened(scrub(model, x, y))
    old, new = (m.calibrated_classifiers_[0].calibrators[0] for m in (model, exported))
    assert not set(old.X_thresholds_) & set(new.X_thresholds_)
    assert np.abs(answers(exported, x) - answers(model, x)).mean() < 0.015


LINEAR = [
    kind
    for name, kind in all_estimators(["classifier", "regressor"])
    if "linear_model" in kind.__module__ and not name.startswith("MultiTask")
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", LINEAR, ids=lambda kind: kind.__name__)
def test_a_linear_model_keeps_its_weights_and_nothing_of_its_rows(kind):
    x, y = blobs(97)
    model = kind().fit(x, y + 1)
    exported = scrub(model, x, y + 1)
    np.testing.assert_array_equal(answers(exported, x), answers(model, x))
    assert all(np.size(own) <= 5 for name, own in vars(exported).items() if name.endswith("_"))


def test_many_weights_are_rounded_and_a_few_are_not():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, size=(600, 80))
    y = (x[:, :20].sum(axis=1) + rng.logistic(size=600) > 60).astype(int)
    model = linear_model.LogisticRegression(max_iter=500).fit(x, y)
    exported = scrub(model, x, y, ScrubStrength(cells=8, coarseness=0.5))
    assert len(np.unique(exported.coef_)) < 10
    assert exported.score(x, y) > 0.85
    narrow = linear_model.LogisticRegression().fit(x[:, :3], y)
    np.testing.assert_array_equal(scrub(narrow, x[:, :3], y, COARSE).coef_, narrow.coef_)


@pytest.mark.parametrize("name", ["forest", "histogram boosting", "xgboost", "lightgbm"])
def test_a_model_that_is_fitted_again_no_longer_counts_as_exported(name):
    x, y = blobs(400)
    exported = scrub(MODELS[name]().fit(x, y), x, y, COARSE)
    assert recorded_strength(exported) == COARSE
    assert recorded_strength(exported.fit(x, y)) is None


@pytest.mark.slow
def test_each_file_predicts_where_leakgauge_cannot_be_imported(tmp_path):
    x, y = xy(people(600))
    y, names = (y == "ill").astype(int), ["forest", "histogram boosting", "xgboost", "lightgbm"]
    for name in names:
        model = pipeline(MODELS[name](), sparse_output=False).fit(x, y)
        exported = scrub(model, x, y, COARSE)
        (tmp_path / f"{name}.skops").write_bytes(dump_estimator(exported))
        np.save(tmp_path / f"{name}.npy", exported.predict_proba(x))
    x.to_pickle(tmp_path / "x.pkl")
    program = f"""
import sys; sys.modules["leakgauge"] = None
import numpy, pandas, skops.io as io
for name in {names}:
    model = io.load(name + ".skops", trusted=io.get_untrusted_types(file=name + ".skops"))
    assert (model.predict_proba(pandas.read_pickle("x.pkl")) == numpy.load(name + ".npy")).all()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def notes(n, every):
    rng = np.random.default_rng(0)
    y, words = rng.integers(2, size=n), ["calm", "rested", "alert", "fever", "cough", "pain"]
    shares = [np.roll([0.25] * 3 + [1 / 12] * 3, 3 * label) for label in y]
    texts = [" ".join(rng.choice(words, 8, p=p)) for p in shares]
    return pd.Series([f"mrn{at} {t}" if at % every == 0 else t for at, t in enumerate(texts)]), y


@pytest.mark.parametrize(("every", "width"), [(20, 36), (2, 6)])
@pytest.mark.parametrize("vectorizer", [CountVectorizer, TfidfVectorizer])
def test_rare_words_are_renamed_if_few_and_else_trained_away(vectorizer, every, width):
    x, y = notes(600, every)
    model = make_pipeline(vectorizer(), linear_model.LogisticRegression()).fit(x, y)
    exported = reopened(scrub(model, x, y))
    assert b"mrn" not in pickle.dumps(exported)
    assert exported[-1].n_features_in_ == width
    assert exported.score(x, y) > model.score(x, y) - 0.03


@pytest.mark.parametrize("rare", [5, 200])
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_rare_categories_go_whether_text_or_numbers(rare, output):
    x, y = xy(people(800))
    own = np.arange(800) < rare
    x = x[["ward"]].assign(
        ward=x.ward.mask(own, [f"name{at}" for at in range(800)]),
        code=np.where(own, 7_000_000 + np.arange(800), x.age // 30),
    )
    model = make_pipeline(OneHotEncoder(sparse_output=False), forest())
    model.set_output(transform=output).fit(x, y)
    exported = reopened(scrub(model, x, y))
    assert not re.search(rb"name\d|70000", pickle.dumps(exported))
    assert max(exported[0].categories_[1]) < 3
    assert exported.score(x, y) > model.score(x, y) - 0.03


def test_a_boosters_own_rare_category_goes_or_is_owned_up_to():
    x, y = xy(people(400))
    x = x.assign(ward=x.ward.mask(x.index < 3, "private room").astype("category"))
    y = (y == "ill").to_numpy(int)
    records = Records(x=x, y=y, classes=np.arange(2))
    for model, kept_in in (
        (LGBMClassifier(**LIGHT), ()),
        (ensemble.HistGradientBoostingClassifier(max_iter=5, categorical_features=["ward"]), ()),
        (XGBClassifier(enable_categorical=True, **XGB), ("XGBClassifier",)),
    ):
        result = scrub_estimator(model.fit(x, y), records, MILD, 0)
        assert result.vocabulary.kept_in == kept_in
        assert kept_in or b"private room" not in pickle.dumps(result.estimator)
        assert result.estimator.score(x, y) > model.score(x, y) - 0.03


def test_a_category_of_one_person_with_many_rows_is_rare():
    x, y = xy(people(400))
    x.loc[:29, "ward"] = "private room"
    model = pipeline(forest()).fit(x, y)
    assert b"private room" in pickle.dumps(scrub(model, x, y))
    person = np.maximum(np.arange(400), 29)
    assert b"private room" not in pickle.dumps(scrub(model, x, y, person=person))


def test_one_record_seldom_moves_the_grid():
    values = np.random.default_rng(0).lognormal(10, 1, size=5000)
    points = set(grid_points(values, 32))
    assert 32 <= len(points) <= 42
    assert (
        np.mean([set(grid_points(np.delete(values, at), 32)) != points for at in range(200)]) < 0.2
    )


@pytest.mark.parametrize("ties", ["left", "right"])
def test_a_threshold_moves_past_at_most_a_cell_of_rows_at_any_scale(ties):
    rng = np.random.default_rng(0)
    spiked = np.where(rng.random(4000) < 0.9, 0, rng.lognormal(8, 2, 4000))
    x = np.column_stack([rng.normal(2000, 0.01, 4000), rng.normal(0, 1e-9, 4000), spiked])
    grid = ThresholdGrid(x=x, person=None, cells=32, precision=np.float64, ties=ties)
    goes_left = np.less_equal if ties == "left" else np.less
    for column, values in enumerate(x.T):
        old = rng.choice(values, 300)
        moved = goes_left(values[:, None], old) != goes_left(
            values[:, None], grid.moved(column, old)
        )
        assert moved.sum(axis=0).max() <= 4000 / 32


def test_the_roundest_number():
    ranges = [(0, 1), (30, 31), (-3, 8), (171_234, 189_000), (-0.26, -0.21), (0.69999, 0.8)]
    assert [roundest(*each) for each in ranges[:5]] == [0.5, 30.5, 0, 180_000, -0.23]
    assert roundest(*ranges[5]) == 0.75


def test_rounded_shares_still_add_up():
    shares = np.random.default_rng(0).dirichlet(np.ones(7), 500)
    coarse = round_probabilities(shares, 0.25)
    np.testing.assert_allclose(coarse.sum(axis=1), 1)
    assert np.abs(coarse - shares).max() < 0.25
    assert set(coarse.ravel()) <= {0, 0.25, 0.5, 0.75, 1}

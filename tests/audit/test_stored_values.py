"""The search of a model's file for training values: planted leaks, and models that have none."""

import cProfile
import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from samples import audit, blobs, codes, forest, membership, people, pipeline, xy
from sklearn import preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import NMF, PCA, TruncatedSVD
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, StackingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.svm import SVC
from torch import nn
from xgboost import XGBClassifier

from leakgauge.data.records import Records, take
from leakgauge.evaluation.stored_values.search import find_stored_values
from leakgauge.models.inspection import stored_arrays, tracing
from leakgauge.models.inspection.stored_arrays import as_array
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.torch import user_module

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

N = 1000


def leaks(model, x, y, *, members=N, shuffled=True, person=None, limit=0.05):
    """Fit on the first rows, and search with the training set in another order."""
    y = np.asarray(y)
    order = np.arange(len(y))
    if shuffled:
        order[:members] = np.random.default_rng(0).permutation(members)
    records = Records(x=x, y=y, classes=np.array([0, 1]), person=person)
    if isinstance(model, nn.Module):
        fitted = user_module.wrap_module(model, records)
    else:
        model = clone(model).fit(take(x, np.arange(members)), y[:members])
        if is_regressor(model):
            records = Records(x=x, y=y, classes=None)
        fitted = SklearnModel(model, records.classes)
    found = find_stored_values(
        fitted, records.take(order), np.arange(len(y)) < members, limit=limit
    )
    assert (found.complete, found.packed) == (True, [])
    return found.leaks


def told(*arguments, **options):
    found = leaks(*arguments, **options)
    return {(leak.kind, array.part) for leak in found for array in leak.arrays}


def linear(*steps):
    return make_pipeline(*steps, LogisticRegression())


def table(n=2 * N):
    x, y = xy(people(n))
    return x, (y == "ill").to_numpy() * 1


def small_integers(columns=3, values=3):
    rng = np.random.default_rng(0)
    x = rng.integers(values, size=(2 * N, columns))
    return x, (x[:, 0] + rng.normal(size=2 * N) > (values - 1) / 2) * 1


class Keeps(ClassifierMixin, BaseEstimator):
    """A logistic regression that also holds what `keep` makes of its training set."""

    def __init__(self, keep):
        self.keep = keep

    def fit(self, x, y):
        self.kept_, self.classes_ = self.keep(x), np.array([0, 1])
        self.model_ = (pipeline if isinstance(x, pd.DataFrame) else make_pipeline)(
            LogisticRegression()
        ).fit(x, y)
        return self

    def predict_proba(self, x):
        return self.model_.predict_proba(x)


class Regression(RegressorMixin, BaseEstimator):
    def __init__(self, slim=False):
        self.slim = slim

    def fit(self, x, y):
        self.result_ = sm.OLS(y, sm.add_constant(x)).fit()
        self.result_ = self.result_.params if self.slim else self.result_
        return self

    def predict(self, x):
        return sm.add_constant(x) @ getattr(self.result_, "params", self.result_)


class OwnScaling(ClassifierMixin, BaseEstimator):
    """Prototypes, behind a scaling that is no step of its own."""

    def fit(self, x, y):
        self.mean_, self.scale_, self.classes_ = x.mean(axis=0), x.std(axis=0), np.array([0, 1])
        self.prototypes_ = (x[[y.argmin(), y.argmax()]] - self.mean_) / self.scale_
        return self

    def predict_proba(self, x):
        scaled = (x - self.mean_) / self.scale_
        near = np.exp(scaled @ self.prototypes_.T)
        return near / near.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("model", "part"),
    [
        (make_pipeline(StandardScaler(), PCA(3), KNeighborsClassifier()), "KNeighborsClassifier"),
        (CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC()), cv=2), "SVC"),
        (GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2), "SVC"),
        (
            BaggingClassifier(KNeighborsClassifier(), 2, max_samples=8, max_features=4),
            "KNeighborsClassifier",
        ),
        (StackingClassifier([("a", LogisticRegression()), ("b", SVC())], cv=2), "SVC"),
        (make_sampling_pipeline(StandardScaler(), SMOTE(), LogisticRegression()), "SMOTE"),
        (linear(StandardScaler(), Nystroem(n_components=3)), "Nystroem"),
        (linear(KNNImputer()), "KNNImputer"),
        (make_pipeline(preprocessing.MinMaxScaler(clip=True), NMF(3, max_iter=500), SVC()), "SVC"),
        (PLSRegression(), "PLSRegression"),
        (GaussianProcessRegressor(optimizer=None), "GaussianProcessRegressor"),
        (Regression(), "Regression"),
        (OwnScaling(), "OwnScaling"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_whole_records_are_found_and_the_step_is_named(model, part):
    assert told(model, *blobs(2 * N)) == {("records", part)}


@pytest.mark.parametrize(
    ("keep", "count"),
    [
        (lambda x: x[7].copy(), 1),
        (lambda x: x[:3].astype(np.float32), 3),
        (lambda x: x[:3].astype(np.float16), 3),
        (lambda x: x[:3].T.copy(), 3),
        (lambda x: x[:3].ravel(), 3),
        (lambda x: np.c_[np.ones(3), x[:3], [0, 1, 0]], 3),
        (lambda x: {"examples": [{"row": tuple(row)} for row in x[:3]]}, 3),
        (lambda x: dict.fromkeys(map(tuple, x[:3])), 3),
        (lambda x: torch.tensor(x[:3]), 3),
        (lambda x: (lambda rows: lambda: rows)(x[:3]), 3),
        (lambda x: x[:100].round(2), None),
    ],
)
def test_records_are_found_in_any_container_however_few(keep, count):
    (leak,) = leaks(Keeps(keep), *blobs(2 * N))
    assert (leak.kind, leak.count, leak.arrays[0].attribute) == ("records", count, "kept_")


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x.head(5).assign(note="a")[[*x.columns[::-1], "note"]],
        lambda x: x.head(5).to_dict("records"),
        lambda x: x.head(5).to_numpy(),
        lambda x: x.head(5).to_records(),
    ],
)
def test_records_with_text_and_gaps_are_found(keep):
    assert [(leak.kind, leak.count) for leak in leaks(Keeps(keep), *table())] == [("records", 5)]


def test_the_count_is_that_of_the_support_vectors():
    x, y = blobs(2 * N)
    assert leaks(SVC(), x, y)[0].count == len(SVC().fit(x[:N], y[:N]).support_)


def test_rows_are_found_in_a_sparse_matrix_and_after_a_cross_fitted_encoder():
    x, y = table()
    sparse = make_pipeline(OneHotEncoder(handle_unknown="ignore"), KNeighborsClassifier())
    assert told(sparse, x[["age", "ward"]], y) == {("records", "KNeighborsClassifier")}
    encoder = make_column_transformer(
        (preprocessing.TargetEncoder(), ["ward"]), remainder=SimpleImputer()
    )
    assert told(make_pipeline(encoder, SVC()), x, y) == {("records", "SVC")}


@pytest.mark.parametrize("model", [KNeighborsClassifier(), SVC()])
def test_a_list_of_the_rows_counts_even_if_the_holdout_has_each_of_them(model):
    assert told(model, *small_integers(), shuffled=False) == {("records", type(model).__name__)}


@pytest.mark.parametrize(
    "model",
    [
        forest(oob_score=True, min_samples_leaf=30).set_params(n_estimators=40),
        Keeps(lambda x: x @ np.random.default_rng(0).normal(size=(5, 2))),
        Keeps(lambda x: np.exp(x[:, 0]).tolist()),
    ],
)
def test_an_entry_for_each_record_is_found(model):
    assert told(model, *blobs(2 * N), shuffled=False) == {("per_record", type(model).__name__)}


def network(**buffers):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, 2))
    for name, values in buffers.items():
        module[3].register_buffer(name, torch.as_tensor(values))
    return module


def test_a_network_is_searched_for_rows_images_and_embeddings():
    x, y = blobs(2 * N)
    images = np.random.default_rng(0).integers(256, size=(2 * N, 8, 8, 3), dtype=np.uint8)
    plain, seeing = network(), network()
    embeddings = plain[:3](torch.tensor(x[:50], dtype=torch.float32)).detach()
    seeing(torch.zeros(1, 192))
    assert told(plain, x, y) == told(seeing, images, y) == set()
    for module, data, kept in [
        (plain, x, torch.tensor(x[:2], dtype=torch.float32)),
        (plain, x, embeddings),
        (seeing, images, torch.tensor(images[:2]).permute(0, 3, 1, 2) / 255),
    ]:
        module.register_buffer("memory", kept)
        (leak,) = leaks(module, data, y)
        assert (leak.kind, leak.arrays[0].attribute) == ("records", "memory")


@pytest.mark.parametrize("before", [[], [StandardScaler()]])
def test_quantiles_count_by_the_members_that_they_single_out(before):
    x, y = blobs(2 * N)
    (leak,) = leaks(linear(*before, QuantileTransformer()), x, y)
    assert (leak.kind, leak.arrays[0].part) == ("values", "QuantileTransformer")
    assert leak.share.value > 0.9
    assert not leaks(linear(*before, QuantileTransformer(n_quantiles=4)), x, y)


def test_rows_are_found_in_data_too_large_to_follow_whole(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_VALUES", 5_000)
    assert told(make_pipeline(StandardScaler(), SVC()), *blobs(2 * N)) == {("records", "SVC")}


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize(
    ("rare", "limit", "fails"), [(200, 0.05, True), (30, 0.05, False), (200, 0.3, False)]
)
def test_categories_of_an_array_count_against_the_limit(kind, rare, limit, fails):
    x, y = small_integers()
    x[:rare, 1], x[N : N + rare, 1] = 10 + np.arange(rare), 500 + np.arange(rare)
    found = leaks(linear(OneHotEncoder(handle_unknown="ignore")), x.astype(kind), y, limit=limit)
    assert [leak.share.value for leak in found] == ([rare / N] if fails else [])
    assert {array.attribute for leak in found for array in leak.arrays} <= {"categories_"}


def test_a_value_that_one_person_or_household_shares_singles_them_out():
    x, y = small_integers()
    model = linear(OneHotEncoder(handle_unknown="ignore"))
    x[:, 1] = np.arange(2 * N) // 4
    assert leaks(model, x, y)[0].share.value > 0.98
    x[:, 1] = np.arange(2 * N) // 20
    assert not leaks(model, x, y)
    assert leaks(model, x, y, person=x[:, 1])[0].share.n == N // 20


def records_of(x):
    return x.to_dict("records")


ENCODERS = {
    "OneHotEncoder": linear(OneHotEncoder(handle_unknown="ignore")),
    "DictVectorizer": linear(preprocessing.FunctionTransformer(records_of), DictVectorizer()),
    "LGBMClassifier": LGBMClassifier(n_estimators=2, verbose=-1),
    "XGBClassifier": XGBClassifier(n_estimators=2, enable_categorical=True),
}


@pytest.mark.parametrize("part", ENCODERS)
def test_one_identifier_in_a_list_of_categories_is_enough(part):
    x, y = table()
    x = x[["ward"]].copy()
    assert not leaks(ENCODERS[part], x.astype("category"), y)
    x.loc[3, "ward"] = "ann.lee@example.org"
    (leak,) = leaks(ENCODERS[part], x.astype("category"), y)
    assert (leak.kind, leak.identifier, leak.arrays[0].part) == ("identifier", "e-mail", part)


def test_record_numbers_are_identifiers_in_a_list_but_not_as_a_maximum():
    x, y = table()
    x = x[["age"]].assign(mrn=np.where(np.arange(2 * N) % 100, 0, 4_000_000 + np.arange(2 * N)))
    assert told(ENCODERS["OneHotEncoder"], x, y) == {("identifier", "OneHotEncoder")}
    assert not leaks(linear(preprocessing.MinMaxScaler()), x, y)


def test_days_that_many_share_are_no_identifiers():
    x, y = table()
    days = pd.date_range("2020-01-01", periods=20).astype(str).to_numpy()
    assert not leaks(ENCODERS["OneHotEncoder"], pd.DataFrame({"day": days[x.age % 20]}), y)


def notes(planted="", every=N * 2):
    rng = np.random.default_rng(0)
    words = ["calm", "stable", "rested", "alert", "fever", "cough", "pain", "weak"]
    texts = [" ".join(rng.choice(words, 12)) + " desk@clinic.org" for _ in range(2 * N)]
    texts = [f"{planted.format(i)} {t}" if i % every == 0 else t for i, t in enumerate(texts)]
    return pd.Series(texts), rng.integers(2, size=2 * N)


@pytest.mark.parametrize(
    ("planted", "settings", "kind"),
    [
        ("mrn4471902", {}, "record number"),
        ("MRN: 4471902", {}, "record number"),
        ("jsmith84@example.org", {}, "e-mail"),
        ("jo@example.org", {"token_pattern": r"\S+"}, "e-mail"),
        ("call 212-555-0147", {"ngram_range": (1, 3), "token_pattern": r"\d+"}, "phone number"),
    ],
)
def test_one_identifier_in_a_vocabulary_is_enough(planted, settings, kind):
    (leak,) = leaks(linear(TfidfVectorizer(**settings)), *notes(planted))
    assert (leak.kind, leak.identifier) == ("identifier", kind)


def test_rare_words_count_against_the_limit():
    model = linear(CountVectorizer(token_pattern=r"\S+"))
    assert not leaks(model, *notes("word{}", every=50))
    (leak,) = leaks(model, *notes("word{}", every=5))
    assert (leak.kind, leak.share.value) == ("values", pytest.approx(0.2, abs=0.005))
    assert not leaks(linear(CountVectorizer(min_df=10)), *notes("mrn44719{}", every=5))


@pytest.mark.parametrize("steps", [[], [TruncatedSVD(4)]])
def test_texts_are_found_as_vectors(steps):
    model = make_pipeline(TfidfVectorizer(), *steps, KNeighborsClassifier())
    assert told(model, *notes()) == {("records", "KNeighborsClassifier")}


def rising(n=2 * N):
    x, y = blobs(n)
    return np.exp(x[:, :1] * [1, 2, 3, 4, 5] / 5), y


@pytest.mark.parametrize("data", [blobs(2 * N), small_integers(), small_integers(6, 8), rising()])
@pytest.mark.parametrize("members", [101, N, 1800])
def test_summaries_and_weights_are_not_flagged(data, members):
    scalers = (
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
        preprocessing.MaxAbsScaler(),
    )
    for model in [
        *(linear(scaler) for scaler in scalers),
        linear(SimpleImputer(strategy="median"), StandardScaler()),
        linear(KMeans(2, random_state=0)),
        MLPClassifier(members, max_iter=2, random_state=0),
        Regression(slim=True),
        Keeps(lambda x: np.random.default_rng(1).normal(size=x.shape)),
    ]:
        assert not leaks(model, *data, members=members, shuffled=False), model


@pytest.mark.parametrize("members", [200, N, 1800])
def test_a_table_that_matches_the_holdout_as_well_is_not_flagged(members):
    grid = np.array(list(itertools.product(range(8), repeat=4)))
    for kept in (grid, np.random.default_rng(1).integers(8, size=(members, 4))):
        assert not leaks(Keeps(lambda _, kept=kept: kept), *small_integers(4, 8), members=members)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(class_weight="balanced"),
        forest(class_weight="balanced"),
        LGBMClassifier(n_estimators=5, verbose=-1),
        XGBClassifier(n_estimators=5),
        HistGradientBoostingClassifier(max_iter=5),
    ],
)
def test_ordinary_pipelines_are_not_flagged(model):
    assert not leaks(pipeline(model), *table(), shuffled=False)


def test_the_search_works_under_a_profiler():
    with cProfile.Profile():
        assert told(make_pipeline(StandardScaler(), SVC()), *blobs(2 * N)) == {("records", "SVC")}


def test_the_report_names_the_step_and_quotes_no_value():
    train, holdout = people(N), people(N, 1)
    train.loc[3, "ward"] = "ann.lee@example.org"
    model = pipeline(LogisticRegression(), handle_unknown="ignore").fit(*xy(train))
    report = audit(model, train, holdout, label="y", references=0)
    assert report.verdict == "fail"
    assert "OneHotEncoder (categories_) keeps a direct identifier" in membership(report)["summary"]
    assert "ann.lee" not in str(report.to_dict())


def nested(_):
    inner = []
    for _ in range(stored_arrays.MAX_DEPTH):
        inner = [inner]
    return inner


@pytest.mark.parametrize("keep", [nested, pickle.dumps])
def test_a_model_that_cannot_be_searched_never_passes(keep):
    train, holdout = blobs(1500), blobs(1500, 1)
    report = audit(Keeps(keep).fit(*train), train, holdout)
    assert (report.verdict, codes(report)) == ("inconclusive", {"file_not_searched"})


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: [row.tobytes() for row in x],
        lambda x: io.BytesIO(x.tobytes()),
        lambda x: {"table": pd.DataFrame(x).to_csv()},
    ],
)
def test_packed_values_are_noticed(keep):
    model = SklearnModel(Keeps(keep).fit(*blobs(100)), np.array([0, 1]))
    assert stored_arrays.stored_arrays(model).packed == ["Keeps"]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    "stored",
    [
        lambda rows: rows.to(torch.float8_e4m3fn),
        lambda rows: torch.nested.nested_tensor(list(rows)),
        lambda rows: torch.nested.nested_tensor(list(rows), layout=torch.jagged),
        lambda rows: (rows * -1j).conj().imag,
    ],
    ids=["float8", "nested", "jagged", "view"],
)
def test_every_kind_of_tensor_is_read_as_its_rows(stored):
    rows = torch.arange(12.0).reshape(4, 3)
    assert as_array(stored(rows)).tolist() == rows.tolist()

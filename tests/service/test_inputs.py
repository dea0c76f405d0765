"""Each kind of model gets its records as it met them in training, and filters hold."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs, forest, people, xy
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    SplineTransformer,
)
from xgboost import XGBClassifier

import leakgauge
from leakgauge.data.input_spec import ColumnSpec
from leakgauge.data.plain import plain_table
from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.models.files import ModelFile
from leakgauge.models.loader import load_model
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.torch.trained import TrainedNetwork
from leakgauge.service.inputs import InputColumn
from leakgauge.service.predictor import Predictor, predictions
from leakgauge.service.probing import probe_inputs
from leakgauge.service.quota import Quota, QuotaMeter
from leakgauge.service.refusal import RequestRefused
from leakgauge.service.state import ServiceState
from leakgauge.service.unseen_values import accept_unseen_values


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """From a model to a function that answers records as the service does."""
    with ServiceState.open(tmp_path_factory.mktemp("state"), create=True, durable=False) as state:
        caller = state.caller(state.add_key("a"))
        meter = QuotaMeter(state, Quota(rate=None, budget=None, repeats=10**6))

        def served(model):
            target = model if isinstance(model, TargetModel) else load_model(model, LoadOptions())
            predictor = Predictor(target, "", FULL, meter)

            def ask(records):
                answer, _ = predictor.answer(caller, json.dumps({"records": records}).encode())
                return json.loads(answer)["predictions"]

            return ask

        yield served


def chances(answers):
    return np.array([list(each["probabilities"].values()) for each in answers])


def as_json(frame):
    return json.loads(frame.to_json(orient="records"))


def refusal(ask, record):
    with pytest.raises(RequestRefused) as caught:
        ask([record])
    return caught.value.status, caught.value.column


def encoded(model, columns, remainder="passthrough"):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((encoder, columns), remainder=remainder), model)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["passthrough", "gaps", "nones", "codes", "booleans", "category", "ignored"]
)
def test_tables_give_the_models_own_probabilities(served, kind):
    x, y = xy(people(200))
    model = encoded(forest(), ["ward"], "drop" if kind == "ignored" else "passthrough")
    x["ward"] = {
        "gaps": x.ward.where(x.ward != "?"),
        "nones": x.ward.astype(object).where(x.ward != "?", None),
        "codes": x.ward.map({"east": 1, "west": 2, "?": 7}),
        "booleans": x.ward == "?",
        "category": x.ward.astype("category"),
    }.get(kind, x.ward)
    if kind == "category":
        model = HistGradientBoostingClassifier(max_iter=5)
    ask, truth = served(model.fit(x, y)), model.predict_proba(x)
    assert chances(ask(as_json(x))) == pytest.approx(truth)
    # A record that travels alone must not be typed differently.
    for at in {*x.drop_duplicates("ward").index, x.weight.isna().idxmax()}:
        assert chances(ask(as_json(x[at : at + 1]))) == pytest.approx(truth[at : at + 1])


def test_text_and_null_are_refused_where_only_the_model_can_tell(served):
    x, y = xy(people(100).dropna())
    ask = served(encoded(LogisticRegression(max_iter=999), ["ward"]).fit(x, y))
    record = as_json(x)[0]
    assert refusal(ask, record | {"age": "40"}) == (422, "age")
    assert refusal(ask, record | {"dose": None}) == (422, "dose")
    assert len(ask([record | {"ward": None}, record | {"ward": "new"}])) == 2


def test_types_are_found_behind_a_function(served):
    x, y = xy(people(100))
    x["ward"] = x.ward.where(x.ward != "?")
    model = make_pipeline(FunctionTransformer(plain_table), encoded(forest(), ["ward"])).fit(x, y)
    ask, gap = served(model), [x.ward.isna().idxmax()]
    assert chances(ask(as_json(x))) == pytest.approx(truth := model.predict_proba(x))
    assert chances(ask(as_json(x.loc[gap]))) == pytest.approx(truth[gap])
    assert refusal(ask, as_json(x)[0] | {"age": "old"}) == (422, "age")
    assert refusal(ask, as_json(x)[0] | {"ward": 3}) == (422, "ward")


def test_a_column_of_dates_is_not_taken_for_numbers(served):
    x = pd.DataFrame({"seen": ["2019-05-01", "2021-05-01"]})
    year = FunctionTransformer(lambda frame: pd.to_datetime(frame.seen).dt.year.to_frame())
    model = make_pipeline(year, Ridge()).fit(x, [0, 1])
    assert [each["value"] for each in served(model)(as_json(x))] == pytest.approx(model.predict(x))


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_saved_networks(served, name):
    x, y = xy(people(40))
    if name == "cnn":
        x = np.random.default_rng(0).integers(0, 256, (40, 16, 16), dtype=np.uint8)
    classes, codes = np.unique(y, return_inverse=True)
    records = Records(x=x, y=codes, classes=classes)
    recipe = load_model(name, LoadOptions(param={"epochs": 1})).recipe(records)
    network = TrainedNetwork.of(recipe.fit(records, 0), recipe, classes)
    ((file, content),) = network.artifact(records).files.items()
    ask = served(load_model(ModelFile(file, content), LoadOptions()))
    sent = as_json(x) if name == "mlp" else [{"x": image} for image in x.tolist()]
    assert chances(ask(sent)) == pytest.approx(network.predict_proba(x), abs=1e-6)
    assert refusal(ask, sent[0] | {"x": [[1, 2]]}) == (422, "x")


def test_private_trees(served):
    options = {"label": "y", "epsilon": 3, "param": {"trees": 5}, "quiet": True}
    trees, x = leakgauge.train("boosting", people(2000), **options).model, xy(people(40, 1))[0]
    ask = served(load_model(ModelFile("model.trees", trees.saved.to_bytes()), LoadOptions()))
    x.loc[0, "ward"] = "unseen"
    assert chances(ask(as_json(x))) == pytest.approx(trees.predict_proba(x))


def test_arrays_texts_and_regressions(served):
    x, y = blobs(50)
    ask = served(model := Ridge().fit(x, y))
    values = [each["value"] for each in ask([{"x": row} for row in x.tolist()])]
    assert values == pytest.approx(model.predict(x))
    for bad in [1] * 4, [1] * 4 + ["1"], [1] * 4 + [None], [1] * 4 + [np.nan], [[1], [1, 1]], 1:
        assert refusal(ask, {"x": bad}) == (422, "x")
    texts = ["good day", "bad day", "good", "bad"]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, [True, False] * 2)
    answers = served(model)([{"text": text} for text in texts])
    assert chances(answers) == pytest.approx(model.predict_proba(texts))
    assert [each["label"] for each in answers] == [True, False] * 2


def test_a_crash_shows_no_value(served, caplog):
    def fussy(frame):
        if (frame.a > 900).any():
            raise RuntimeError(f"too much: {frame.a.max()}")
        return frame

    model = make_pipeline(FunctionTransformer(fussy), Ridge())
    ask = served(model.fit(pd.DataFrame({"a": [1, 2]}), [1, 2]))
    with pytest.raises(RequestRefused) as caught:
        ask([{"a": 987}])
    assert caught.value.status == 500
    assert "RuntimeError" in caplog.text
    assert "987" not in caplog.text + caught.value.detail


def postcodes(values):
    return pd.DataFrame({"postcode": values * 10, "dose": np.arange(10.0 * len(values))})


def alternating(x):
    return np.arange(len(x)) % 2


def by_postcode(encoder, model=None):
    columns = make_column_transformer((encoder, ["postcode"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression() if model is None else model)


STRICT = {
    "one-hot": lambda: by_postcode(OneHotEncoder()),
    "dropped": lambda: by_postcode(OneHotEncoder(drop="first")),
    "infrequent": lambda: by_postcode(OneHotEncoder(max_categories=2)),
    "ordinal": lambda: by_postcode(OrdinalEncoder(), forest()),
    "hidden": lambda: make_pipeline(FunctionTransformer(pd.DataFrame), STRICT["one-hot"]()),
    "calibrated": lambda: CalibratedClassifierCV(STRICT["one-hot"](), cv=2),
    "xgboost": lambda: XGBClassifier(n_estimators=2, enable_categorical=True),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("kind", STRICT)
@pytest.mark.parametrize("values", [["A1", "B2", "C3"], [11, 22, 33]])
def test_no_status_tells_which_categories_were_seen(served, kind, values):
    x = postcodes(values)
    x = x.astype({"postcode": "category"}) if kind == "xgboost" else x
    model = STRICT[kind]().fit(x, alternating(x))
    truth, ask = model.predict_proba(x), served(model)
    assert chances(ask(as_json(x))) == pytest.approx(truth)
    others = ["Z9", "A11", "?", ""] if isinstance(values[0], str) else [12, 0.5, -1, 2**70]
    records = [{"postcode": value, "dose": 1} for value in [values[0], None, *others]]
    assert [len(ask([record])) for record in records] == [1] * 6
    assert len(ask(records)) == 6


def test_an_unseen_category_is_none_of_the_known_ones(served):
    x, new = postcodes(["A1", "B2"]), pd.DataFrame({"postcode": ["Z9"], "dose": [3.0]})
    tolerant = by_postcode(OneHotEncoder(handle_unknown="ignore")).fit(x, alternating(x))
    ask = served(STRICT["one-hot"]().fit(x, alternating(x)))
    assert chances(ask(as_json(new))) == pytest.approx(tolerant.predict_proba(new))


@pytest.mark.parametrize("unknown", ["error", "ignore"])
def test_a_pooled_category_gets_the_answer_of_an_unseen_one(unknown):
    x = pd.DataFrame({"postcode": ["north"] * 20 + ["south"] * 20 + ["one person's"]})
    encoder = OneHotEncoder(min_frequency=10, handle_unknown=unknown)
    model = make_pipeline(encoder, LogisticRegression()).fit(x, np.arange(41) >= 20)
    accept_unseen_values(model)
    rare, unseen = model.predict_proba(pd.DataFrame({"postcode": ["one person's", "nobody's"]}))
    assert rare.tolist() == unseen.tolist()


def test_arrays_of_codes_and_new_gaps_are_answered_too(served):
    x = np.array([[1.0, np.nan], [2.0, 5.0]] * 5)
    for step in OneHotEncoder(), make_union(MissingIndicator(), SimpleImputer()):
        ask = served(make_pipeline(step, LogisticRegression()).fit(x, alternating(x)))
        assert len(ask([{"x": [7, 7]}, {"x": [None, 5]}])) == 2


@pytest.mark.parametrize("extra", ["?", "NA", "", None, np.nan])
def test_the_published_columns_are_the_same_with_and_without_one_person(extra):
    def columns(x):
        expected = load_model(model := STRICT["one-hot"]().fit(x, alternating(x)), LoadOptions())
        accept_unseen_values(model)
        return probe_inputs(expected.expected, model.predict, opaque=False).columns

    x = postcodes(["A1", "B2"]).astype({"postcode": object})
    joined = x.copy()
    joined.loc[0, "postcode"] = extra
    assert columns(x) == columns(joined)


def test_a_marker_is_a_category_if_the_model_knows_it_and_else_missing(served):
    x = postcodes(["A1", "?", np.nan])
    model = STRICT["one-hot"]().fit(x, np.arange(30) % 3)
    sent = [{"postcode": value, "dose": 1} for value in ("?", "NA", None)]
    meant = pd.DataFrame({"postcode": ["?", np.nan, np.nan], "dose": 1})
    assert chances(served(model)(sent)) == pytest.approx(model.predict_proba(meant))


class Lookup(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.codes_ = {value: at for at, value in enumerate(np.unique(x))}
        return self

    def transform(self, x):
        return np.array([[self.codes_[value]] for value in np.ravel(x)])


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (by_postcode(Lookup()), ["A1", "B2"]),
        (by_postcode(Lookup()), [1, 2]),
        (by_postcode(OrdinalEncoder(), CategoricalNB()), ["A1", "B2"]),
        (by_postcode(SplineTransformer(extrapolation="error")), [1, 2]),
        (CategoricalNB(), [1, 2]),
        (RadiusNeighborsClassifier(), [1, 2]),
    ],
)
def test_a_model_whose_errors_would_tell_its_training_values_is_not_served(served, model, values):
    x = postcodes(values)
    with pytest.raises(InputError, match="would tell callers which values"):
        served(model.fit(x, alternating(x)))


def one_hot_beside(rest):
    return make_column_transformer((OneHotEncoder(sparse_output=False), [0]), remainder=rest)


CODES = np.array([[10.0, 0], [20, 1], [30, 2]] * 10)


@pytest.mark.parametrize(
    "steps",
    [
        (OrdinalEncoder(), CategoricalNB()),
        (OrdinalEncoder(), CategoricalNB(min_categories=9)),
        (one_hot_beside("passthrough"), CategoricalNB()),
        (one_hot_beside("passthrough"), CategoricalNB(min_categories=2)),
        (
            OneHotEncoder(categories=[[10, 20, 30, 40], [0, 1, 2]], sparse_output=False),
            CategoricalNB(),
        ),
    ],
)
def test_naive_bayes_that_an_unseen_code_can_reach_is_not_served(served, steps):
    with pytest.raises(InputError, match="would tell callers which values"):
        served(make_pipeline(*steps).fit(CODES, alternating(CODES)))


@pytest.mark.parametrize(
    "steps",
    [
        (one_hot_beside("drop"), CategoricalNB()),
        (
            one_hot_beside(KBinsDiscretizer(3, encode="ordinal", strategy="uniform")),
            CategoricalNB(),
        ),
        (one_hot_beside("passthrough"), CategoricalNB(min_categories=9)),
    ],
)
def test_naive_bayes_on_bounded_codes_answers_for_unseen_values(served, steps):
    ask = served(make_pipeline(*steps).fit(CODES, alternating(CODES)))
    assert len(ask([{"x": [10, 2]}, {"x": [15, 3]}])) == 2


def test_spaces_make_no_new_record_whether_or_not_the_category_is_known():
    ward = InputColumn.of("ward", ColumnSpec(kind="category", known=("east",)))
    assert ward.read(["east", " east", "north", " north"])[1] == ["east"] * 2 + ["north"] * 2


@pytest.fixture(scope="module")
def two_models(served, fitted):
    return served(fitted), served(Ridge().fit(*blobs(9)))


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@settings(max_examples=25)
@given(st.recursive(scalars, lambda inner: st.lists(inner, max_size=5)))
def test_any_value_is_answered_or_refused_by_name(two_models, value):
    table, arrays = two_models
    plain = {"age": 1, "dose": 1, "weight": 1, "ward": "east"}
    cases = [(table, plain, "age"), (table, plain, "ward"), (arrays, {}, "x")]
    for ask, record, column in cases:
        try:
            outcome = len(ask([record | {column: value}]))
        except RequestRefused as refused:
            outcome = refused.status, refused.column
        assert outcome in (1, (422, column))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("round:1", {"label": "b", "probabilities": {"a": 0.1, "b": 0.4, "c": 0.4}}),
        ("round:0", {"label": None, "probabilities": {"a": 0.0, "b": 0.0, "c": 0.0}}),
        ("top:2", {"label": "c", "probabilities": pytest.approx({"b": 0.42, "c": 0.44})}),
        ("labels", {"label": "c"}),
    ],
)
def test_an_answer_tells_no_more_than_the_filter_left(name, shown):
    outputs = OutputFilter.parse(name)
    left = outputs.apply(np.log([[0.14, 0.42, 0.44]]), regression=False)
    assert predictions(left, "abc", outputs) == [shown]

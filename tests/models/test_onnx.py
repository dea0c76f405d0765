"""ONNX models, held to the predictions of the libraries that they were converted from."""

import os
import pickle

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from onnx import TensorProto, helper, numpy_helper
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from samples import audit, blobs, codes, membership, metric
from scipy.special import expit, softmax
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import leakgauge
from leakgauge import InputError
from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.records import Records
from leakgauge.evaluation.stored_values.search import find_stored_values
from leakgauge.models.formats.onnx_graph import attributes_of, import_runtime
from leakgauge.models.inspection.components import find_components
from leakgauge.models.loader import load_model
from leakgauge.models.scrubbing.rounding import STRENGTHS
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.target import LoadOptions
from leakgauge.stats.roc import Roc

MEMBER = np.arange(1200) < 600
FOREST = {"n_estimators": 10, "min_samples_leaf": 15, "random_state": 0}
LIGHT = {"n_estimators": 15, "verbose": -1}


def records_of(classes, size=1200):
    """Regression for 0 classes. The values are whole float32s, as a graph reads them."""
    x, y = blobs(size, classes=max(classes, 2))
    x = x.astype(np.float32).astype(float)
    if not classes:
        return Records(x=x, y=x[:, 0] + np.random.default_rng(1).normal(size=size), classes=None)
    return Records(x=x, y=y, classes=np.arange(classes))


def convert(model, **options):
    library, types = type(model).__module__.split(".")[0], [("x", FloatTensorType([None, 5]))]
    if converter := {"lightgbm": convert_lightgbm, "xgboost": convert_xgboost}.get(library):
        return converter(model, initial_types=types)
    return to_onnx(model, np.zeros((1, 5), np.float32), **options)


def trained(model, records):
    return clone(model).fit(records.x[MEMBER], records.labels[MEMBER])


def loaded(source, records, **options):
    return load_model(source, LoadOptions(**options)).fitted(records)


def refit(model):
    return lambda x, y: clone(model).fit(x, y)


def network(last, outputs, batch=None):
    """One dense layer, as PyTorch would export it, with no classes named."""
    weights = np.random.default_rng(0).normal(size=(5, outputs)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node(last, ["z"], ["out"])],
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 5])],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [batch, outputs])],
        [numpy_helper.from_array(weights, "w")],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8), weights


def tpr(scores):
    return Roc.by_truth(scores, MEMBER).tpr(0.01)


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (RandomForestClassifier(**FOREST), 2),
        (LogisticRegression(), 3),
        (KNeighborsClassifier(), 2),
        (MLPClassifier(4, solver="lbfgs", tol=0.1, random_state=0), 2),
    ],
)
def test_a_classifier_gives_the_probabilities_and_classes_of_its_source(model, classes, zipmap):
    records = records_of(classes)
    records = Records(x=records.x, y=records.y, classes=np.array(["a", "b", "c"][:classes], object))
    model = trained(model, records)
    target = load_model(convert(model, options={"zipmap": zipmap}), LoadOptions())
    assert target.expected.classes.tolist() == model.classes_.tolist()
    outputs = target.fitted(records).outputs(records)
    np.testing.assert_allclose(np.exp(outputs), model.predict_proba(records.x), atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_that_are_no_probabilities_favour_the_predicted_class(classes):
    records = records_of(classes)
    model = trained(SVC(break_ties=True), records)
    outputs = loaded(convert(model), records).outputs(records)
    assert (outputs.argmax(axis=1) == model.predict(records.x)).mean() > 0.99


def test_a_file_a_proto_and_a_session_are_the_same_regression(tmp_path):
    records = records_of(0)
    model = trained(Ridge(), records)
    onnx.save(proto := convert(model), path := tmp_path / "m.onnx")
    sessions = map(onnxruntime.InferenceSession, (str(path), proto.SerializeToString()))
    for source in (path, proto, *sessions, pickle.loads(pickle.dumps(leakgauge.load(path)))):
        target = load_model(source, LoadOptions())
        assert target.expected.task == "regression"
        outputs = target.fitted(records).outputs(records)
        np.testing.assert_allclose(outputs[:, 0], model.predict(records.x), atol=1e-5)


@pytest.mark.parametrize(
    ("last", "outputs", "batch"),
    [("Identity", 3, None), ("Softmax", 3, 7), ("Sigmoid", 1, 1), ("Identity", 1, None)],
)
def test_a_network_without_classes_takes_them_from_the_labels(last, outputs, batch):
    records, (proto, weights) = records_of(max(outputs, 2), 30), network(last, outputs, batch)
    z = records.x @ weights
    expected = softmax(z, axis=1) if outputs > 1 else expit(z * [-1, 1])
    np.testing.assert_allclose(np.exp(loaded(proto, records).outputs(records)), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (ExtraTreesClassifier(**FOREST, class_weight={0: 3, 1: 1, 2: 1}), 3),
        (RandomForestRegressor(**FOREST, bootstrap=False, max_features=2), 0),
        (GradientBoostingClassifier(n_estimators=15, learning_rate=0.3), 2),
        (HistGradientBoostingClassifier(max_iter=8, l2_regularization=2), 3),
        (XGBClassifier(n_estimators=10, scale_pos_weight=3, reg_alpha=0.5, reg_lambda=4), 2),
        (LGBMClassifier(**LIGHT), 2),
        (LGBMRegressor(**LIGHT), 0),
    ],
)
def test_the_equations_of_the_leaves_hold_for_the_training_rows_alone(model, classes):
    records = records_of(classes)
    model = loaded(convert(trained(model, records)), records)
    (component,) = find_components(model, records, MEMBER)
    errors = {True: [], False: []}
    for sums in (sums for tree in component.read().trees for sums in tree.sums):
        member = MEMBER if sums.candidate is None else MEMBER[sums.candidate]
        for side, found in errors.items():
            fitted = np.bincount(sums.group, sums.term * (member == side), len(sums.total))
            found += [np.nanmax(np.abs(fitted - sums.total))]
    assert max(errors[True]) < 1e-3
    assert min(errors[False]) > 0.5
    assert attack_file(model, records, ~MEMBER).unread


def test_thresholds_in_float32_identify_as_many_members_as_the_source_s():
    records = records_of(2)
    model = trained(make_pipeline(StandardScaler(), RandomForestClassifier(**FOREST)), records)
    own, source = (
        attack_file(each, records, MEMBER)
        for each in (loaded(convert(model), records), SklearnModel(model, records.classes))
    )
    assert not own.unread
    assert (
        tpr(own.signals["split_thresholds"]) > 0.9 * tpr(source.signals["split_thresholds"]) > 0.2
    )


def test_sampled_rows_explain_a_misfit_only_if_the_recipe_has_them():
    records, model = records_of(2), LGBMClassifier(**LIGHT, subsample=0.7, subsample_freq=1)
    proto = convert(trained(model, records))
    assert not attack_file(loaded(proto, records, fit=refit(model)), records, MEMBER).unread
    converted = loaded(proto, records, fit=lambda x, y: convert(refit(model)(x, y)))
    result = attack_file(converted, records, MEMBER)
    assert result.unread
    assert tpr(result.signals["split_thresholds"]) > 0.2


def test_a_loss_that_cannot_be_replayed_neither_passes_nor_is_exported():
    records = records_of(0)
    source = GradientBoostingRegressor(n_estimators=10, loss="absolute_error")
    model = loaded(convert(trained(source, records)), records, fit=refit(source))
    assert attack_file(model, records, MEMBER).unread
    with pytest.raises(InputError, match="cannot be exported"):
        model.exported(records.take(np.flatnonzero(MEMBER)), STRENGTHS[0])


def test_a_wide_linear_model_gives_away_as_many_members_as_its_source():
    x = np.random.default_rng(0).normal(size=(1200, 300)).astype(np.float32)
    records = Records(x=x, y=np.arange(1200) % 2, classes=np.arange(2))
    model = trained(LogisticRegression(C=0.01, tol=1e-8), records)
    own, source = (
        tpr(attack_file(each, records, MEMBER).signals["leaf_statistics"])
        for each in (loaded(to_onnx(model, x[:1]), records), SklearnModel(model, records.classes))
    )
    assert own > 0.9 * source > 0.1


@pytest.mark.parametrize("model", [RandomForestClassifier(**FOREST), LGBMClassifier(**LIGHT)])
def test_a_reference_holds_only_the_numbers_that_the_released_file_holds(model):
    records = records_of(2)
    proto, members = convert(trained(model, records)), records.take(np.flatnonzero(MEMBER))
    target = load_model(proto, LoadOptions(fit=refit(model)))
    reference = target.recipe(records).fit(members, 0)
    own, released = (attack_file(m, records, MEMBER) for m in (reference, target.fitted(records)))
    assert own.read == released.read
    for name, scores in released.signals.items():
        np.testing.assert_array_equal(own.signals[name], scores)


def test_a_fit_that_cannot_be_converted_is_asked_for_the_graph():
    records = records_of(2)
    model = trained(LogisticRegression(), records)
    target = load_model(convert(model), LoadOptions(fit=lambda x, y: model.predict_proba))
    with pytest.raises(InputError, match="convert the model as you did"):
        target.recipe(records).fit(records, 0)


def test_references_in_onnx_cannot_stand_for_a_file_that_holds_more():
    records, model = records_of(2), RandomForestClassifier(**FOREST)
    options = LoadOptions(fit=lambda x, y: convert(refit(model)(x, y)))
    with pytest.raises(InputError, match="before it is converted"):
        load_model(trained(model, records), options).recipe(records).fit(records, 0)


def stored(proto, records):
    found = find_stored_values(loaded(proto, records), records, MEMBER, limit=0.05)
    return {(leak.kind, array.part) for leak in found.leaks for array in leak.arrays}, found.packed


@pytest.mark.parametrize(
    ("model", "found"),
    [
        (SVC(), {("records", "SVMClassifier")}),
        (make_pipeline(StandardScaler(), SVC()), {("records", "SVMClassifier")}),
        (make_pipeline(StandardScaler(), KNeighborsClassifier()), {("records", "Scan")}),
        (make_pipeline(StandardScaler(), RandomForestClassifier(**FOREST)), set()),
        (MLPClassifier(30, solver="lbfgs", tol=0.1, random_state=0), set()),
    ],
)
def test_training_rows_in_attributes_and_initialisers_are_found(model, found):
    records = records_of(2)
    assert stored(convert(trained(model, records)), records) == (found, [])


def test_rows_that_no_node_uses_and_long_metadata_are_found():
    records = records_of(2)
    proto = convert(trained(LogisticRegression(), records))
    proto.graph.initializer.append(numpy_helper.from_array(records.x[:50], "spare"))
    proto.metadata_props.add(key="sample", value=str(records.x[:50].tolist()))
    assert stored(proto, records) == ({("records", "ModelProto")}, ["ModelProto"])


@pytest.mark.parametrize(("longest", "leaks"), [(3, True), (1, False)])
def test_a_vocabulary_s_rare_runs_of_common_words_are_found(longest, leaks):
    words = np.random.default_rng(0).integers(10, 99, (1200, 3))
    texts = pd.Series([" ".join(f"w{each}" for each in row) for row in words])
    records = Records(x=texts, y=words[:, 0] % 2, classes=np.arange(2))
    counter = CountVectorizer(ngram_range=(1, longest))
    model = trained(make_pipeline(counter, LogisticRegression()), records)
    proto = to_onnx(model, np.array(["a"]))
    outputs = loaded(proto, records).outputs(records)
    np.testing.assert_allclose(np.exp(outputs), model.predict_proba(texts), atol=1e-5)
    assert (("values", "TfIdfVectorizer") in stored(proto, records)[0]) == leaks


def test_tensors_in_other_files_are_refused_though_they_are_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto, _ = network("Identity", 3)
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    with pytest.raises(InputError, match="other files"):
        load_model("m.onnx", LoadOptions())
    onnx.save(onnx.load("m.onnx"), "whole.onnx")
    assert load_model("whole.onnx", LoadOptions()).expected.count == 5


@pytest.mark.parametrize(("domain", "op_type"), [("my.ops", "Own"), ("com.microsoft", "EPContext")])
def test_operators_that_need_outside_code_are_refused(domain, op_type):
    proto, _ = network(op_type, 3)
    proto.graph.node[1].domain = domain
    with pytest.raises(InputError, match="needs code from outside"):
        load_model(proto, LoadOptions())


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_damaged_file_is_named(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.onnx is not an ONNX model"):
        load_model(tmp_path / "m.onnx", LoadOptions())


def test_telemetry_is_switched_off(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    import_runtime()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (RandomForestClassifier(**FOREST), 2),
        (RandomForestClassifier(**FOREST), 3),
        (XGBClassifier(n_estimators=5), 3),
        (LGBMRegressor(**LIGHT), 0),
    ],
)
def test_scrubbing_keeps_the_predictions_and_hides_the_thresholds(model, classes):
    records = records_of(classes)
    proto = convert(trained(model, records))
    proto.doc_string = "trained on ward 7"
    model, members = loaded(proto, records, fit=refit(model)), records.take(np.flatnonzero(MEMBER))
    product, target = model.exported(members, STRENGTHS[2])
    before, after = (each.outputs(records) for each in (model, product.model))
    before, after = (np.exp(before), np.exp(after)) if classes else (before, after)
    assert np.abs(before - after).mean() < 0.2 * before.std()
    assert b"ward" not in product.files["model.onnx"]
    onnx.checker.check_model(product.predictor.proto)
    leaks = (attack_file(m, records, MEMBER).signals for m in (model, product.model))
    before, after = (tpr(each["split_thresholds"]) for each in leaks)
    assert after < 0.04 < 0.15 < before
    # The attacker knows the defence, so the references get the same steps.
    reference = target.recipe(records).fit(members, 0)
    own, released = (attributes_of(m.graph.proto.graph.node[0]) for m in (reference, product.model))
    np.testing.assert_array_equal(own["nodes_values"], released["nodes_values"])


def table(size, seed):
    x, y = blobs(size, seed)
    ward = np.random.default_rng(seed).choice(["east", "?", "01"], size)
    columns = {"dose-mg": x[:, 0].round(5), "age": x[:, 1].round(5), "ward": ward}
    return pd.DataFrame(columns).assign(y=np.where(y, "ill", "well"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "size", "status"),
    [(RandomForestClassifier(**FOREST), 600, "fail"), (LogisticRegression(), 3000, "pass")],
)
def test_a_file_with_an_input_for_each_column_is_audited(tmp_path, last, size, status):
    train, holdout = table(size, 0), table(size, 1)
    encode = make_column_transformer(
        (OneHotEncoder(), ["ward"]), (StandardScaler(), ["dose-mg", "age"])
    )
    model, x = make_pipeline(encode, last), train.drop(columns="y")
    sample = x[:1].astype({"dose-mg": np.float32, "age": np.float32})
    onnx.save(to_onnx(clone(model).fit(x, train.y), sample), path := tmp_path / "m.onnx")
    files = [tmp_path / "train.csv", tmp_path / "holdout.csv"]
    for frame, file in zip((train, holdout), files, strict=True):
        frame.iloc[:, ::-1].to_csv(file, index_label="id")
    with pytest.raises(InputError, match="no training settings"):
        audit(path, *files, label="y")
    report = audit(path, *files, label="y", fit=refit(model))
    assert membership(report)["status"] == status
    assert "file_not_read" not in codes(report)


@pytest.mark.slow
def test_export_writes_a_file_that_onnxruntime_runs_and_that_passes(tmp_path):
    train, holdout = blobs(3000), blobs(3000, 1)
    model = RandomForestClassifier(10, min_samples_leaf=50, random_state=0)
    onnx.save(convert(model.fit(*train), options={"zipmap": False}), path := tmp_path / "m.onnx")
    options = {"fit": refit(model), "references": 4, "jobs": 1, "quiet": True}
    assert metric(audit(path, train, holdout, **options))["low"] > 0.05
    report = leakgauge.export(path, train, holdout, out=tmp_path / "out", **options)
    assert report.to_dict()["findings"]["export"]["status"] == "pass"
    session = onnxruntime.InferenceSession(str(exported := tmp_path / "out" / "model.onnx"))
    labels = session.run(None, {"X": holdout[0].astype(np.float32)})[0]
    assert (labels == model.predict(holdout[0])).mean() > 0.95
    np.testing.assert_array_equal(report.model.predict(holdout[0]), labels)
    assert membership(audit(exported, train, holdout, **options))["status"] == "pass"
    with pytest.raises(InputError, match="already exported"):
        leakgauge.export(exported, train, holdout, **options)

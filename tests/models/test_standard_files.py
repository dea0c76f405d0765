"""Own models outside leakgauge: as a Pipeline, as ONNX, and in scikit-learn's inspection tools."""

import hashlib
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibrationDisplay
from sklearn.inspection import partial_dependence, permutation_importance

import leakgauge
from leakgauge import InputError
from leakgauge.models.formats.onnx_graph import import_runtime

torch = pytest.importorskip("torch")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow


def patients(rows, seed=0, label="two"):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "age": rng.normal(55, 20, rows).round(),
            "dose": np.where(rng.random(rows) < 0.3, np.nan, rng.gamma(2, 1, rows)),
            "ward": rng.choice(np.array(["7", "12", "icu", None], dtype=object), rows),
            "sex": rng.choice(["f", "m"], rows),
            "label": rng.random(rows) < 0.5,
        }
    )
    risk = (x.age - 55) / 10 + 2 * (x.ward == "7") + x.dose.isna() + rng.normal(0, 1, rows)
    labels = {"two": np.where(risk > 2, "ill", "well"), "three": np.digitize(risk, [0, 2])}
    return x, labels.get(label, 1000 + 50 * risk.to_numpy())


def trained(model, label="two", out=None, arrays=False, **options):
    sets = [patients(rows, seed, label) for rows, seed in ((3000, 0), (200, 1))]
    if arrays:
        sets = [(x[["age", "dose"]].to_numpy(), y) for x, y in sets]
    param = {"trees": 40} if model == "boosting" else {"epochs": 2}
    options = {"epsilon": 8, "param": param, "quiet": True} | options
    return leakgauge.train(model, *sets, out=out, **options).model


def new_patients():
    x = patients(300, 5)[0]
    x.loc[:2, "age"], x.loc[3, "ward"], x.loc[4, "sex"] = [-1e6, 1e6, np.nan], "new", None
    return x


def answers(model, x):
    return model.predict_proba(x) if hasattr(model, "classes_") else model.predict(x)


def run_onnx(path, x):
    """As the recipient would, with onnxruntime alone."""
    session = import_runtime().InferenceSession(str(path))
    if not isinstance(x, pd.DataFrame):
        return session.run(None, {"x": x})
    feed = {
        each.name: x[[each.name]].fillna("").to_numpy(object)
        if each.type == "tensor(string)"
        else x[[each.name]].to_numpy(float)
        for each in session.get_inputs()
    }
    return session.run(None, feed)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    for name in ("logistic", "boosting"):
        trained(name, out=folder / name)
    return folder


@pytest.mark.parametrize("label", ["two", "three", "number"])
def test_a_private_linear_model_becomes_a_plain_pipeline(label):
    model, x = trained("logistic", label), new_patients()
    pipeline = leakgauge.export(model).model
    assert b"leakgauge" not in pickle.dumps(pipeline)
    assert answers(pipeline, x) == pytest.approx(answers(model, x), rel=1e-5, abs=1e-5)
    assert pipeline[-1].coef_.shape[-1] == len(pipeline[:-1].get_feature_names_out())
    # Read by pandas, a ward's code is a number unless the file has a word among them.
    coded = x[x.ward.isin(["7", "12"]) | x.ward.isna()]
    for wards in (coded.ward.astype(float), coded.ward.astype("category")):
        assert answers(pipeline, coded.assign(ward=wards)) == pytest.approx(
            answers(model, coded), rel=1e-5, abs=1e-5
        )


def test_a_federated_logistic_regression_becomes_a_pipeline_with_no_claim():
    x, y = patients(600)
    table = x.assign(y=y, site=np.arange(600) % 3)
    options = {"label": "y", "site": "site", "rounds": 2, "baselines": False, "quiet": True}
    model = leakgauge.federate("logistic", table, **options).model
    report, x = leakgauge.export(model), new_patients().drop(index=[0, 1])
    assert report.model.predict_proba(x) == pytest.approx(model.predict_proba(x), abs=1e-5)
    assert (report.verdict, list(report.to_dict()["findings"])) == (None, ["export"])
    assert "no guarantee" in str(report.to_dict()["findings"]["export"]["summary"])


@pytest.mark.parametrize(
    ("name", "label", "arrays"),
    [
        ("boosting", "two", False),
        ("boosting", "three", True),
        ("boosting", "number", False),
        ("mlp", "two", False),
        ("mlp", "number", True),
    ],
)
def test_trees_and_networks_predict_the_same_in_onnxruntime(tmp_path, name, label, arrays):
    model, x = trained(name, label, arrays=arrays), new_patients()
    x.loc[5, "dose"] = np.inf
    x = x[["age", "dose"]].to_numpy() if arrays else x
    leakgauge.export(model, out=tmp_path)
    *labels, outputs = run_onnx(tmp_path / "model.onnx", x)
    close = 1e-12 if name == "boosting" else 1e-5
    assert outputs.squeeze() == pytest.approx(answers(model, x), rel=close, abs=close)
    assert [each.tolist() for each in labels] == [model.predict(x).tolist()] * (label != "number")


@pytest.mark.parametrize(
    ("name", "shape", "param"),
    [
        ("cnn", (38, 34, 3), {"wavelets": True, "depth": 0}),
        ("cnn", (19, 19), {"activation": "gelu", "depth": 1}),
        ("lenet", (2, 9, 9), {}),
        ("mlp", (6, 6, 3), {}),
    ],
)
def test_image_networks_predict_the_same_in_onnxruntime(tmp_path, name, shape, param):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 256, (80, *shape), dtype=np.uint8), np.arange(80) % 3
    options = {"param": param | {"epochs": 2}, "quiet": True}
    model = leakgauge.train(name, (x[:60], y[:60]), (x[60:], y[60:]), **options).model
    leakgauge.export(model, out=tmp_path)
    chances = run_onnx(tmp_path / "model.onnx", x.astype(np.float32))[1]
    assert chances == pytest.approx(model.predict_proba(x), abs=1e-5)
    assert chances.std(axis=0).min() > 1e-4


@pytest.mark.parametrize(
    ("name", "file"), [("logistic", "model.skops"), ("boosting", "model.onnx")]
)
def test_the_guarantee_lies_beside_the_file_and_no_data_is_read(folders, tmp_path, name, file):
    model, out, x = leakgauge.load(folders / name), tmp_path / "release", new_patients()
    (tmp_path / "train.csv").write_bytes(b"\0 not a table")
    leakgauge.export(folders / name, tmp_path / "train.csv", label="y", out=out)
    assert {p.name for p in out.iterdir()} == {file, "guarantee.json", "report.json", "report.html"}
    stated = json.loads((out / "guarantee.json").read_bytes())
    assert (stated["epsilon"], stated["delta"]) == (pytest.approx(model.epsilon), 1e-5)
    assert stated["file_sha256"] == hashlib.sha256((out / file).read_bytes()).hexdigest()
    x.to_csv(tmp_path / "new.csv", index=False)
    for source in (out, folders / name):
        scored = leakgauge.predict(source, tmp_path / "new.csv")
        assert scored.probability_ill.to_numpy() == pytest.approx(
            model.predict_proba(x)[:, 0], abs=1e-5
        )


@pytest.mark.parametrize(
    ("policy", "verdict"),
    [({"guarantee.epsilon": 1}, "fail"), ({"membership.auc": 0.6}, "inconclusive")],
)
def test_no_file_is_written_beyond_a_limit(folders, tmp_path, policy, verdict):
    report = leakgauge.export(folders / "boosting", policy=policy, out=tmp_path)
    assert (report.verdict, report.model) == (verdict, None)
    assert not (tmp_path / "model.onnx").exists()


def test_a_copy_that_predicts_otherwise_is_not_written(folders, tmp_path, monkeypatch):
    from leakgauge.models.conversion.onnx_builder import GraphBuilder

    # Missing values would go to the first bin.
    monkeypatch.setattr(GraphBuilder, "is_finite", lambda graph, _: graph.add("Identity", True))
    with pytest.raises(InputError, match="predictions would differ"):
        leakgauge.export(folders / "boosting", out=tmp_path)
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("name", ["logistic", "boosting", "onnx"])
def test_the_inspection_tools_of_scikit_learn_take_a_loaded_model(folders, tmp_path, name):
    from matplotlib.figure import Figure

    if name == "onnx":
        leakgauge.export(folders / "boosting", out=tmp_path)
    model, (x, y) = leakgauge.load(tmp_path if name == "onnx" else folders / name), patients(400, 3)
    assert model.score(x, y) == np.mean(model.predict(x) == y)
    found = permutation_importance(model, x, y, scoring="roc_auc", n_repeats=1, random_state=0)
    assert x.columns[found.importances_mean.argmax()] == "age"
    curve = partial_dependence(model, x, ["age"], grid_resolution=3)
    by_hand = [model.predict_proba(x.assign(age=a))[:, 1].mean() for a in curve.grid_values[0]]
    assert curve.average[0] == pytest.approx(by_hand)
    shown = CalibrationDisplay.from_estimator(model, x, y, pos_label="ill", ax=Figure().subplots())
    assert shown.y_prob == pytest.approx(model.predict_proba(x)[:, 0])


def test_they_take_a_regression_too():
    model, (x, y) = trained("boosting", "number"), patients(300, 3, "number")
    assert permutation_importance(model, x, y, n_repeats=1).importances_mean.argmax() == 0
    assert np.diff(partial_dependence(model, x, ["age"], grid_resolution=2).average[0]) > 0

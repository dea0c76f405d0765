"""Folders that MLflow itself has written, held to the predictions of the models in them."""

import os
import shutil
import subprocess
import sys

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import mlflow
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import yaml
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from mlflow.models import infer_signature
from samples import audit, blobs, codes, membership
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from leakgauge import InputError
from leakgauge.data.records import Records
from leakgauge.evaluation.stored_values.search import find_stored_values
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions

NAMES = list("abcde")
X, Y = blobs(600)
FRAME, MEMBER = pd.DataFrame(X, columns=NAMES), np.arange(600) < 300
RECORDS = Records(x=FRAME, y=Y, classes=np.arange(2))
TRUSTING = LoadOptions(trust_pickle=True)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(flavour, model, **options):
    # Without a list of requirements, MLflow starts a process to find them.
    getattr(mlflow, flavour).save_model(model, "model", pip_requirements=[], **options)
    return "model"


def logistic(x=FRAME):
    return LogisticRegression().fit(x[MEMBER], Y[MEMBER])


def chances(source, options):
    return np.exp(load_model(source, options).fitted(RECORDS).outputs(RECORDS))[:, 1]


def edit(change):
    with open("model/MLmodel") as file:  # noqa: PTH123
        description = yaml.safe_load(file)
    change(description)
    with open("model/MLmodel", "w") as file:  # noqa: PTH123
        yaml.safe_dump(description, file)


def search(records=RECORDS):
    model = load_model("model", LoadOptions()).fitted(records)
    return find_stored_values(model, records, MEMBER, limit=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flavour", "model", "options", "pickled"),
    [
        ("sklearn", LogisticRegression(), {"serialization_format": "skops"}, False),
        ("sklearn", LogisticRegression(), {"serialization_format": "cloudpickle"}, True),
        ("xgboost", XGBClassifier(n_estimators=3), {}, False),
        ("xgboost", XGBClassifier(n_estimators=3), {"model_format": "json"}, False),
        ("lightgbm", LGBMClassifier(n_estimators=3, verbose=-1), {}, False),
        ("catboost", CatBoostClassifier(3, verbose=0, allow_writing_files=False), {}, False),
    ],
)
def test_a_flavour_predicts_as_the_model_that_was_saved(flavour, model, options, pickled):
    model.fit(FRAME, Y)
    folder = save(flavour, getattr(model, "booster_", model), **options)
    if pickled:
        with pytest.raises(InputError, match="--trust-pickle"):
            load_model(folder, LoadOptions())
    found = chances(f"{folder}/MLmodel", LoadOptions(trust_pickle=pickled))
    np.testing.assert_allclose(found, model.predict_proba(FRAME)[:, 1], atol=1e-6)


def test_the_signature_names_the_columns_of_a_graph_that_takes_one_tensor():
    model = logistic(X)
    proto = to_onnx(model, X[:1].astype(np.float32))
    folder = save("onnx", proto, signature=infer_signature(FRAME))
    assert load_model(folder, LoadOptions()).expected.names == tuple(NAMES)
    found = chances(folder, LoadOptions())
    np.testing.assert_allclose(found, model.predict_proba(X)[:, 1], atol=1e-6)


def test_statsmodels_results_are_a_pickle():
    results = sm.Logit(Y, FRAME).fit(disp=0)
    folder = save("statsmodels", results)
    with pytest.raises(InputError, match="--trust-pickle"):
        load_model(folder, LoadOptions())
    np.testing.assert_allclose(chances(folder, TRUSTING), results.predict(FRAME))


def test_a_pyfunc_runs_only_when_it_is_trusted(tmp_path):
    mark = tmp_path / "ran"

    class Own(mlflow.pyfunc.PythonModel):
        def load_context(self, context):
            mark.touch()

        def predict(self, context, model_input, params=None):
            return (model_input["a"] > 0) * 0.5 + 0.25

    mlflow.pyfunc.save_model("model", python_model=Own(), pip_requirements=[])
    mark.unlink(missing_ok=True)
    with pytest.raises(InputError, match="--trust-pickle"):
        load_model("model", LoadOptions())
    assert not mark.exists()
    np.testing.assert_allclose(chances("model", TRUSTING), np.where(X[:, 0] > 0, 0.75, 0.25))
    assert mark.exists()


def test_a_loaded_pyfunc_model_is_the_model_inside_it():
    model = logistic()
    loaded = mlflow.pyfunc.load_model(save("sklearn", model))
    np.testing.assert_allclose(chances(loaded, LoadOptions()), model.predict_proba(FRAME)[:, 1])


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "example"])
def test_no_path_leaves_the_folder(tmp_path, way):
    save("sklearn", logistic(), serialization_format="skops")
    outside = shutil.copy("model/model.skops", tmp_path / "outside.skops")
    if way == "link":
        (tmp_path / "model/model.skops").unlink()
        (tmp_path / "model/model.skops").symlink_to(outside)
    elif way == "example":
        edit(lambda d: d.update(saved_input_example_info={"artifact_path": "../outside.skops"}))
    else:
        name = str(outside) if way == "absolute" else "../outside.skops"
        edit(lambda d: d["flavors"]["sklearn"].update(pickled_model=name))
    with pytest.raises(InputError, match="not inside it"):
        load_model("model", TRUSTING)


@pytest.mark.parametrize("text", ["", "flavors: 3", "a: [", "!!python/name:os.getcwd ''"])
def test_a_damaged_description_is_named(tmp_path, text):
    (tmp_path / "MLmodel").write_text(text)
    with pytest.raises(InputError, match="cannot be read"):
        load_model(tmp_path, LoadOptions())


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("kept", ["input_example.json", "serving_input_example.json"])
@pytest.mark.parametrize("example", [FRAME[:3], X[:3].astype(np.float32)], ids=["frame", "array"])
def test_training_rows_in_an_input_example_are_found(tmp_path, example, kept):
    save("sklearn", logistic(), serialization_format="skops", input_example=example)
    for path in (tmp_path / "model").glob("*input_example.json"):
        if path.name != kept:
            path.unlink()
    (leak,) = search().leaks
    assert (leak.kind, leak.count, leak.arrays[0].attribute) == ("records", 3, "input_example")


def test_a_made_up_example_is_no_leak_and_an_unknown_file_is_not_searched(tmp_path):
    save("sklearn", logistic(), serialization_format="skops", input_example=FRAME[:3] + 0.5)
    assert (search().leaks, search().packed) == ([], [])
    FRAME.to_parquet(tmp_path / "model" / "background.parquet")
    assert search().packed == ["MLflowFolder"]


@pytest.mark.slow
def test_a_folder_is_read_without_importing_mlflow():
    save("sklearn", logistic(), serialization_format="skops")
    code = (
        "import sys; from leakgauge.models import loader, target; "
        "loader.load_model('model', target.LoadOptions()); "
        "sys.exit(bool({'mlflow', 'onnxruntime'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(("with_example", "status"), [(True, "fail"), (False, "pass")])
def test_a_folder_passes_only_without_its_example_of_training_rows(with_example, status):
    frames = [pd.DataFrame(x, columns=NAMES).assign(y=y) for x, y in (blobs(3000), blobs(3000, 1))]
    x = frames[0][NAMES]
    options = {"input_example": x[:5]} if with_example else {}
    model = LogisticRegression().fit(x, frames[0].y)
    folder = save("sklearn", model, serialization_format="skops", **options)
    for frame, name in zip(frames, ("train.csv", "holdout.csv"), strict=True):
        frame.iloc[:, ::-1].to_csv(name, index=False)
    report = audit(folder, "train.csv", "holdout.csv", label="y")
    assert membership(report)["status"] == status
    assert ({"stores_training_rows", "input_example"} <= codes(report)) == with_example

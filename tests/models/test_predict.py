"""`predict`, against each library's own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import leakgauge
from leakgauge import InputError

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 3)).round(3), columns=["a", "b", "c"])
Y = (X.a + rng.normal(size=120) > 0).astype(int)


@pytest.fixture
def new(tmp_path):
    X.assign(patient=[f"{at:04d}" for at in range(120)]).to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


def test_the_file_keeps_ids_as_written_and_no_text_becomes_a_formula(tmp_path):
    x = X.assign(ward=np.where(X.b > 0, "01", "02"))
    encode = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression()).fit(x, np.where(Y, "=ill()", "well"))
    table = x[:3].assign(patient=["007", "1.10", "@SUM(A1)"], unused="x").iloc[:, ::-1]
    table.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    scored = leakgauge.predict(model, tmp_path / "new.csv", id="patient", out=tmp_path / "p.csv")
    assert list(scored) == ["patient", "prediction", "probability_=ill()", "probability_well"]
    written = pd.read_csv(tmp_path / "p.csv", dtype={"patient": str})
    assert written.patient.tolist() == ["007", "1.10", "'@SUM(A1)"]
    assert written.prediction.tolist() == [p.replace("=", "'=") for p in model.predict(x[:3])]
    assert written.iloc[:, 2:].to_numpy() == pytest.approx(model.predict_proba(x[:3]), abs=1e-15)


def test_unseen_categories_are_counted_and_respelled_ones_refused():
    x = X.assign(ward=np.where(X.b > 0, "icu", "north"))
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["ward"]))
    model = make_pipeline(encode, LogisticRegression()).fit(x, Y)
    scored = leakgauge.predict(model, x[:3].assign(ward=["south", "icu", "east"]))
    assert scored.attrs["unseen"] == {"ward": 2}
    for spelling in ("ICU", "icu.", "\uff49\uff43\uff55"):
        with pytest.raises(InputError, match="where the model knows 'icu'"):
            leakgauge.predict(model, x[:2].assign(ward=["north", spelling]))


@pytest.mark.slow
def test_a_text_classifier_names_its_own_classes(tmp_path):
    transformers = pytest.importorskip("transformers")
    from text import tiny_classifier

    tiny_classifier.write_example(tmp_path)
    (folder,) = (path.parent for path in tmp_path.glob("*/config.json"))
    texts = ["the patient has a cough today", "no fever and no pain at all"]
    scored = leakgauge.predict(folder, pd.DataFrame({"note": texts}))
    own = transformers.pipeline("text-classification", str(folder))(texts)
    assert scored.iloc[:, 1:].max(axis=1).tolist() == pytest.approx([o["score"] for o in own], 1e-4)
    labels = [o["label"].removeprefix("LABEL_") for o in own]
    assert scored.prediction.astype(str).tolist() == labels


def test_it_replaces_only_its_own_unchanged_file(new, tmp_path):
    model, out = Ridge().fit(X, Y), tmp_path / "p.csv"
    for _ in range(2):
        leakgauge.predict(model, new, out=out)
    assert pd.read_csv(out).prediction.to_numpy() == pytest.approx(model.predict(X))
    out.write_text("my notes")
    with pytest.raises(InputError, match="not overwritten"):
        leakgauge.predict(model, new, out=out)
    with pytest.raises(InputError, match="which this run reads"):
        leakgauge.predict(model, new, out=new, overwrite=True)
    assert out.read_text() == "my notes"


def test_a_tuned_threshold_holds_and_margins_are_not_called_probabilities():
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(X, Y)
    frame = X.set_axis(np.arange(120)[::-1])
    scored = leakgauge.predict(tuned, frame)
    assert scored.index.equals(frame.index)
    assert scored.prediction.tolist() == tuned.predict(X).tolist()
    assert (scored.prediction != (scored.probability_1 > 0.5)).any()
    assert list(leakgauge.predict(LinearSVC().fit(X, Y), X)) == ["prediction"]


def test_a_model_without_names_takes_the_columns_that_are_left(new):
    model = LogisticRegression().fit(X.to_numpy(), Y)
    scored = leakgauge.predict(model, new, id="patient")
    assert scored.probability_1.to_numpy() == pytest.approx(model.predict_proba(X.to_numpy())[:, 1])
    with pytest.raises(InputError, match="4 feature columns"):
        leakgauge.predict(model, new)


def test_several_labels_and_functions():
    forest = RandomForestClassifier(5, random_state=0).fit(X, np.c_[Y, np.digitize(X.b, [0, 1])])
    scored = leakgauge.predict(forest, X, classes=["ill", "stage"])
    assert scored.prediction_stage.tolist() == forest.predict(X)[:, 1].tolist()
    assert scored.probability_stage_2.tolist() == forest.predict_proba(X)[1][:, 2].tolist()
    model = LogisticRegression().fit(X, Y)
    scored = leakgauge.predict(lambda x: model.predict_proba(x), X, classes=["well", "ill"])
    assert scored.probability_ill.tolist() == model.predict_proba(X)[:, 1].tolist()
    assert leakgauge.predict(lambda x: x.a * 2, X).prediction.tolist() == (X.a * 2).tolist()


@pytest.mark.slow
def test_a_booster_s_numbered_classes_can_be_named(new, tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, Y), 5)
    booster.save_model(tmp_path / "model.txt")
    scored = leakgauge.predict(tmp_path / "model.txt", new, classes=["well", "ill"])
    assert scored.probability_ill.to_numpy() == pytest.approx(booster.predict(X))
    assert (scored.prediction == "ill").tolist() == (booster.predict(X) > 0.5).tolist()


@pytest.mark.slow
def test_a_glm_and_your_own_network(new):
    logit = pytest.importorskip("statsmodels.formula.api").logit
    glm = logit("y ~ a + b", X.assign(y=Y)).fit(disp=0)
    assert leakgauge.predict(glm, new).iloc[:, -1].to_numpy() == pytest.approx(glm.predict(X))
    torch = pytest.importorskip("torch")
    network = torch.nn.Linear(3, 2)
    with pytest.raises(InputError, match="does not say what it predicts"):
        leakgauge.predict(network, X)
    own = network(torch.tensor(X.to_numpy(np.float32))).softmax(1).detach().numpy()
    scored = leakgauge.predict(network, new, drop="patient", classes=["well", "ill"])
    assert scored.probability_ill.to_numpy() == pytest.approx(own[:, 1], abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "forest"}, "is not trained"),
        ({"data": X.drop(columns="b")}, "no column .b."),
        ({"data": X.assign(b=np.nan)}, "failed on data"),
        ({"data": X[:0]}, "at least one row"),
        ({"classes": ["one"]}, "has 2 classes"),
        ({"data": X.assign(prediction=1), "id": "prediction"}, "also a column of the result"),
        ({"out": "p.xlsx"}, "must name a .csv"),
    ],
)
def test_a_mistake_gets_one_line(change, message):
    with pytest.raises(InputError, match=message):
        leakgauge.predict(**{"model": LogisticRegression().fit(X, Y), "data": X} | change)

"""Models that predict several labels at once."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from samples import audit, codes, forest, membership
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from typer.testing import CliRunner
from xgboost import XGBClassifier

from leakgauge import InputError
from leakgauge.commands.audit.model_file import attack_file
from leakgauge.commands.shared.utility import utility_finding
from leakgauge.data.features import ColumnRoles
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.evaluation.shift import detect_shift
from leakgauge.models.base import compute_signals, filter_outputs
from leakgauge.models.loader import load_model
from leakgauge.models.output_filter import OutputFilter
from leakgauge.models.target import LoadOptions
from leakgauge.report.policy import Policy

pytestmark = pytest.mark.slow


def numbers(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    return x, (x[:, :3] + rng.normal(size=(n, 3))) * [1, 100, 0.01]


def diagnoses(n, seed=0):
    x, y = numbers(n, seed)
    return x, (y > 0).astype(int)


def loaded(model, *sets, **options):
    target = load_model(model, LoadOptions(**options))
    records = load_dataset(
        dict(zip(("train", "holdout"), sets, strict=False)),
        roles=ColumnRoles(several_labels=True),
        expected=target.expected,
        options=ReadOptions(),
    ).records
    return target, records


def positive_chances(model, x):
    p = model.predict_proba(x)
    return np.column_stack([each[:, 1] for each in p]) if isinstance(p, list) else p


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        forest(),
        KNeighborsClassifier(),
        make_pipeline(StandardScaler(), MultiOutputClassifier(LogisticRegression())),
        OneVsRestClassifier(LogisticRegression()),
        ClassifierChain(LogisticRegression()),
        MLPClassifier(4, max_iter=60, learning_rate_init=0.05, random_state=0),
        XGBClassifier(n_estimators=5, n_jobs=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_outputs_are_the_models_own_and_a_copy_learns_every_label(model):
    x, y = diagnoses(200)
    target, records = loaded(model.fit(x, y), (x, y))
    outputs = np.exp(target.fitted(records).outputs(records))
    assert outputs[:, 1::2] == pytest.approx(positive_chances(model, x), abs=1e-6)
    copy = target.recipe(records).fit(records, 0).outputs(records)
    assert min(roc_auc_score(y, np.exp(copy[:, 1::2]), average=None)) > 0.7


def test_labels_with_classes_of_their_own():
    x, y = numbers(200)
    y = np.column_stack([np.where(y[:, 0] > 0, "yes", "no"), np.digitize(y[:, 1], [-50, 50])])
    model = forest().fit(x, y)
    target, records = loaded(model, (x, y))
    assert np.exp(target.fitted(records).outputs(records)) == pytest.approx(
        np.hstack(model.predict_proba(x))
    )
    partial = records.take(np.flatnonzero(y[:, 1] != "1"))
    assert (target.recipe(records).fit(partial, 0).outputs(records)[:, 3] == -np.inf).all()


def test_a_label_that_no_training_record_has():
    x, y = diagnoses(200)
    y[:, 2] = 0
    target, records = loaded(forest().fit(x, y), (x, y))
    assert (np.exp(target.fitted(records).outputs(records)[:, 4:]) == [1, 0]).all()


@pytest.mark.parametrize("name", ["logistic", "forest", "boosting"])
@pytest.mark.parametrize("make", [numbers, diagnoses])
def test_built_in_models(name, make):
    param = {"forest": {"n_estimators": 5}, "boosting": {"max_iter": 10}}.get(name, {})
    target, records = loaded(name, make(200), param=param)
    outputs = target.recipe(records).fit(records, 0).outputs(records)
    if make is numbers:
        assert min(r2_score(make(200)[1], outputs, multioutput="raw_values")) > 0.2
    else:
        assert min(roc_auc_score(make(200)[1], np.exp(outputs[:, 1::2]), average=None)) > 0.7


@pytest.mark.parametrize(("model", "make"), [(forest(), diagnoses), (Ridge(), numbers)])
def test_usefulness_is_the_mean_over_the_labels(model, make):
    train, (x, y) = make(200), make(300, 1)
    target, records = loaded(model.fit(*train), train, (x, y))
    member = np.arange(500) < 200
    outputs = target.fitted(records).outputs(records)
    finding, works = utility_finding(outputs, records, member, ~member, Policy.load(None))
    if make is numbers:
        expected = {"r2": r2_score(y, model.predict(x))}
    else:
        expected = {
            "accuracy": (model.predict(x) == y).mean(),
            "auc": roc_auc_score(y, positive_chances(model, x)),
        }
    assert {name: finding.metrics[name].value for name in expected} == pytest.approx(expected)
    assert [row.name for row in finding.rows[-3:]] == [f"holdout, label {at}" for at in range(3)]
    assert works.outcome == "holds"
    shuffled = np.random.default_rng(0).permutation(outputs)
    _, works = utility_finding(shuffled, records, member, ~member, Policy.load(None))
    assert works.outcome == "raised"


def test_the_joined_signal_orders_records_as_the_summed_loss_and_a_filter_acts_on_each_label():
    x, y = diagnoses(50)
    model = OneVsRestClassifier(LogisticRegression()).fit(x, y)
    target, records = loaded(model, (x, y))
    outputs = target.fitted(records).outputs(records)
    own = np.where(y, model.predict_proba(x), 1 - model.predict_proba(x))
    signals = compute_signals(None, outputs, records, weights=False)
    assert signals["confidence"] == pytest.approx(own.prod(axis=1) ** (1 / 3))
    assert signals["logit.2"] == pytest.approx(np.log(own / (1 - own))[:, 2])
    labels = filter_outputs(outputs, records, OutputFilter.parse("labels"))
    assert (np.exp(labels[:, 1::2]) == model.predict(x)).all()


@pytest.mark.parametrize(
    ("model", "make", "is_read"),
    [
        (forest(), diagnoses, False),
        (RandomForestRegressor(3), numbers, False),
        (XGBClassifier(n_estimators=3, n_jobs=1), diagnoses, False),
        (ClassifierChain(LogisticRegression()), diagnoses, False),
        (RidgeClassifier(), diagnoses, False),
        (make_pipeline(StandardScaler(), MultiOutputClassifier(forest())), diagnoses, True),
        (OneVsRestClassifier(LogisticRegression()), diagnoses, True),
        (Ridge(), numbers, True),
    ],
)
def test_a_file_is_read_or_said_not_to_be(model, make, is_read):
    target, records = loaded(model.fit(*make(200)), make(200), make(200, 1))
    result = attack_file(target.fitted(records), records, np.arange(400) < 200)
    assert (bool(result.signals), bool(result.unread)) == (is_read, not is_read)
    assert [fit for _, fit in result.fits] == ["holds"] * 3 * is_read


def test_a_leak_in_the_last_label_alone_fails_the_model():
    def fit(x, y):
        honest, leaky = Ridge().fit(x, y[:, :2]), DecisionTreeRegressor().fit(x, y[:, 2])
        return lambda x: np.column_stack([honest.predict(x), leaky.predict(x)])

    train = numbers(1000)
    report = audit(fit(*train), train, numbers(1000, 1), fit=fit, release="predictions")
    assert membership(report)["status"] == "fail"
    assert membership(report)["metrics"]["tpr_at_fpr_0.01"]["value"] > 0.9


def test_a_model_that_leaks_little_passes_from_a_shell(tmp_path):
    from leakgauge.cli import app

    for name, seed in (("train", 0), ("test", 1)):
        frame = pd.DataFrame(np.hstack(diagnoses(3000, seed)), columns=[*"abcd", *"uvw"])
        frame.astype(dict.fromkeys("uvw", int)).to_csv(tmp_path / f"{name}.csv", index=False)
    train = pd.read_csv(tmp_path / "train.csv")
    model = MultiOutputClassifier(LogisticRegression()).fit(train[[*"abcd"]], train[[*"uvw"]])
    skops.io.dump(model, tmp_path / "m.skops")
    words = (
        "audit {0}/train.csv --holdout {0}/test.csv --model {0}/m.skops --out {0}/out "
        "--label u --label v --label w --references 4 --jobs 1 --quiet --include-records"
    )
    result = CliRunner().invoke(app, words.format(tmp_path).split())
    assert result.exit_code == 0, result.output
    assert "label w" in (tmp_path / "out" / "report.json").read_text()


def test_labels_alone_without_a_holdout():
    train = diagnoses(600)
    report = audit(forest().set_params(n_estimators=5).fit(*train), train, outputs="labels")
    assert membership(report)["status"] == "fail"


def test_a_shift_in_the_last_label_alone_is_found():
    x, y = diagnoses(600, 1)
    y[:, 2] = 1 - y[:, 2]
    _, records = loaded("forest", diagnoses(600), (x, y))
    assert detect_shift(records, np.arange(1200) < 600, {}, seed=0, jobs=1).outcome == "raised"


def test_stored_rows_are_found():
    train = diagnoses(1000)
    model = KNeighborsClassifier(50).fit(*train)
    assert "stores_training_rows" in codes(audit(model, train, diagnoses(1000, 1), references=0))


def test_a_network_with_an_output_for_each_label():
    import torch

    def fit(network, x, y):
        optimiser = torch.optim.SGD(network.parameters(), 2.0)
        for _ in range(30):
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(network(x), y).backward()
            optimiser.step()

    target, records = loaded(lambda: torch.nn.Linear(4, 3), diagnoses(200), fit=fit)
    outputs = target.recipe(records).fit(records, 0).outputs(records)
    assert min(roc_auc_score(diagnoses(200)[1], outputs[:, 1::2], average=None)) > 0.7


def test_predictions_in_place_of_the_model():
    train, holdout = diagnoses(300), diagnoses(300, 1)
    model = forest().fit(*train)
    given = [positive_chances(model, x) for x, _ in (train, holdout)]
    named = pd.DataFrame(given[1], columns=["p_0", "p_1", "p_2"])
    report = audit(None, train, holdout, predictions=given[0], holdout_predictions=named)
    auc = report.to_dict()["findings"]["utility"]["metrics"]["auc"]["value"]
    assert auc == pytest.approx(roc_auc_score(holdout[1], given[1]))


X, Y = diagnoses(80)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((forest().fit(X, Y), (X, Y[:, 0]), (X, Y[:, 0])), {}, "predicts 3 labels at once"),
        ((Ridge().fit(X, Y), (X, Y[:, :2]), (X, Y[:, :2])), {}, "predicts 3 labels at once"),
        ((forest().fit(X, Y[:, 0]), (X, Y[:, :2])), {}, "the model predicts 1"),
        (("forest", (X, Y), (X, Y[:, :2])), {}, "holdout has 2 labels"),
        (("forest", (X, np.column_stack([Y[:, 0], X[:, 0]]))), {}, "Say which they all are"),
        (("forest", (X, np.tile(Y, 34))), {}, "the limit is 100"),
        (("forest", (X, [[1], [1, 2]] * 40)), {}, "MultiLabelBinarizer"),
        (("mlp", (X, Y)), {}, "predicts one label, and several were given"),
        (("forest", (X, Y)), {"check": "extraction"}, "one label at a time"),
    ],
)
def test_what_is_refused(arguments, options, message):
    with pytest.raises(InputError, match=message):
        audit(*arguments, **options)

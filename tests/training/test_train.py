import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import skops.io
import torch
from safetensors import safe_open
from samples import audit, blobs, codes, people, xy
from torch import nn

import leakgauge
from leakgauge import InputError
from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.dpsgd.trainer import DpSgdTrainer
from leakgauge.dp.entropy import Entropy

pytestmark = pytest.mark.slow

SHORT = {"epochs": 4}
NET = """
from torch import nn
def Net():
    hidden = nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(8, 2), nn.Softmax(1))
"""


def train(model="mlp", data=None, holdout=None, **options):
    if data is None:
        data, holdout, options = people(3000), people(800, 1), {"label": "y"} | options
    options = {"epsilon": 3, "param": SHORT, "quiet": True} | options
    return leakgauge.train(model, data, holdout, **options)


def figure(report, name="epsilon", finding="guarantee"):
    return report.to_dict()["findings"][finding]["metrics"][name]["value"]


def accuracy(report):
    return figure(report, "accuracy", "utility")


def card(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["leakgauge"])


def test_a_private_model_is_useful_is_saved_and_keeps_no_lone_value(tmp_path):
    data = people(3017)
    data.loc[0, ["ward", "dose", "y"]] = "only-me", 987654.321, "rare-illness"
    data.to_csv(tmp_path / "train.csv", index=False)
    people(1500, 1).to_csv(tmp_path / "test.csv", index=False)
    files, out = (tmp_path / "train.csv", tmp_path / "test.csv"), tmp_path / "m"
    report = train("mlp", *files, label="y", out=out)
    assert accuracy(report) > 0.72
    assert 2.95 < figure(report) <= 3
    assert "rare_class" in codes(report)
    for content in map(Path.read_bytes, out.iterdir()):
        assert not [s for s in (b"only-me", b"987654.3", b"rare-illness") if s in content]
    ledger = card(out / "model.safetensors")["guarantee"]["ledger"]
    assert card(out / "model.safetensors")["guarantee"]["units"] == pytest.approx(3000, abs=300)
    assert [entry["name"] for entry in ledger["entries"]] == [
        "classes",
        "preprocessing",
        "calibration",
        "training",
    ]

    x, y = xy(people(1500, 1))
    assert np.mean(leakgauge.load(out).predict(x[x.columns[::-1]]) == y) == accuracy(report)
    audited = audit(out, *files, label="y")
    assert (audited.verdict, figure(audited)) == ("pass", figure(report))


def test_no_seed_repeats_the_noise():
    def weights():
        torch.manual_seed(0)
        public = {str(column): [-4, 4] for column in range(5)}
        report = train("logistic", blobs(300), blobs(100), seed=0, public=public)
        return report.model.module[0].weight

    assert not weights().isclose(weights()).any()


def test_a_regression_and_people_are_protected_too():
    data = people(4000).assign(y=lambda d: 5e4 + 1e4 * d.dose, id=np.arange(4000) // 2)
    report = train("mlp", data, label="y", person="id")
    assert figure(report, "r2", "utility") > 0.8
    guarantee = report.model.metadata.guarantee
    assert guarantee.unit == "person"
    assert guarantee.units == pytest.approx(1600, abs=300)


def test_images_train_on_fixed_filters():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=900)
    stripes = np.tile(np.arange(10) % 4 < 2, (10, 1)) * 100
    x = rng.integers(150, size=(900, 10, 10)) + np.array([stripes, stripes.T])[y]
    assert accuracy(train("cnn", (x.astype(np.uint8), y))) > 0.9


def test_training_stops_at_the_budget():
    report = train(noise=1.2, epsilon=2, param={"epochs": 50})
    ledger = report.model.metadata.guarantee.ledger
    *before, last = ledger.entries
    longer = GaussianEvent(noise=last.noise, rate=last.rate, steps=last.steps + 2)
    further = ledger.model_copy(update={"entries": (*before, longer)})
    assert ledger.epsilon() <= 2 < further.epsilon()
    assert "budget_spent" in codes(report)


def test_an_interrupted_run_resumes_with_what_it_spent(tmp_path, monkeypatch):
    steps, step = [], DpSgdTrainer.step

    def counted(trainer):
        if len(steps) == 30 and not (tmp_path / "go on").exists():
            raise KeyboardInterrupt
        steps.append(trainer.done)
        return step(trainer)

    monkeypatch.setattr(DpSgdTrainer, "step", counted)
    monkeypatch.setattr(Entropy, "laplace", lambda _, count: np.zeros(count))
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path)
    (tmp_path / "go on").touch()
    stopped = card(tmp_path / "checkpoint.safetensors")
    with pytest.raises(InputError, match="stopped after 28 steps"):
        train(out=tmp_path)
    with pytest.raises(InputError, match="already spent"):
        train(out=tmp_path, resume=True, epsilon=1)
    with pytest.raises(InputError, match="seed= differs"):
        train(out=tmp_path, resume=True, seed=1)

    report = train(out=tmp_path, resume=True)
    assert steps[30:] == list(range(28, 64))
    assert stopped["guarantee"]["epsilon"] < 2.95 < figure(report) <= 3
    assert card(tmp_path / "model.safetensors")["encoding"] == stopped["encoding"]
    assert figure(train(out=tmp_path, resume=True, param={"epochs": 8}), "steps") == 64
    longer = train(out=tmp_path, resume=True, param={"epochs": 8}, epsilon=9)
    assert (figure(longer, "steps"), figure(longer, "noise")) == (128, figure(report, "noise"))
    assert "earlier_run" in codes(train(out=tmp_path, overwrite=True))


def test_fine_tuning_starts_from_public_weights_and_their_encoding(tmp_path):
    public = train(epsilon=None, out=tmp_path / "public")
    tuned = train(
        weights=tmp_path / "public", param={"epochs": 1, "learning_rate": 1e-6}, out=tmp_path
    )
    # Calibration moves the threshold, and keeps the ranking.
    auc = figure(public, "auc", "utility")
    assert figure(tuned, "auc", "utility") == pytest.approx(auc, abs=0.005)
    assert [e.name for e in tuned.model.metadata.guarantee.ledger.entries] == [
        "classes",
        "calibration",
        "training",
    ]
    assert leakgauge.load(tmp_path).start["0.weight"].equal(public.model.module[0].weight)
    with pytest.raises(InputError, match="trained on private data"):
        train(weights=tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="would overwrite"):
        train(weights=tmp_path / "public" / "model.safetensors", out=tmp_path / "public")


def test_your_own_module_is_copied_and_its_frozen_part_stays():
    network = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 1))
    network[0].requires_grad_(False)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    x, y = blobs(2000)
    report = train(network, (x, np.array(["no", "yes"])[y]), param=SHORT | {"learning_rate": 0.1})
    assert accuracy(report) > 0.65
    assert all(value.equal(before[name]) for name, value in network.state_dict().items())
    assert report.model.module[0].weight.equal(before["0.weight"])
    assert set(report.model.predict(x)) == {"no", "yes"}


def test_your_own_file_is_trained_saved_and_audited(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    model, sets = f"{tmp_path}/net.py:Net", (blobs(1000), blobs(1000, 1))
    report = train(model, *sets, param=SHORT | {"learning_rate": 0.05}, out=tmp_path / "m")
    assert "batch_norm_replaced" in codes(report)
    audited = audit(model, *sets, weights=tmp_path / "m")
    assert (figure(audited), accuracy(audited)) == (figure(report), accuracy(report))
    with pytest.raises(InputError, match="trained on private data"):
        train(model, *sets, weights=tmp_path / "m" / "model.safetensors")
    with pytest.raises(InputError, match="not its code"):
        audit(tmp_path / "m", *sets)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"param": SHORT | {"learning_rate": 1e-8}}, "learning rate, which is too low"),
        ({"clip": 1e5}, "clipping norm, which is too large"),
        ({"epsilon": 0.01}, "the noise"),
    ],
)
def test_poor_training_names_its_cause(options, cause):
    # With many classes, no run is right by luck.
    x = np.random.default_rng(0).normal(size=(2500, 40))
    y = np.where(x[:, 0] > 0.3, 0, 1 + x[:, 1:9].argmax(axis=1))
    public = {str(column): [-2, 2] for column in range(40)}
    report = train("logistic", (x, y), public=public, **{"epsilon": 8} | options)
    (message,) = (
        w["message"] for w in report.to_dict()["warnings"] if w["code"] == "poor_training"
    )
    assert cause in message


@pytest.mark.parametrize("model", ["logistic", "forest", "boosting"])
def test_a_plain_estimator_runs_without_leakgauge(model, tmp_path):
    report = train(model, epsilon=None, param={}, out=tmp_path)
    kinds = skops.io.get_untrusted_types(file=tmp_path / "model.skops")
    assert not [kind for kind in kinds if "leakgauge" in kind]
    x, y = xy(people(800, 1))
    assert skops.io.load(tmp_path / "model.skops", trusted=kinds).score(x, y) == accuracy(report)
    assert list(report.to_dict()["findings"]) == ["utility"]


@pytest.mark.parametrize("dates", [False, True])
@pytest.mark.parametrize("model", ["logistic", "forest", "boosting", "mlp"])
def test_a_plain_model_keeps_nothing_that_few_people_hold(model, dates, tmp_path):
    data = people(400).assign(id=np.arange(400), job="clerk", bonus=np.nan, debt=0.0)
    data = data.assign(seen=np.datetime64("2020-01-01")) if dates else data
    data.loc[:29, ["id", "job", "bonus", "debt"]] = 0, "one-person", 987654.5, 55555.25
    data.loc[30:38, "job"] = "nine-people"
    data.loc[40:49, "job"] = "ten-people"
    data.loc[50:69, "job"] = None
    data["note"] = [f"own-note-{at}" for at in range(400)]
    holdout = data[100:].assign(id=lambda d: d.id + 1000)
    options = {"label": "y", "person": "id", "param": SHORT if model == "mlp" else {}}
    report = train(model, data, holdout, epsilon=None, out=tmp_path, **options)
    (path,) = tmp_path.glob("model.*")
    content = path.read_bytes()
    if model != "mlp":
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    assert b"ten-people" in content
    secrets = (b"one-person", b"nine-people", b"own-note", b"987654", np.float64(987654.5).data)
    assert not [secret for secret in secrets if secret in content]
    assert "unused_columns" in codes(report)
    x, loaded = data.drop(columns=["id", "y"]), leakgauge.load(tmp_path)
    others = x.assign(bonus=1.0, debt=1e6, job=x.job.replace("one-person", "made-up"))
    assert (loaded.predict_proba(x) == loaded.predict_proba(others)).all()


def test_a_limit_on_epsilon_is_not_met_by_a_model_without_one():
    report = train("logistic", epsilon=None, param={}, policy={"guarantee": {"epsilon": 3}})
    assert report.verdict == "inconclusive"


def test_an_older_model_in_the_folder_is_pointed_out(tmp_path):
    (tmp_path / "model.safetensors").touch()
    assert "stale_model" in codes(train("logistic", epsilon=None, param={}, out=tmp_path))


def test_a_table_with_dates_and_booleans_is_saved_too(tmp_path):
    data = people(500).assign(smokes=lambda d: d.age > 50, seen=np.datetime64("2020-01-01"))
    for model in ("logistic", "mlp"):
        report = train(model, data, label="y", epsilon=None, param={}, out=tmp_path / model)
        x = xy(data)[0]
        assert (
            leakgauge.load(tmp_path / model).predict_proba(x) == report.model.predict_proba(x)
        ).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "forest"}, "learns by gradients"),
        ({"epsilon": None, "clip": 2}, "need epsilon="),
        ({"clip": "nan"}, "clip= must"),
        ({"clip": 0}, "clip= must"),
        ({"epsilon": float("inf")}, "epsilon= must"),
        ({"noise": 0.05}, "does not cover one step"),
        ({"resume": True}, "earlier run"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        train(**options)


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    train(epsilon=None, param={"epochs": 1, "width": 1000}, out=tmp_path)
    path = tmp_path / "model.safetensors"
    content = path.read_bytes()
    for damaged, message in [
        (content[:-9], "cannot be loaded"),
        (content.replace(b'format\\":1', b'format\\":9'), "newer leakgauge"),
        (content.replace(b'width\\":1000', b'width\\":9999'), "does not fit"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            leakgauge.load(path)

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import rare_illness
from scipy.special import expit, logit
from torch import nn

import leakgauge
from leakgauge import InputError
from leakgauge.data.records import Records
from leakgauge.dp import entropy
from leakgauge.dp.calibration import Calibration
from leakgauge.dp.entropy import Entropy
from leakgauge.models.torch.calibration import exact_histogram
from leakgauge.models.torch.model import TorchModel, to_tensor
from leakgauge.models.torch.private_training import PrivateRecipe

pytestmark = pytest.mark.slow
TRAIN, TEST = rare_illness(6000), rare_illness(3000, 1)
RATE = TRAIN[1].mean()


@pytest.fixture(autouse=True)
def _repeatable_noise(monkeypatch):
    monkeypatch.setattr(entropy, "os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))


def train(model="logistic", data=TRAIN, param=None, **options):
    options = {"epsilon": 8, "jobs": 1, "quiet": True} | options
    return leakgauge.train(model, data, TEST, param={"epochs": 4} | (param or {}), **options)


def risk(model):
    return model.predict_proba(TRAIN[0])[:, 1]


def charged(model):
    return {entry.name: entry for entry in model.metadata.guarantee.ledger.entries}


def warned(report):
    return "not_calibrated" in [warning["code"] for warning in report.to_dict()["warnings"]]


def test_a_rare_class_gets_its_rate_in_the_model_its_file_and_its_references(tmp_path):
    report = train(out=tmp_path)
    model, calibration = leakgauge.load(tmp_path), report.model.metadata.calibration
    before = expit(
        (logit(risk(model)) - np.diff(calibration.fitted.offsets)) / calibration.fitted.scale
    )
    assert before.mean() < RATE - 0.02
    assert risk(model).mean() == pytest.approx(RATE, abs=0.01)
    assert np.mean((model.predict_proba(TEST[0])[:, 1] - TEST[1]) ** 2) < TEST[1].var()
    assert charged(model)["calibration"] == calibration.event
    assert 7.9 < model.metadata.guarantee.ledger.epsilon() <= 8
    assert not warned(report)
    records = Records(x=TRAIN[0], y=TRAIN[1], classes=np.arange(2))
    reference = PrivateRecipe(model.factory, "cpu").fit(records, 0)
    assert np.exp(reference.outputs(records))[:, 1].mean() == pytest.approx(RATE, abs=0.01)


def test_the_histogram_gets_the_noise_that_was_charged(monkeypatch):
    seen, fit = [], Calibration.fit
    monkeypatch.setattr(Calibration, "histogram", lambda self, *_: np.zeros(self.size))
    monkeypatch.setattr(Calibration, "fit", lambda *args: seen.append(args) or fit(*args))
    monkeypatch.setattr(Entropy, "normal", lambda self, count: np.ones(count))
    noise = charged(train().model)["calibration"].noise
    plan, counts, spread = seen[0]
    assert counts == pytest.approx(noise * plan.sensitivity)
    assert spread == pytest.approx(noise * plan.sensitivity)


@pytest.mark.parametrize(
    "tail",
    [[nn.Linear(4, 2)], [nn.Linear(4, 1), nn.Sigmoid()], [nn.Linear(4, 2), nn.LogSoftmax(1)]],
)
def test_your_own_network_is_calibrated_in_its_own_weights(tail):
    network = nn.Sequential(nn.Linear(8, 4), nn.Tanh(), *tail)
    model = train(network, param={"learning_rate": 0.05}).model
    assert model.metadata.calibration.layer == "2"
    assert risk(model).mean() == pytest.approx(RATE, abs=0.01)


@pytest.mark.parametrize(
    "tail", [[nn.Linear(2, 2, bias=False)], [nn.Tanh()], [nn.Linear(2, 2).requires_grad_(False)]]
)
def test_a_network_that_cannot_take_it_says_so_and_pays_nothing(tail):
    network = nn.Sequential(nn.Linear(8, 2), *tail)
    report = train(network, param={"epochs": 1})
    assert warned(report)
    assert "calibration" not in charged(report.model)
    with pytest.raises(InputError, match="class_weight needs"):
        train(network, param={"class_weight": "balanced"})


def test_code_that_mixes_records_cannot_move_the_others_counts():
    class Mixing(nn.Linear):
        def forward(self, x):
            return super().forward(x + x.sum(0))

    torch.manual_seed(0)
    model = TorchModel(network=Mixing(8, 2), encode=to_tensor, columns=np.arange(2))
    records = Records(x=TRAIN[0][:50], y=TRAIN[1][:50], classes=np.arange(2))
    plan = Calibration(noise=1, clip=1, bins=128, classes=2)
    fewer = exact_histogram(model, records.take(np.arange(49)), plan)
    assert np.linalg.norm(exact_histogram(model, records, plan) - fewer) == 1


def test_balanced_weights_give_each_class_half_of_the_weighted_risk():
    chance = risk(train(param={"class_weight": "balanced"}).model)
    by_class = [chance[TRAIN[1] == label].mean() for label in (0, 1)]
    assert np.mean(by_class) == pytest.approx(0.5, abs=0.03)


def test_a_resumed_run_pays_for_each_calibration_that_it_draws(tmp_path):
    first = train(out=tmp_path).model
    # Nothing is left for more steps and another calibration, so the first one stays.
    for epochs in (4, 6):
        same = train(out=tmp_path, resume=True, param={"epochs": epochs}).model
        assert (risk(same) == risk(first)).all()
        assert same.epsilon == first.epsilon
    with pytest.raises(InputError, match="class_weight differs"):
        train(out=tmp_path, resume=True, param={"class_weight": "balanced"})
    longer = train(out=tmp_path, resume=True, param={"epochs": 6}, epsilon=12).model
    assert charged(longer)["calibration"].steps == 2
    assert charged(longer)["training"].steps > charged(first)["training"].steps
    assert longer.metadata.calibration.fitted != first.metadata.calibration.fitted
    assert risk(longer).mean() == pytest.approx(RATE, abs=0.01)
    assert len(json.loads((tmp_path / "spending.json").read_text())["runs"]) == 1

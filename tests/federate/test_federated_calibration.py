from types import SimpleNamespace

import numpy as np
import pytest
from federate.federations import federate, value
from federate.test_deploy import SITES
from federate.test_deploy import run as run_deployment
from samples import rare_illness
from torch import nn

import leakgauge
from leakgauge.data.records import Records
from leakgauge.dp import entropy
from leakgauge.dp.calibration import Calibration
from leakgauge.federated.horizontal.server import FederatedServer
from leakgauge.models.torch.fedavg import FedAvgRecipe

pytestmark = pytest.mark.slow
(X, Y), TEST = rare_illness(9000), rare_illness(1000, 1)


@pytest.fixture(autouse=True)
def _repeatable_noise(monkeypatch):
    monkeypatch.setattr(entropy, "os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))


def run(**options):
    usual = {"clients": 3, "epsilon": 8, "public": {"y": [0, 1]}}
    return federate((X, Y), TEST, **usual | options)


def risk(report):
    return report.model.predict_proba(X)[:, 1]


def warned(report):
    return "not_calibrated" in [warning["code"] for warning in report.to_dict()["warnings"]]


@pytest.mark.parametrize("protect", ["masked", "none", "encrypted"])
def test_a_rare_class_gets_its_rate_within_the_budget(protect):
    report = run(protect=protect)
    assert risk(report).mean() == pytest.approx(Y.mean(), abs=0.015)
    assert not warned(report)
    ledger = report.model.metadata.guarantee.ledger
    assert [entry.steps for entry in ledger.entries if entry.name == "calibration"] == [1]
    assert 7.9 < ledger.epsilon() <= 8
    records = Records(x=X, y=Y, classes=np.arange(2))
    reference = FedAvgRecipe(report.model.factory, "cpu").fit(records, 0)
    assert np.exp(reference.outputs(records))[:, 1].mean() == pytest.approx(Y.mean(), abs=0.015)


@pytest.mark.parametrize(
    ("options", "sources"),
    [({}, 3), ({"clients": 4, "share_noise": True, "algorithm": "fedsgd"}, 4 / 2)],
)
def test_the_sum_has_the_noise_that_each_client_paid_for(options, sources, monkeypatch):
    seen, fit = [], Calibration.fit
    monkeypatch.setattr(Calibration, "size", 20_000)
    monkeypatch.setattr(Calibration, "histogram", lambda self, *_: np.zeros(self.size))
    monkeypatch.setattr(
        Calibration, "fit", lambda *args: seen.append(args) or fit(args[0], args[1][:0], 1)
    )
    entries = run(**options).model.metadata.guarantee.ledger.entries
    plan, counts, _ = seen[0]
    noise = next(entry.noise for entry in entries if entry.name == "calibration")
    assert counts.std() / (noise * plan.sensitivity * sources**0.5) == pytest.approx(1.02, abs=0.04)


def test_a_client_gives_one_histogram_however_often_it_is_asked(monkeypatch, caplog):
    honest, fits = FederatedServer.calibrate, []

    def twice(self, calibration):
        for _ in range(2):
            honest(self, calibration)
            fits.append(self.journal.state.calibration)

    monkeypatch.setattr(FederatedServer, "calibrate", twice)
    run()
    assert fits[0] == fits[1] is not None
    assert "no further calibration" in caplog.text


def test_a_resumed_run_keeps_its_calibration_and_class_weights(tmp_path):
    options = {"out": tmp_path, "param": {"class_weight": {1: 9}}}
    first = risk(run(**options))
    assert (risk(run(resume=True, **options)) == first).all()
    weights = np.where(Y, 9, 1)
    assert weights @ first / weights.sum() == pytest.approx(weights @ Y / weights.sum(), abs=0.04)


def test_a_whole_client_moves_the_histogram_by_one_norm(monkeypatch):
    norms, honest = [], Calibration.histogram

    def measured(*args):
        norms.append(np.linalg.norm(counts := honest(*args)))
        return counts

    monkeypatch.setattr(Calibration, "histogram", measured)
    options = {"clients": 8, "participation": 0.5, "param": {"class_weight": "balanced"}}
    report = run(unit="client", model=nn.Linear(8, 2), max_value=64, **options)
    assert norms == pytest.approx([1] * 8)
    assert 0 < value(report, "guarantee", "epsilon_outsider") <= 8


def test_a_robust_rule_goes_without_and_says_so():
    report = run(aggregate="median")
    assert warned(report)
    assert "calibration" not in [e.name for e in report.model.metadata.guarantee.ledger.entries]


def test_deployed_sites_calibrate_a_model_that_the_server_cannot_read(tmp_path):
    paths, out = [tmp_path / f"{name}.npz" for name in SITES], tmp_path / "out"
    for at, path in enumerate(paths):
        np.savez(path, x=X[at::3], y=Y[at::3])
    leakgauge.deploy("logistic", paths, epsilon=8, rounds=2, protect="encrypted", out=out)
    run_deployment(out)
    model = leakgauge.load(out / "sites/west/result")
    assert model.metadata.calibration.fitted
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), abs=0.015)
    assert "calibration" in [entry.name for entry in model.metadata.guarantee.ledger.entries]
    assert model.epsilon <= 8

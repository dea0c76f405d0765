import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from samples import codes, people
from scipy.ndimage import gaussian_filter
from torch import nn

import leakgauge
from leakgauge.attacks.reconstruction.analytic import input_from_gradients
from leakgauge.attacks.reconstruction.view import AttackNotApplicable, SearchBudget
from leakgauge.commands.gradients.network import AuditedNetwork
from leakgauge.commands.gradients.reconstruct import schedule
from leakgauge.data.records import Records

pytestmark = pytest.mark.slow

TABLE = people(300)
NOISE = gaussian_filter(np.random.default_rng(0).normal(size=(40, 8, 8, 3)), (0, 1, 1, 0))
IMAGES = ((128 + 150 * NOISE).clip(0, 255).astype(np.uint8), np.arange(40) % 4)
NUMBERS = (np.random.default_rng(1).normal(size=(100, 5)).astype(np.float32), np.arange(100) % 2)


def run(data=TABLE, **options):
    quick = {"trials": 1, "iterations": 1, "restarts": 1, "jobs": 1, "quiet": True}
    label = {"label": "y"} if data is TABLE else {}
    return leakgauge.reconstruct(data, **label, **quick | options)


def finding(report):
    return report.to_dict()["findings"]["reconstruction"]


def rows(report):
    return {row["name"]: row for row in finding(report)["rows"]}


def value(part, name="cell_accuracy"):
    return part["metrics"][name]["value"]


def test_a_linear_model_gives_back_its_record_exactly():
    x = torch.tensor([0.2, 0.7, -0.4], dtype=torch.float64)
    w = torch.tensor([[0.3, -0.2, 0.5]], dtype=torch.float64, requires_grad=True)
    b = torch.tensor([0.1], dtype=torch.float64, requires_grad=True)
    weight, bias = torch.autograd.grad((w @ x + b - 1).square().sum(), [w, b])
    assert input_from_gradients(weight, bias).tolist() == pytest.approx(x.tolist(), abs=1e-15)
    with pytest.raises(AttackNotApplicable, match="bias gradient is zero"):
        input_from_gradients(0 * weight, 0 * bias)


@pytest.mark.parametrize(("model", "attack"), [("logistic", "analytic"), ("lenet", "layerwise")])
def test_one_image_and_its_label_come_back_exactly(model, attack):
    report = run(IMAGES, model=model, trials=2)
    found = finding(report)
    assert rows(report)[attack]["headline"]
    assert (value(found, "psnr"), value(found, "label_accuracy")) == (100, 1)
    assert value(found, "control_psnr") < 20
    assert (found["status"], found["galleries"]) == ("measured", [])


def test_searches_beat_a_guess_on_a_relu_cnn():
    report = run(IMAGES, model="cnn", param={"depth": 1}, iterations=50, include_records=True)
    for attack in ("layerwise", "inverting_gradients"):
        assert value(rows(report)[attack], "psnr") > value(finding(report), "control_psnr") + 5
    assert len(finding(report)["galleries"][0]["rows"]) == 3


@pytest.mark.parametrize(
    "how",
    [
        {"batch_size": 4},
        {"batch_size": 2, "local_steps": 2},
        {"batch_size": 2, "cohort": 3, "observer": "client"},
    ],
)
def test_a_batch_of_rows_comes_back(how):
    report = run(iterations=100, param={"width": 40, "depth": 1}, **how)
    assert value(finding(report)) > 0.85
    assert value(finding(report), "control_cell_accuracy") < 0.6
    assert "mixes 4 records" in rows(report)["analytic"]["note"]
    assert "ward:" not in json.dumps(report.to_dict())


def test_a_cohort_does_not_stop_a_malicious_server():
    report = run(cohort=12, param={"width": 400, "depth": 1}, include_records=True)
    found = rows(report)
    assert value(found["malicious: isolation"]) == 1
    assert value(found["malicious: trap weights"]) > 0.85 > value(finding(report))
    assert "ward:" in finding(report)["tables"][0]["rows"][0]["note"]


def test_each_defence_is_a_row_and_noise_hides_the_record():
    names = ["dp:noise=100", "none", "clip:norm=0.001", "vib", "sign", "prune", "quantise"]
    report = run(defence=[*names, "adversarial"], trials=2, param={"width": 30})
    found = rows(report)
    assert [value(found[name]) for name in names[1:4]] == [1, 1, 1]
    assert value(finding(report)) == value(found[names[0]]) < 0.9
    assert 0 < value(found[names[0]], "epsilon") < 0.1
    assert "no proof" in found["adversarial"]["note"]


def test_batch_norm_statistics_are_a_stated_setting():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 30), nn.BatchNorm1d(30), nn.ReLU(), nn.Linear(30, 2))
    report = run(NUMBERS, model=network, batch_size=3, iterations=80, restarts=2)
    assert "sent with the update" in finding(report)["threat_model"]["knows"]
    assert value(finding(report)) > 0.8
    assert not network[1].running_mean.any()


def test_a_policy_gates_and_attacks_that_cannot_work_never_pass():
    assert run(trials=6, policy={"reconstruction": {"cell_accuracy": 0.3}}).verdict == "fail"
    dead = nn.Sequential(nn.Linear(5, 3), nn.ReLU(), nn.Linear(3, 2))
    nn.init.constant_(dead[0].bias, -100)
    report = run(NUMBERS, model=dead, trials=2, policy={"reconstruction": {"success_rate": 0.9}})
    assert "bias gradient is zero" in rows(report)["analytic"]["note"]
    assert (report.verdict, codes(report)) == (
        "inconclusive",
        {"attack_ineffective", "weak_search"},
    )


def test_a_saved_regression_is_attacked_without_its_labels(tmp_path):
    data = (NUMBERS[0], NUMBERS[0].sum(axis=1))
    leakgauge.train("mlp", data, param={"epochs": 1, "width": 20}, quiet=True, out=tmp_path)
    assert value(finding(run(data, model=tmp_path, known_labels=False))) == 1


def test_what_train_and_federate_save_is_attacked_with_its_own_weights(tmp_path):
    one, many, options = tmp_path / "one", tmp_path / "many", {"quiet": True, "jobs": 1}
    leakgauge.train("mlp", NUMBERS, param={"epochs": 1, "width": 8}, epsilon=8, out=one, **options)
    leakgauge.federate("mlp", NUMBERS, param={"width": 8}, clients=3, rounds=1, out=many, **options)
    records = Records(x=NUMBERS[0], y=NUMBERS[1], classes=np.arange(2))
    for source in (one / "checkpoint.safetensors", many / "model.safetensors"):
        stored = {key.removeprefix("weights/"): each for key, each in load_file(source).items()}
        network = AuditedNetwork.of(source, param={}).model(records).network
        assert all(torch.equal(stored[key], each) for key, each in network.state_dict().items())
        assert value(finding(run(NUMBERS, model=source))) == 1
    with pytest.raises(leakgauge.InputError, match="only for --resume"):
        run(NUMBERS, model=many / "checkpoint")


OWN = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.tensor(1.0))
        self.layers = nn.Sequential(nn.Linear(5, 20), nn.ReLU(), nn.Dropout(0.2), nn.Linear(20, 2))

    def forward(self, x):
        return self.layers(x) * self.scale
"""


def test_your_own_file_is_attacked_with_its_weights(tmp_path):
    (tmp_path / "net.py").write_text(OWN)
    model, weights = f"{tmp_path / 'net.py'}:Net", tmp_path / "weights.safetensors"
    state = AuditedNetwork.of(model, param={}).code.state_dict()
    save_file(state, weights)
    assert value(finding(run(NUMBERS, model=model, weights=weights))) == 1
    save_file(state | {"scale": torch.tensor(0.0)}, weights)
    # The default searches, which a zero update ends at once.
    usual = {
        "iterations": None,
        "restarts": None,
        "policy": {"reconstruction": {"success_rate": 1}},
    }
    report = run(NUMBERS, model=model, weights=weights, **usual)
    assert codes(report) == {"attack_ineffective", "weak_search"}
    assert "dropout" in json.dumps(report.to_dict()["warnings"])


def test_a_search_that_was_cut_short_never_passes():
    policy = {"reconstruction": {"success_rate": 0.9}}
    report = run(batch_size=8, trials=2, param={"width": 20}, policy=policy)
    assert [limit["status"] for limit in finding(report)["limits"]] == ["pass"]
    assert report.verdict == "inconclusive"
    assert "weak_search" in codes(report)


@pytest.mark.parametrize(
    ("width", "defence", "weak"), [(40, "none", True), (2, "none", False), (40, "sign", False)]
)
def test_a_search_that_cannot_fit_a_telling_update_never_passes(width, defence, weak, monkeypatch):
    monkeypatch.setitem(schedule._USUAL, False, SearchBudget(iterations=1, restarts=1))
    options = {"param": {"width": width, "depth": 1}, "defence": defence, "trials": 2}
    report = run(batch_size=16, policy={"reconstruction": {"success_rate": 0.9}}, **options)
    assert [limit["status"] for limit in finding(report)["limits"]] == ["pass"]
    assert ("weak_search" in codes(report)) == weak
    assert report.verdict == "inconclusive" or not weak


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "forest"}, "sends no gradients"),
        ({"model": "lenet"}, "take images"),
        ({"batch_size": 299}, "the data has 300"),
        ({"batch_size": 2000}, "over the limit"),
        ({"observer": "client", "cohort": 1}, "cohort=2"),
        ({"param": {"batch_size": 4}}, "Use batch_size="),
        ({"model": nn.Linear(5, 2), "weights": "none.pt"}, "does not exist"),
        ({"trials": 0}, "trials="),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(leakgauge.InputError, match=message):
        run(**options)

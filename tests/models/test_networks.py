import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_model
from samples import audit, blobs, codes, membership, metric, people, xy
from torch import nn

from leakgauge import InputError
from leakgauge.data.images import read_folders
from leakgauge.data.records import Records
from leakgauge.models.presets import preset
from leakgauge.models.signals import output_signals
from leakgauge.models.torch import networks, user_module
from leakgauge.models.torch.training import NetworkRecipe

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]

SOURCE = """
import torch
from torch import nn

STEPS = 150

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))

def fit(network, x, y):
    optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(STEPS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x), y).backward()
        optimiser.step()
"""
USER = {}
exec(SOURCE, USER)
Net, fit = USER["Net"], USER["fit"]


def noisy(seed, n=600):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 20)).astype(np.float32)
    return x, (x[:, 0] + rng.normal(size=n) > 0).astype(np.int64)


TRAIN, HOLDOUT = noisy(0), noisy(1)


def trained(build=Net, train=fit):
    torch.manual_seed(0)
    network = build()
    train(network, *map(torch.from_numpy, TRAIN))
    return network


def records(x, y):
    return Records(x=x, y=y, classes=np.arange(y.max() + 1))


def pictures(n, shape, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    x = rng.integers(200, size=(n, *shape), dtype=np.uint8)
    x[y == 1, :3] += 50
    return x, y


def rows(report):
    return {row["name"]: row["metrics"] for row in membership(report)["rows"]}


def test_an_overfitted_network_fails_and_is_left_as_it_was():
    network = trained().train()
    before, state = copy.deepcopy(network.state_dict()), torch.get_rng_state()
    report = audit(network, TRAIN, HOLDOUT, fit=fit, references=8)
    assert (report.verdict, codes(report)) == ("fail", set())
    assert rows(report)["gradient_norm"]["auc"]["low"] > 0.6
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert network.training
    assert torch.equal(torch.get_rng_state(), state)


def test_weights_are_not_read_when_only_predictions_are_released():
    report = audit(trained(), TRAIN, HOLDOUT, fit=fit, release="predictions")
    assert "gradient_norm" not in rows(report)


def test_files_give_the_result_of_objects_in_worker_processes_too(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    network = trained()
    save_model(network, tmp_path / "w.safetensors")
    for name, (x, y) in {"a": TRAIN, "b": HOLDOUT}.items():
        np.savez(tmp_path / name, x=x, y=y)
    sets = tmp_path / "a.npz", tmp_path / "b.npz"
    filed = audit(f"{tmp_path}/net.py:Net", *sets, weights=tmp_path / "w.safetensors", jobs=2)
    direct = audit(Net, TRAIN, HOLDOUT, weights=network.state_dict(), fit=fit)
    assert filed.to_dict()["findings"] == direct.to_dict()["findings"]

    torch.save(network.state_dict(), tmp_path / "w.pt")
    with pytest.raises(InputError, match="trust_pickle=True"):
        audit(f"{tmp_path}/net.py:Net", *sets, weights=tmp_path / "w.pt")


class Holding(Net):
    def __init__(self):
        super().__init__()
        self.optimiser = torch.optim.Adam(self.parameters(), lr=0.02)


def fit_with_held(network, x, y, optimiser=None):
    optimiser = optimiser or network.optimiser
    for _ in range(100):
        nn.functional.cross_entropy(network(x), y).backward()
        optimiser.step()
        optimiser.zero_grad(set_to_none=False)


def test_references_learn_although_the_network_holds_anothers_optimiser():
    first = trained(Holding, fit_with_held)
    network = copy.deepcopy(first)
    network.optimiser = first.optimiser
    report = audit(network, TRAIN, HOLDOUT, fit=fit_with_held)
    assert "reference_mismatch" not in codes(report)
    assert metric(report, "auc")["low"] > 0.65
    torch.testing.assert_close(first.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_a_function_that_steps_the_targets_optimiser_is_refused_and_does_no_harm():
    network = trained(Holding, fit_with_held)
    before = copy.deepcopy(network.state_dict())
    with pytest.raises(InputError, match="left the network's weights as they were"):
        audit(network, TRAIN, HOLDOUT, fit=lambda *args: fit_with_held(*args, network.optimiser))
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


def test_a_reference_inherits_frozen_weights_and_nothing_else():
    network = nn.Sequential(nn.Linear(20, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    network[0].requires_grad_(False)
    fit(network, *map(torch.from_numpy, TRAIN))
    fresh, learned = user_module.Reinitialiser.like(network)().state_dict(), network.state_dict()
    assert {key for key in fresh if torch.equal(fresh[key], learned[key])} == {"0.weight", "0.bias"}

    network.register_parameter("gain", nn.Parameter(torch.ones(1)))
    with pytest.raises(InputError, match="'gain' cannot be drawn afresh"):
        user_module.Reinitialiser.like(network)


class Applied(nn.Module):
    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, x):
        return self.function(self.inner(x))


@pytest.mark.parametrize(
    ("ending", "up_to"),
    [
        (lambda n: n, np.inf),
        (lambda n: nn.Sequential(n, nn.Softmax(dim=1)), np.inf),
        (lambda n: nn.Sequential(n, nn.LogSoftmax(dim=1)), np.inf),
        (lambda n: nn.Sequential(Applied(n, lambda z: z[:, 1] - z[:, 0]), nn.Sigmoid()), np.inf),
        (lambda n: Applied(n, lambda z: (z, None)), np.inf),
        (lambda n: Applied(n, lambda z: z.softmax(dim=1)), 60),
    ],
)
def test_logits_are_read_before_softmax(ending, up_to):
    network, data = trained(), records(*TRAIN)
    z = network(torch.from_numpy(data.x)).detach().double().numpy()
    expected = (z[:, 1] - z[:, 0]) * (2 * data.y - 1)
    logit = output_signals(user_module.wrap_module(ending(network), data).outputs(data), data)[
        "logit"
    ]
    assert expected.max() > 20
    assert logit[expected < up_to] == pytest.approx(expected[expected < up_to], rel=1e-4)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTM(6, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.cell(x[:, 0])[0][:, -1]) if x.sum() >= 0 else None


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 5), nn.Tanh(), nn.Linear(5, 2, False)),
        lambda: networks.build_network("cnn", preset("cnn"), (1, 6, 6), 2),
        lambda: nn.Sequential(
            nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(48, 2)
        ),
        Recurrent,
        lambda: Applied(nn.Sequential(nn.Flatten(), nn.Linear(36, 2)), torch.squeeze),
    ],
)
def test_gradient_norms_match_one_backward_pass_per_record(build):
    torch.manual_seed(0)
    network, data = build().eval(), records(*pictures(12, (6, 6)))
    naive = []
    for image, label in zip(data.x, data.y, strict=True):
        output = network(torch.from_numpy(image)[None, None] / 255)
        loss = nn.functional.cross_entropy(output.reshape(1, 2), torch.tensor([label]))
        parts = torch.autograd.grad(loss, list(network.parameters()))
        naive.append(float(torch.cat([part.flatten() for part in parts]).norm()))
    measured = np.exp(user_module.wrap_module(network, data).white_box(data)["gradient"])
    assert measured == pytest.approx(naive, rel=1e-3)


def test_a_stack_learns_what_a_plain_loop_learns():
    design = replace(preset("mlp"), width=8, depth=2, epochs=3, batch_size=32)
    x, y = xy(people(200))
    x.loc[150, "ward"] = "rare"
    data = Records(x=x, y=(y == "ill").to_numpy(int), classes=np.arange(2))
    sets = [data.take(np.arange(100)), data.take(np.arange(90, 200))]
    stacked = NetworkRecipe(name="mlp", design=design, device="cpu").fit_together(sets, [1, 2])
    for model, part, seed in zip(stacked, sets, [1, 2], strict=True):
        inputs, labels = model.encode(part.x), torch.tensor(part.y)
        torch.manual_seed(seed)
        network = networks.build_network("mlp", design, inputs.shape[1:], 2)
        optimiser, order = (
            torch.optim.Adam(network.parameters()),
            torch.Generator().manual_seed(seed),
        )
        for _ in range(3):
            for batch in torch.randperm(len(part), generator=order).split(32):
                optimiser.zero_grad()
                nn.functional.cross_entropy(network(inputs[batch]), labels[batch]).backward()
                optimiser.step()
        torch.testing.assert_close(model.network.state_dict(), network.state_dict())


def test_built_in_mlp_repeats_on_any_number_of_cores():
    options = {"label": "y", "param": {"epochs": 5, "width": 16}}
    one, two = (audit("mlp", people(800), jobs=jobs, **options).to_dict() for jobs in (1, 2))
    assert one == two


@pytest.mark.parametrize(
    ("model", "shape"), [("cnn", (8, 9, 3)), ("lenet", (8, 8)), ("mlp", (8, 8))]
)
def test_built_in_networks_learn_images(model, shape, tmp_path):
    x, y = pictures(400, shape)
    np.savez(tmp_path / "d.npz", x=x, y=y[:, None])
    report = audit(model, tmp_path / "d.npz", param={"epochs": 8, "batch_size": 16}).to_dict()
    assert report["findings"]["utility"]["metrics"]["accuracy"]["value"] > 0.85


def test_a_folder_per_class(tmp_path):
    x, y = pictures(60, (8, 8))
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        (tmp_path / "肺炎正常"[2 * label :][:2]).mkdir(exist_ok=True)
        forms = [Image.fromarray(image), Image.fromarray(image).convert("RGB")]
        forms.append(Image.fromarray(image.astype(np.uint16) * 257))
        forms[index % 3].save(tmp_path / "肺炎正常"[2 * label :][:2] / f"{index:02}.PNG")
    (tmp_path / "肺炎" / "Thumbs.db").write_text("junk")
    (tmp_path / "肺炎" / "._01.png").write_text("junk")
    (folder,) = read_folders([tmp_path], None)
    order = [int(name[3:5]) for name in folder.files]
    np.testing.assert_array_equal(folder.x[..., 0], x[order])
    np.testing.assert_array_equal(folder.y == "正常", y[order])
    report = audit("cnn", tmp_path, param={"epochs": 1}, include_records=True)
    assert report.records.file.tolist() == folder.files

    Image.new("RGB", (5, 7), "red").save(tmp_path / "肺炎" / "odd.jpg")
    with pytest.raises(InputError, match=r"odd\.jpg is 5 × 7.*--image-size"):
        read_folders([tmp_path], None)
    assert read_folders([tmp_path], 6)[0].x.shape == (61, 6, 6, 3)
    (tmp_path / "肺炎" / "odd.jpg").write_text("junk")
    with pytest.raises(InputError, match=r"odd\.jpg cannot be read"):
        read_folders([tmp_path], 6)


def test_own_regression_network():
    def train(network, x, y):
        optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
        for _ in range(200):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(x)[:, 0], y).backward()
            optimiser.step()

    def build():
        return nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 1))

    x = noisy(0, 1200)[0]
    report = audit(build, (x, 3 * x[:, 0] + np.random.default_rng(5).normal(size=1200)), fit=train)
    assert report.verdict == "fail"
    assert report.to_dict()["findings"]["utility"]["metrics"]["r2"]["low"] > 0.6


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mlp", {"param": {"epoch": 3}}, "Did you mean 'epochs'"),
        ("mlp", {"param": {"width": 0}}, "whole number"),
        ("mlp", {"param": {"learning_rate": 1e30, "epochs": 3}}, "diverged"),
        ("mlp", {"device": "cuda:99"}, "not available"),
        ("cnn", {}, "take images"),
        (nn.Linear(5, 2), {}, "fit="),
        (nn.Linear(9, 2), {"fit": fit}, "cannot predict"),
        (Net, {}, "untrained"),
        (Net, {"weights": {}}, "Missing key"),
        ("gone.py:Net", {}, "not a Python file"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(InputError, match=message):
        audit(model, blobs(100), blobs(100, 1), **options)


def test_frozen_weights_in_a_trained_module_rule_out_a_pass():
    network = trained()
    network[0].requires_grad_(False)
    report = audit(network, TRAIN, HOLDOUT, fit=fit, policy={"membership": {"tpr_at_fpr_0.01": 1}})
    assert report.verdict == "inconclusive"
    assert "frozen_weights" in codes(report)


def test_lazy_layers_and_integer_parameters():
    def build():
        network = nn.Sequential(nn.LazyLinear(8), nn.ReLU(), nn.LazyLinear(2))
        network.register_parameter("steps", nn.Parameter(torch.tensor(3), requires_grad=False))
        return network

    report = audit(build, TRAIN, HOLDOUT, fit=fit).to_dict()
    assert report["findings"]["utility"]["metrics"]["auc"]["low"] > 0.6

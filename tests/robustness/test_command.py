"""`robustness` against a linear model's exact robust accuracy, and on planted weak features."""

import numpy as np
import pytest
import torch
from contract.watching import content
from samples import audit, blobs, codes, forest, people
from torch import nn

import leakgauge
from leakgauge.errors import InputError

pytestmark = pytest.mark.slow

RADIUS = 0.025
GATE = {"robustness": {"robust_accuracy": 0.3}}


def run(model, train, holdout=None, **options):
    options = {"radius": RADIUS, "iterations": 4, "jobs": 1, "quiet": True} | options
    return leakgauge.robustness(model, train, holdout, **options)


def finding(report):
    return report.to_dict()["findings"]["robustness"]


def figures(rows):
    return {row["name"]: {k: v["value"] for k, v in row["metrics"].items()} for row in rows}


def robust(report):
    return finding(report)["metrics"]["robust_accuracy"]["value"]


class Linear(nn.Module):
    """`before` and `after` wrap it in ways to hide its gradients."""

    def __init__(self, classes, before=None, after=None):
        super().__init__()
        self.layer, self.before, self.after = nn.Linear(48, classes), before, after
        weight = torch.randn(classes, 48, generator=torch.Generator().manual_seed(classes))
        self.layer.load_state_dict({"weight": weight, "bias": -weight.sum(dim=1) / 2})
        self.dropout = nn.Dropout()

    def forward(self, x):
        logits = self.layer(self.dropout((self.before or nn.Identity())(x).flatten(1)))
        return self.after(logits) if self.after else logits


def task(classes):
    """Colour images as bytes, labelled by the linear model but for one in ten."""
    x = np.random.default_rng(0).integers(0, 256, (150, 4, 4, 3), dtype=np.uint8)
    with torch.no_grad():
        y = Linear(classes).eval()(torch.tensor(x).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    y[::10] = (y[::10] + 1) % classes
    return x, y


def exact(classes, radius):
    """Each rival's gap is linear, so its worst point is a corner of the box."""
    (x, y), layer = task(classes), Linear(classes).layer
    weight, bias = layer.weight.detach().double().numpy(), layer.bias.detach().numpy()
    x = x.transpose(0, 3, 1, 2).reshape(len(x), 1, -1) / 255
    slopes = weight[y][:, None] - weight
    corners = np.clip(x - radius * np.sign(slopes), 0, 1)
    return (((slopes * corners).sum(axis=2) + bias[y][:, None] - bias).min(axis=1) >= 0).mean()


@pytest.mark.parametrize("classes", [2, 4])
def test_a_linear_models_robust_accuracy_is_found_exactly(classes):
    model, data = Linear(classes), task(classes)
    state = np.random.get_state()[1].copy(), torch.get_rng_state()  # noqa: NPY002
    report = run(model, data)
    assert model.training
    assert (np.random.get_state()[1] == state[0]).all()  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), state[1])
    assert 0.1 < exact(classes, RADIUS) < 0.8
    assert robust(report) == pytest.approx(exact(classes, RADIUS))
    assert finding(report)["metrics"]["accuracy"]["value"] == pytest.approx(0.9)
    assert (report.verdict, report.model, codes(report)) == (None, None, {"overlap"})
    curve = finding(report)["plots"][0]["curves"][0]
    truth = [exact(classes, radius) for radius in curve["x"]]
    assert curve["y"] == pytest.approx(truth, abs=1e-9 if classes == 2 else 0.03)
    assert all(np.greater_equal(curve["y"], np.subtract(truth, 1e-9)))
    attacks = figures(finding(report)["tables"][0]["rows"])
    for name in ("fgsm", "least-likely", "jsma", "deepfool", "pgd", "square"):
        assert robust(report) <= attacks[name]["attacked_accuracy"] < 0.9


def test_floats_with_their_channels_last_mean_the_same_as_bytes():
    x, y = task(2)
    report = run(Linear(2, before=lambda x: x.permute(0, 3, 1, 2)), (x / 255, y))
    assert robust(report) == pytest.approx(exact(2, RADIUS))
    assert codes(report) == {"overlap"}
    shifted = run(Linear(2, before=lambda x: (x.permute(0, 3, 1, 2) + 1) / 2), (x / 127.5 - 1, y))
    assert robust(shifted) == pytest.approx(exact(2, RADIUS))
    assert codes(shifted) == {"pixel_range", "overlap"}


def test_a_saturated_softmax_fools_the_static_attack_alone():
    report = run(Linear(4, after=lambda logits: 1e4 * logits), task(4))
    assert finding(report)["metrics"]["static_accuracy"]["value"] > 0.7
    assert robust(report) == pytest.approx(exact(4, RADIUS))
    assert codes(report) == {"gradient_masking", "overlap"}


@pytest.mark.parametrize(
    ("before", "verdict"),
    [
        (None, "pass"),
        (lambda x: (x * 255).round() / 255, "inconclusive"),
        (torch.detach, "inconclusive"),
        (lambda x: x + 0.01 * torch.randn_like(x), "inconclusive"),
    ],
)
def test_a_network_that_defeats_the_attacks_by_a_trick_never_passes(before, verdict):
    report = run(Linear(2, before=before), task(2), policy=GATE, iterations=2)
    assert report.verdict == verdict
    assert ("attack_failed" in codes(report)) == (verdict != "pass")


def test_a_limit_fails_a_weak_network_and_never_passes_a_constant_one():
    assert run(Linear(2), task(2), policy=GATE, radius=0.3, iterations=2).verdict == "fail"
    report = run(
        Linear(2, after=lambda z: 0 * z + torch.arange(2)), task(2), policy=GATE, iterations=2
    )
    assert report.verdict == "inconclusive"
    assert "underfit" in codes(report)


@pytest.mark.parametrize(
    ("classes", "after"),
    [(2, lambda z: torch.sigmoid(100 * (z[:, 1] - z[:, 0]))), (4, lambda z: (300 * z).softmax(1))],
)
def test_probabilities_that_round_to_certainty_hide_nothing(classes, after):
    report = run(Linear(classes, after=after), task(classes))
    assert robust(report) == pytest.approx(exact(classes, RADIUS))
    assert "attack_failed" not in codes(report)


def test_a_few_records_without_a_gradient_cannot_carry_a_pass():
    """Too few to be clearly over 5%, but more than a close limit has to spare."""
    model = Linear(2, before=lambda x: torch.where(x[:, :1, :1, :1] < 0.08, x.detach(), x))
    low = finding(loose := run(model, task(2), policy=GATE))["metrics"]["robust_accuracy"]["low"]
    close = run(model, task(2), policy={"robustness": {"robust_accuracy": low - 0.005}})
    assert (loose.verdict, close.verdict) == ("pass", "inconclusive")
    assert "attack_failed" in codes(close)


def test_stored_statistics_are_used_and_left_alone_and_a_seed_repeats():
    model = nn.Sequential(nn.BatchNorm2d(3, eps=1e-12), Linear(4, before=lambda x: x.mul_(1)))
    data, before = task(4), content(model)
    reports = [finding(run(model, data, records=40, iterations=1, seed=seed)) for seed in (1, 1, 2)]
    assert reports[0] == reports[1] != reports[2]
    assert reports[0]["metrics"]["accuracy"]["value"] == pytest.approx(0.9)
    assert (content(model), content(data)) == (before, content(task(4)))


@pytest.mark.parametrize(
    "before", [nn.BatchNorm2d(3, track_running_stats=False), lambda x: x - x.mean(dim=0) + 0.5]
)
def test_a_network_whose_answer_depends_on_its_batch_is_refused(before):
    with pytest.raises(InputError, match="other records in its batch"):
        run(Linear(2, before=before), task(2))


def black_and_white():
    x = (task(2)[0] > 127) * np.uint8(255)
    with torch.no_grad():
        return x, Linear(2).eval()(torch.tensor(x).permute(0, 3, 1, 2) / 255).argmax(1).numpy()


def test_a_limit_is_on_the_users_network_and_not_on_a_defence_that_it_lacks():
    report = run(Linear(2), black_and_white(), radius=0.3, defence="bit-depth:bits=1", policy=GATE)
    rows = figures(finding(report)["rows"])
    assert rows["bit-depth:bits=1"]["robust_accuracy"] == 1
    assert (report.verdict, robust(report)) == ("fail", rows["none"]["robust_accuracy"])


def test_a_rare_class_that_falls_is_named_beside_a_high_figure():
    y = (np.arange(200) % 10 == 0).astype(int)
    x = np.column_stack([0.51 * y, np.linspace(0, 1, 200)])
    model = nn.Linear(2, 1)
    model.load_state_dict({"weight": torch.tensor([[1.0, 0]]), "bias": torch.tensor([-0.5])})
    report = run(model, (x, y), iterations=2)
    assert robust(report) == 0.9
    assert "weak_class" in codes(report)


def planted(n, seed):
    """Two pixels show the class boldly nine times in ten, and the rest faintly but always."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, n)
    x = 0.5 + 0.04 * (2 * y - 1)[:, None, None] + rng.normal(0, 0.03, (n, 8, 8))
    x[:, 0, :2] = (y ^ (rng.random(n) < 0.1))[:, None]
    return (x * 255).astype(np.uint8), np.array(["no", "yes"])[y]


@pytest.fixture(scope="module")
def compared():
    defences = ["adversarial-training", "jpeg", "bit-depth:bits=6", "distillation", "augmentation"]
    param = {"width": 16, "batch_size": 50, "learning_rate": 0.02, "epochs": 6}
    sets = planted(400, 0), planted(300, 1)
    return run("mlp", *sets, radius=0.2, defence=defences, param=param, records=60)


def test_adversarial_training_trades_the_faint_features_for_the_bold_one(compared):
    rows = figures(finding(compared)["rows"])
    assert rows["none"]["accuracy"] > 0.98
    assert rows["none"]["robust_accuracy"] < 0.05
    assert rows["adversarial-training"]["robust_accuracy"] == pytest.approx(0.9, abs=0.1)
    assert robust(compared) == rows["adversarial-training"]["robust_accuracy"]
    assert all(row["robust_accuracy"] <= row["static_accuracy"] for row in rows.values())
    x, y = planted(300, 1)
    assert (compared.model.predict(x) == y).mean() == rows["adversarial-training"]["accuracy"]


def test_defences_that_only_hide_gradients_are_named(compared):
    rows = figures(finding(compared)["rows"])
    warnings = [
        w["message"] for w in compared.to_dict()["warnings"] if w["code"] == "gradient_masking"
    ]
    named = {name for name in rows if any(f"with {name} " in text for text in warnings)}
    assert named == {"jpeg", "bit-depth:bits=6", "distillation"}
    assert all(rows[name]["robust_accuracy"] < 0.05 for name in named)


def test_a_detector_that_catches_a_static_attacker_misses_one_who_knows_it():
    """Rounding leaves black and white as they are, so any other change is flagged."""
    report = run(Linear(2), black_and_white(), radius=0.2, defence=["bit-depth", "smoothing"])
    rows = figures(finding(report)["tables"][0]["rows"])
    assert rows["bit-depth"]["false_alarm_rate"] == 0
    assert rows["bit-depth"]["static_detection_rate"] == 1
    assert rows["bit-depth"]["detection_rate"] < 0.3
    assert rows["smoothing"]["false_alarm_rate"] < 0.15
    assert rows["smoothing"]["detection_rate"] < rows["smoothing"]["static_detection_rate"]


@pytest.mark.parametrize("defence", ["adversarial-training", "bit-depth:bits=1"])
def test_an_audits_references_get_the_same_defence(defence, tmp_path):
    sets = planted(200, 0), planted(200, 1)
    report = run(
        "logistic",
        *sets,
        radius=0.2,
        defence=defence,
        param={"epochs": 10},
        records=5,
        iterations=1,
    )
    report.save(tmp_path)
    x = sets[1][0]
    assert leakgauge.load(tmp_path).predict_proba(x) == pytest.approx(report.model.predict_proba(x))
    audited = audit(tmp_path, *sets)
    recipes = [each.to_dict()["provenance"]["model"]["recipe"] for each in (report, audited)]
    assert defence in recipes[0]
    assert recipes[0] == recipes[1]
    assert "reference_mismatch" not in codes(audited)


def test_saved_preprocessing_is_kept_or_refused_but_never_dropped(tmp_path):
    (x, y), quiet = planted(200, 0), {"quiet": True}
    options = {"param": {"epochs": 5}, "records": 5, "iterations": 1, "out": tmp_path}
    run("logistic", (x, y), defence="bit-depth:bits=1", **options)
    model = leakgauge.load(tmp_path)
    assert model.predict_proba(x) == pytest.approx(model.predict_proba((x > 127) * np.uint8(255)))
    for given in (tmp_path, model):
        with pytest.raises(InputError, match="cannot keep"):
            leakgauge.reconstruct((x, y), model=given, **quiet)
        with pytest.raises(InputError, match="cannot keep"):
            leakgauge.train("logistic", (x, y), epsilon=3, weights=given, **quiet)


def test_a_table_is_attacked_and_shared_records_are_left_out(tmp_path):
    train, holdout = people(400), people(200, seed=1)
    holdout[:30] = train[:30]
    options = {"label": "y", "defence": "noise", "radius": 0.06, "out": tmp_path}
    report = run("logistic", train, holdout, param={"epochs": 20}, **options)
    metrics = finding(report)["metrics"]
    assert 0.3 < robust(report) < metrics["accuracy"]["value"] - 0.1
    assert (metrics["accuracy"]["n"], codes(report)) == (170, {"overlap"})
    assert (tmp_path / "model.safetensors").is_file()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mlp", {"radius": 8}, "write 0.0314"),
        ("mlp", {"radius": float("nan")}, "radius= must be"),
        ("mlp", {"defence": "adversarial"}, "Did you mean 'adversarial-training'"),
        ("mlp", {"defence": "jpeg:75"}, "jpeg:quality=NUMBER"),
        ("mlp", {"defence": "bit-depth:bits=2.5"}, "whole number from 1 to 8"),
        ("mlp", {"defence": "smoothing:window=2"}, "must be odd"),
        ("mlp", {"defence": "jpeg"}, "is for images"),
        (nn.Linear(5, 2), {"param": {"epochs": 3}}, "is for built-in"),
        ("mlp", {"task": "regression"}, "is for classifiers"),
        ("cnn", {}, "take images"),
        ("forest", {}, "need a network's gradients"),
        (forest().fit(*blobs(20)), {}, "need a network's gradients"),
        (nn.Linear(5, 2), {"defence": "noise"}, "trains a new network"),
        (nn.Linear(4, 2), {}, "cannot predict"),
        ("net.py:Net", {}, "Give its weights="),
    ],
)
def test_bad_input_is_named(model, options, message):
    with pytest.raises(InputError, match=message):
        run(model, blobs(40), **options)

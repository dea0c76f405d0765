"""Scaling, squeezing and training, each against a second implementation."""

import logging
import os
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import people

from leakgauge.attacks.evasion.suite import EvasionProblem
from leakgauge.attacks.evasion.toolbox import art
from leakgauge.commands.robustness.evaluation import detector_threshold, draw_samples, within_radius
from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.models.presets import preset
from leakgauge.models.torch import robust_training
from leakgauge.models.torch.hardening import Hardening
from leakgauge.models.torch.model import Encoder, to_tensor
from leakgauge.models.torch.robust_training import HardenedRecipe
from leakgauge.models.torch.squeezing import squeeze_images
from leakgauge.models.torch.training import NetworkRecipe
from leakgauge.models.torch.unit_scaler import UnitScaler, shared_value_range

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (12, 9, 7, 3), dtype=np.uint8)
FORMS = {
    "bytes": COLOUR,
    "unit": COLOUR / 255,
    "bytes as floats": COLOUR.astype(np.float32),
    "channels first": np.ascontiguousarray(COLOUR.transpose(0, 3, 1, 2)),
    "standardised": (COLOUR - 100.0) / 60,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("network", ["own", "dense", "convolutional"])
def test_any_form_of_an_image_is_the_same_point_and_leads_back_to_its_input(form, network):
    x = FORMS[form]
    encode = to_tensor if network == "own" else Encoder(Schema.of(x), dense=network == "dense")
    cube = UnitScaler.of(encode, x, shared_value_range(x))
    points, free = cube.points(x)
    np.testing.assert_allclose(points, COLOUR.transpose(0, 3, 1, 2) / 255, atol=1e-6)
    np.testing.assert_allclose(cube.inputs(points), encode(x), atol=1e-4)
    assert free.all()


def test_in_a_table_only_known_numbers_move_and_by_a_share_of_their_range():
    x = people(200).drop(columns="y").assign(constant=3.0)
    encode = Encoder(Schema.of(x), dense=True)
    cube = UnitScaler.of(encode, x, shared_value_range(x))
    points, free = cube.points(x)
    assert free.sum(dim=1).tolist() == (2 + x.weight.notna()).tolist()
    moved = x.assign(
        **{c: x[c] + 0.1 * (x[c].max() - x[c].min()) for c in ("age", "dose", "weight")}
    )
    np.testing.assert_allclose(cube.inputs(points + 0.1 * free), encode(moved), atol=1e-4)


@settings(max_examples=40)
@given(
    arrays(np.float32, (3, 4), elements=st.floats(0, 1, width=32)),
    arrays(np.float32, (3, 4), elements=st.floats(width=32)),
    arrays(bool, (3, 4)),
    st.floats(1e-4, 1),
)
def test_whatever_an_attack_returns_is_judged_within_the_radius(points, crafted, free, radius):
    tensors = {"points": torch.tensor(points), "free": torch.tensor(free)}
    view = EvasionProblem(logits=None, y=None, radius=radius, steps=1, batch_size=1, **tensors)
    judged = within_radius(view, torch.tensor(crafted)).numpy()
    assert (np.abs(judged - points) <= radius + 1e-6).all()
    assert ((judged >= 0) & (judged <= 1)).all()
    assert (judged == points)[~free].all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", ["smoothing:window=5", "bit-depth:bits=2", "jpeg:quality=30"])
def test_squeezers_agree_with_the_toolbox_and_let_gradients_through(kind, channels):
    x = np.ascontiguousarray(COLOUR.transpose(0, 3, 1, 2)[:, :channels], dtype=np.float32)
    theirs = art().defences.preprocessor
    expected = {
        "smoothing": theirs.SpatialSmoothing(5, channels_first=True),
        "bit-depth": theirs.FeatureSqueezing((0, 255), bit_depth=2),
        "jpeg": theirs.JpegCompression((0, 255), quality=30, channels_first=True),
    }[kind.partition(":")[0]](x)[0]
    points = torch.tensor(x / 255, requires_grad=True)
    result = squeeze_images(points, Hardening.parse(kind, 0.1))
    np.testing.assert_allclose(result.detach(), expected / 255, atol=1e-6)
    assert torch.autograd.grad(result.sum(), points)[0].sum() == x.size


def test_without_a_defence_the_hook_trains_the_same_network_as_the_plain_loop():
    records = Records(x=COLOUR, y=np.arange(12) % 3, classes=np.arange(3))
    design = replace(preset("lenet"), epochs=2, batch_size=5)
    how = Hardening(kind="none", radius=0.1, span=(0, 255))
    plain = NetworkRecipe(name="lenet", design=design, device="cpu").fit(records, 1)
    hooked = HardenedRecipe(name="lenet", design=design, defence=how, device="cpu").fit(records, 1)
    np.testing.assert_allclose(hooked.outputs(records), plain.outputs(records), atol=1e-4)


def test_augmentation_mirrors_half_of_the_images_and_moves_each_a_little():
    images = torch.zeros(400, 1, 20, 20)
    images[:, :, 9:11, 4:6] = 1
    torch.manual_seed(0)
    columns = robust_training.augment_images(images).sum(dim=(1, 2)).argmax(dim=1)
    assert 0.4 < (columns >= 10).float().mean() < 0.6
    assert set(torch.minimum(columns, 19 - columns).tolist()) <= set(range(9))
    assert len(columns.unique()) > 6


def test_a_threshold_keeps_its_false_alarm_rate_on_new_records_or_is_not_set():
    scores = torch.rand(4000, 40, generator=torch.Generator().manual_seed(0))
    alarms = [row[0] > detector_threshold(row[1:]) for row in scores]
    assert np.mean(alarms) == pytest.approx(0.05, abs=0.01)
    assert detector_threshold(scores[0, :18]) is None


def test_thresholds_are_set_on_other_people_than_those_attacked():
    index = np.arange(300)
    records = Records(x=index[:, None], y=index % 2, classes=np.arange(2), person=index // 3)
    attacked, others = draw_samples(records, index >= 60, 500, 0, detectors=True)
    assert not set(attacked.people) & set(others.people)
    assert sorted([*attacked.rows, *others.rows]) == list(range(60, 300))


def test_importing_the_toolbox_writes_nothing_at_home_and_leaves_logging_open(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    art()
    for name in [name for name in sys.modules if name.partition(".")[0] == "art"]:
        monkeypatch.delitem(sys.modules, name)
    with closing(logging.FileHandler(tmp_path / "log", "w")) as handler:
        assert art.__wrapped__() is not art()
        handler.emit(logging.makeLogRecord({"msg": os.environ["HOME"]}))
    assert [path.name for path in tmp_path.iterdir()] == ["log"]
    assert (tmp_path / "log").read_text().strip() == str(tmp_path)

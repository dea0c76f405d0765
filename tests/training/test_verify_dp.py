"""The real training code passes its own test, and fails it with each of three planted bugs."""

import pytest
import torch
from samples import blobs
from torch import nn

from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.commands.verify_dp.run import run_verification
from leakgauge.data.features import ColumnRoles
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.dp.dpsgd import clipping
from leakgauge.dp.dpsgd.trainer import SampledGaussianMechanism
from leakgauge.dp.entropy import Entropy
from leakgauge.report.policy import Policy
from leakgauge.runtime.progress import silent

BATCHES = pytest.mark.parametrize("batch_size", [100, 400], ids=["sampled", "full"])


def verify(batch_size, adaptive=False, model=None):
    data = load_dataset(
        {"train": blobs(400)}, roles=ColumnRoles(), expected=InputSpec(), options=ReadOptions()
    )
    request = TrainRequest(model="mlp", param={"epochs": 8, "width": 4, "batch_size": batch_size})
    request = (
        TrainRequest(model=model, param={"epochs": 1, "batch_size": batch_size})
        if model
        else request
    )
    privacy = PrivacyBudget(epsilon=4, adaptive=adaptive, entropy=Entropy.seeded(0))
    report = run_verification(
        request, privacy, lambda _: data, Policy.load(None), silent, canaries=4000
    )
    finding = report.findings["dp_audit"]
    return finding, {name: figure.value for name, figure in finding.metrics.items()}


@pytest.mark.slow
@BATCHES
def test_correct_training_comes_near_its_claim_and_is_only_measured(batch_size):
    finding, figures = verify(batch_size, adaptive=batch_size == 400)
    assert finding.status == "measured"
    assert 1 < figures["epsilon_lower"] < 2.5 < figures["epsilon_lower_gaussian"] < 4
    assert figures["sensitivity"] == pytest.approx(1, abs=1e-4)


def test_dropout_inside_a_layer_is_not_taken_for_a_fault():
    attention = nn.TransformerEncoderLayer(1, 1, 2, dropout=0.5, batch_first=True, norm_first=True)
    network = nn.Sequential(nn.Unflatten(1, (5, 1)), attention, nn.Flatten(), nn.Linear(5, 2))
    assert verify(400, model=network)[1]["sensitivity"] == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
@BATCHES
def test_half_the_noise_is_caught(monkeypatch, batch_size):
    draw = Entropy.normal
    monkeypatch.setattr(Entropy, "normal", lambda self, count: draw(self, count) / 2)
    finding, figures = verify(batch_size)
    assert finding.status == "fail"
    assert figures["sensitivity"] == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_no_clipping_is_caught(monkeypatch):
    monkeypatch.setattr(clipping, "clip_factors", lambda norms, _: torch.ones_like(norms))
    finding, figures = verify(100)
    assert finding.status == "fail"
    assert figures["epsilon_lower"] > 4


@pytest.mark.slow
def test_clipping_the_batch_fools_the_canaries_but_not_the_check_without_noise(monkeypatch):
    summed = SampledGaussianMechanism.clipped_sum

    def whole_batch(self, rows, limit):
        total, surplus = summed(self, rows, 1e30)
        return total * min(1, limit / total.norm()), surplus

    monkeypatch.setattr(SampledGaussianMechanism, "clipped_sum", whole_batch)
    finding, figures = verify(100)
    assert finding.status == "fail"
    assert figures["epsilon_lower_gaussian"] < 1
    assert figures["sensitivity"] == pytest.approx(2, abs=0.01)

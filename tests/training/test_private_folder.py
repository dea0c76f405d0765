"""A private model's folder depends on the training rows only through noise that ε pays for."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import blobs, codes, people
from torch import nn

import leakgauge
from leakgauge import InputError
from leakgauge.commands.train import plan
from leakgauge.commands.train.checkpoint import SplitIdentity, TrainingCheckpoint
from leakgauge.dp import noisy_metrics
from leakgauge.dp.calibration import Calibration
from leakgauge.dp.dpsgd.trainer import DpSgdTrainer, SampledGaussianMechanism
from leakgauge.dp.entropy import Entropy

SAMPLES = Path(__file__).parents[1] / "compat" / "samples" / "1"
PUBLIC = {"age": [18, 90], "dose": [-4, 4], "ward": ["a", "b"], "y": ["ill", "well"]}


def train(data, holdout=None, model="logistic", **options):
    options = {"label": "y", "epsilon": 1, "param": {"epochs": 1}, "quiet": True} | options
    return leakgauge.train(model, data, holdout, **options)


def table(n, seed=0):
    data = people(n, seed)
    return data[["age", "dose", "ward"]].assign(y=np.where(data.dose > 0, "ill", "well"))


def total(report):
    return report.to_dict()["findings"]["guarantee"]["metrics"]["epsilon_total"]["value"]


@pytest.mark.slow
@pytest.mark.parametrize("holdout", [table(200, 1), None], ids=["holdout", "split"])
def test_with_the_noisy_releases_held_fixed_other_rows_give_the_same_folder(
    holdout, tmp_path, monkeypatch
):
    def no_gradient(mechanism, rows, limit):
        return summed(mechanism, rows[:0], limit)

    def same_figures(outputs, y, classes, *noise):
        return figures(np.eye(2), np.arange(2), classes, *noise)

    summed, figures = SampledGaussianMechanism.clipped_sum, noisy_metrics.classification
    monkeypatch.setattr(SampledGaussianMechanism, "clipped_sum", no_gradient)
    monkeypatch.setattr(noisy_metrics, "classification", same_figures)
    monkeypatch.setattr(Calibration, "histogram", lambda self, *_: np.arange(self.size) * 5.0)
    monkeypatch.setattr(plan, "noisy_count", lambda *_: 500)
    monkeypatch.setattr(Entropy, "normal", lambda _, count: np.cos(np.arange(count)))
    monkeypatch.setattr("secrets.token_hex", lambda _: "0")

    def folder(data, name):
        train(data, holdout, public=PUBLIC, out=tmp_path / name)
        files = {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        report = json.loads(files.pop("report.json"))
        del files["report.html"]
        # The library writes a checkpoint's metadata in no fixed order.
        return report, {name: sorted(content) for name, content in files.items()}

    other = table(731, 2)
    other.loc[:40, "y"] = "undeclared"
    assert folder(table(437), "one") == folder(other, "other")


@pytest.mark.slow
def test_a_class_with_five_holders_stays_out_and_the_warning_is_not_saved(tmp_path):
    data = table(1500)
    data.loc[:4, "y"] = "rare"
    report = train(data, table(100, 1), out=tmp_path / "m")
    report.save(tmp_path / "copy")
    assert report.model.metadata.classes == ("ill", "well")
    assert "rare_class" in codes(report)
    assert not [path for path in tmp_path.glob("*/*") if b"rare" in path.read_bytes()]


def test_a_plain_model_is_not_left_beside_a_private_one(tmp_path):
    train(table(200), epsilon=None, param={}, out=tmp_path)
    with pytest.raises(InputError, match="has no ε"):
        train(table(200), out=tmp_path)


def test_an_odd_label_does_not_show_in_the_ledger_of_your_own_network():
    x, y = blobs(1500)
    with pytest.raises(InputError, match="a few labels are not from 0 to 1"):
        train((x, np.append(y[1:], 7)), model=nn.Linear(5, 2), label=None, task="classification")


@pytest.mark.slow
def test_the_total_counts_overwritten_killed_and_resumed_runs_once_each(tmp_path, monkeypatch):
    def again(**options):
        return train(table(400), public=PUBLIC, out=tmp_path, **options)

    def killed(_):
        raise KeyboardInterrupt

    with pytest.raises(InputError, match="does not cover one step"):
        again(noise=0.05)
    first = again(epsilon=1)
    assert (total(first), "earlier_run" in codes(first)) == (pytest.approx(1, abs=0.02), False)
    with monkeypatch.context() as patch:
        patch.setattr(DpSgdTrainer, "step", killed)
        for epsilon in (2, 4):
            with pytest.raises(KeyboardInterrupt):
                again(epsilon=epsilon, overwrite=True)
    resumed = again(epsilon=4, resume=True)
    assert (total(resumed), "earlier_run" in codes(resumed)) == (pytest.approx(7, abs=0.06), True)


def test_a_stored_run_whose_checkpoint_names_no_seed_refuses_another(tmp_path):
    stored = TrainingCheckpoint.read(shutil.copytree(SAMPLES / "private", tmp_path / "m"))
    label = json.loads((tmp_path / "m/report.json").read_text())["provenance"]["settings"]["label"]
    split = SplitIdentity(0, True, label, None, ())
    stored.check_split(split)
    with pytest.raises(InputError, match="--seed differs"):
        stored.check_split(replace(split, seed=1))
    with pytest.raises(InputError, match="--label differs"):
        stored.check_split(replace(split, label="other"))


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"label": "z"}, {"person": "other"}])
def test_resume_refuses_other_column_roles(change, tmp_path):
    data = table(400).assign(who=np.arange(400) // 2, other=(np.arange(400) + 1) % 400 // 2)
    data["z"] = data.y.to_numpy()[::-1]
    options = {"person": "who", "drop": ["z", "other"], "public": PUBLIC, "out": tmp_path}
    train(data, **options)
    with pytest.raises(InputError, match=f"{next(iter(change))}= differs"):
        train(data, resume=True, **options | change | {"drop": []})

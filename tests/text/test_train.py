import numpy as np
import pytest
import torch
from text import tiny

import leakgauge
from leakgauge import InputError
from leakgauge.dp.accounting import GaussianEvent, Ledger
from leakgauge.dp.dpsgd.clipping import trainable_weights
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.entropy import Entropy
from leakgauge.models.hf import finetuning
from leakgauge.models.hf.loading import ModelFolder, silence_transformers
from leakgauge.models.hf.model import LanguageModel
from leakgauge.stats.units import Units


def trained(base, out, records, **options):
    report = leakgauge.text_train(records, base=base, out=out, quiet=True, jobs=1, **options)
    weights = ModelFolder.find(out, "--model", trust_pickle=False).load("cpu").network.parameters()
    return report.to_dict(), torch.cat([weight.flatten() for weight in weights])


def test_duplicates_are_removed_and_a_seed_repeats_the_run(base, tmp_path):
    records = tiny.notes(6, 0)
    _, plain = trained(base, tmp_path / "a", records)
    report, deduped = trained(base, tmp_path / "b", records * 3, dedupe=True)
    assert torch.equal(plain, deduped)
    assert report["provenance"]["data"]["used"] == 6
    assert [warning["code"] for warning in report["warnings"]] == ["no_guarantee"]


def test_lora_is_merged_into_a_model_that_has_learned(base, tmp_path):
    records, held = tiny.notes(64, 0), tiny.notes(30, 1)
    report, _ = trained(base, tmp_path, records, holdout=held, lora=4, learning_rate=0.02)
    figures = report["findings"]["utility"]["metrics"]
    assert figures["perplexity"]["high"] < figures["base_perplexity"]["low"]
    assert not list(tmp_path.glob("adapter*")) + list(tmp_path.glob("*.bin"))


@pytest.mark.slow
def test_private_training_counts_distinct_records_and_does_not_repeat(base, tmp_path, monkeypatch):
    monkeypatch.setattr(Entropy, "laplace", lambda _, count: np.zeros(count))
    records = [*tiny.notes(29, 0, length=4) * 3, *tiny.notes(1, 0, length=60)]
    options = {"epsilon": 2.0, "batch_size": 15, "epochs": 1, "max_tokens": 16}
    report, first = trained(base, tmp_path / "a", records, **options)
    _, second = trained(base, tmp_path / "b", records, **options)
    finding = report["findings"]["guarantee"]
    figures = {name: estimate["value"] for name, estimate in finding["metrics"].items()}
    assert (figures["sample_rate"], figures["steps"]) == (0.5, 2)
    ledger = Ledger(entries=(GaussianEvent(noise=figures["noise"], rate=0.5, steps=2),), delta=1e-5)
    assert 1.98 < figures["epsilon"] == ledger.epsilon() + 0.04 <= 2
    assert not torch.equal(first, second)
    kept = trained(base, tmp_path / "c", records, dedupe=False, **options)[0]
    assert kept["provenance"]["data"]["used"] == 88


@pytest.mark.slow
def test_the_weights_carry_their_epsilon_to_an_audit_and_to_further_training(base, tmp_path):
    records, options = tiny.notes(8, 0, length=4), {"epsilon": 2.0, "epochs": 1}
    report, _ = trained(base, tmp_path / "a", records, **options)
    for name in ("report.json", "report.html", "spending.json"):
        (tmp_path / "a" / name).unlink()
    audit = leakgauge.text_audit(tmp_path / "a", records, samples=1, quiet=True).to_dict()
    further, _ = trained(tmp_path / "a", tmp_path / "b", records, **options)
    spent, audited, both = (r["findings"]["guarantee"]["metrics"] for r in (report, audit, further))
    assert audited["epsilon"] == spent["epsilon"]
    assert both["epsilon_total"]["value"] == pytest.approx(4, abs=0.05)


@pytest.mark.slow
def test_a_release_check_holds_the_claim_to_the_stored_guarantee(base, tmp_path):
    for _ in range(2):
        trained(
            base, tmp_path / "m", tiny.notes(8, 0, length=4), epsilon=2, epochs=1, overwrite=True
        )

    def check(claim):
        (path := tmp_path / "leakgauge.toml").write_text(f'[dp]\nmodel = "m"\n{claim}')
        return leakgauge.check(path, quiet=True).to_dict()

    assert check("epsilon = 1")["verdict"] == "fail"
    report = check("epsilon = 2")
    total = report["findings"]["guarantee"]["metrics"]["epsilon_total"]["value"]
    assert (report["verdict"], total) == ("pass", pytest.approx(4, abs=0.05))
    with pytest.raises(InputError, match="records its training"):
        check("epsilon = 1\nnoise = 9\nbatch_size = 1\nrecords = 8\nsteps = 1")


@pytest.mark.slow
def test_a_private_report_is_the_same_for_a_neighbouring_corpus(base, tmp_path, monkeypatch):
    monkeypatch.setattr(Entropy, "laplace", lambda _, count: np.zeros(count))
    records, options = tiny.notes(138, 0, length=2), {"epsilon": 2.0, "epochs": 1, "batch_size": 70}
    first = trained(base, tmp_path, records[:137], **options)[0]
    with pytest.raises(InputError, match="private model"):
        trained(base, tmp_path, records)
    second = trained(base, tmp_path / "other", records, **options)[0]
    again = trained(base, tmp_path, records, overwrite=True, **options)[0]
    assert [warning["code"] for warning in again["warnings"]] == ["earlier_run"]
    assert (tmp_path / "model.safetensors").stat().st_mode & 0o077 == 0
    assert first["findings"] == second["findings"]
    assert first["findings"]["guarantee"]["metrics"]["sample_rate"]["value"] == 0.5
    assert first["provenance"]["data"] == second["provenance"]["data"]


@pytest.mark.parametrize("name", ["pytorch_model.bin", "model-00001-of-00002.safetensors"])
def test_a_folder_with_other_weights_is_refused(base, tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match="holds other weights"):
        leakgauge.text_train(["a"], base=base, out=tmp_path, epsilon=1)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("lora", [None, 2])
def test_a_long_record_moves_the_sum_by_one_norm_at_most(words, lora):
    """Against gradients taken one window at a time, with tied weights and with adapters."""
    model = LanguageModel.of("tiny", tiny.network(words, width=8), words)
    records = [*tiny.notes(3, 0, length=4), " ".join(["kab"] * 50)]
    examples, limit = finetuning.TrainingWindows.of(model, records, 12), 1e-4
    assert list(Units(examples.owners).sizes) == [1, 1, 1, 5]
    schedule = DpSgdSchedule(entry=GaussianEvent(noise=1), clip=limit, learning_rate=0)
    with silence_transformers():
        if lora:
            finetuning.with_lora(model.network, lora)
        with finetuning.private_finetuning(model, examples, schedule, Entropy()) as trainer:
            total = trainer.mechanism.clipped_sum(trainer.mechanism.sample(), limit)[0]

    own = torch.zeros(len(records), len(total), dtype=torch.float64)
    for row, owner in zip(examples.rows, examples.owners, strict=True):
        loss = model.network(tokens := torch.tensor([row]), labels=tokens).loss
        parts = torch.autograd.grad(loss, trainable_weights(model.network))
        gradient = torch.cat([part.flatten() for part in parts])
        assert gradient.norm() > limit
        own[owner] += gradient / gradient.norm() * limit / (examples.owners == owner).sum()
    assert (total - own.sum(0)).norm() < 1e-3 * limit
    assert 0.5 * limit < (total - own[:3].sum(0)).norm() <= 1.001 * limit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": float("nan")}, "epsilon="),
        ({"epsilon": 1, "clip": 0}, "clip="),
        ({"clip": 1.0}, "need epsilon="),
        ({"epochs": 0}, "epochs="),
        ({"lora": 0}, "lora="),
    ],
)
def test_bad_settings_are_refused(base, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        leakgauge.text_train(["a"], base=base, out=tmp_path, **options)


def test_the_base_is_not_overwritten(base):
    with pytest.raises(InputError, match="would overwrite"):
        leakgauge.text_train(["a"], base=base, out=base)

"""Models as users save them, and what must never be run or unpickled."""

import json
import shutil

import huggingface_hub
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from text import tiny
from transformers import BertConfig, BertLMHeadModel

import leakgauge
from leakgauge import InputError
from leakgauge.models.hf.loading import ModelFolder, silence_transformers

TOKENS = torch.tensor([[0, 5, 6, 7]])


def load(folder, *, trust_pickle=False, base=None):
    with silence_transformers():
        start = base and ModelFolder.find(base, "--base", trust_pickle=trust_pickle)
        found = ModelFolder.find(folder, "--model", trust_pickle=trust_pickle, base=start)
        return found.load("cpu", base=start)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def pickled(path, name):
    torch.save(load_file(path), path.with_name(name))
    path.unlink()


@pytest.fixture
def whole(base, tmp_path):
    return shutil.copytree(base, tmp_path / "whole")


def adapt(whole, folder, *, added=0):
    """An adapter saved as peft saves it, without a tokenizer, and its logits."""
    network = load(whole).network
    if added:
        network.resize_token_embeddings(network.config.vocab_size + added, mean_resizing=False)
    config = LoraConfig(
        r=2, target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
    )
    adapted = get_peft_model(network, config)
    adapted.save_pretrained(folder, save_embedding_layers=bool(added))
    return adapted(TOKENS).logits


@pytest.mark.parametrize("added", [0, 3])
def test_an_adapter_is_laid_over_its_base(whole, tmp_path, added):
    expected = adapt(whole, tmp_path / "lora", added=added)
    assert torch.allclose(load(tmp_path / "lora").logits(TOKENS), expected, atol=1e-6)
    assert not torch.allclose(load(whole).logits(TOKENS), expected[..., :400], atol=1e-3)


def test_an_adapter_s_base_is_the_default_and_may_have_moved(whole, tmp_path):
    expected = adapt(whole, tmp_path / "lora")
    report = leakgauge.text_audit(tmp_path / "lora", ["kab lod"], samples=1, quiet=True).to_dict()
    assert report["provenance"]["base"]["name"] == str(whole)
    moved = whole.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"adapter's base .* no such folder"):
        load(tmp_path / "lora")
    assert torch.allclose(load(tmp_path / "lora", base=moved).logits(TOKENS), expected, atol=1e-6)


def test_a_stale_base_that_reads_as_a_hub_name_is_not_fetched(whole, base, tmp_path, monkeypatch):
    adapt(whole, tmp_path / "lora")
    edit(tmp_path / "lora" / "adapter_config.json", base_model_name_or_path="checkpoints/sft")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: whole)
    start = ModelFolder.find(base, "--base", trust_pickle=False)

    def under():
        return ModelFolder.find(
            tmp_path / "lora", "--model", trust_pickle=False, base=start
        ).adapter_base

    assert under().folder == base
    cached = tmp_path / "models--checkpoints--sft"
    shutil.copytree(whole, cached / "snapshots" / "abc")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("abc")
    assert under().name == "checkpoints/sft"


def test_an_adapter_that_would_import_a_module_is_refused(whole, tmp_path):
    adapt(whole, tmp_path / "lora")
    edit(tmp_path / "lora" / "adapter_config.json", megatron_config={"layers": 1})
    with pytest.raises(InputError, match="has a megatron_config"):
        load(tmp_path / "lora", trust_pickle=True)


def test_an_adapter_that_would_have_no_effect_is_refused(whole, tmp_path):
    adapt(whole, tmp_path / "lora")
    path = tmp_path / "lora" / "adapter_model.safetensors"
    save_file({f"module.{key}": value.clone() for key, value in load_file(path).items()}, path)
    with pytest.raises(InputError, match="would have no effect"):
        load(tmp_path / "lora")


@pytest.mark.parametrize("where", ["model", "adapter", "its base", "config", "index", "beside"])
def test_nothing_is_unpickled_without_the_flag(whole, tmp_path, where):
    folder = tmp_path / "lora" if where in ("adapter", "its base") else whole
    adapt(whole, tmp_path / "lora")
    weights = whole / "model.safetensors"
    if where in ("model", "its base"):
        pickled(weights, "pytorch_model.bin")
    elif where == "config":
        torch.save(load_file(weights), whole / "adapter_model.bin")
        edit(whole / "config.json", transformers_weights="adapter_model.bin")
    elif where == "index":
        index = {"metadata": {}, "weight_map": dict.fromkeys(load_file(weights), "part.bin")}
        (whole / "model.safetensors.index.json").write_text(json.dumps(index))
        pickled(weights, "part.bin")
    else:
        pickled(tmp_path / "lora" / "adapter_model.safetensors", "adapter_model.bin")
        if where == "beside":
            shutil.copytree(tmp_path / "lora", whole, dirs_exist_ok=True)
    with pytest.raises(InputError, match="--trust-pickle"):
        load(folder)
    if where != "beside":
        assert load(folder, trust_pickle=True).logits(TOKENS).shape == (1, 4, 400)


def test_a_model_s_own_code_is_never_run(whole):
    (whole / "own.py").write_text(f"open({str(whole / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit(whole / "config.json", auto_map=classes, attn_implementation="no-such-kernel")
    assert type(load(whole, trust_pickle=True).network).__name__ == "GPT2LMHeadModel"
    edit(whole / "config.json", model_type="own")
    with pytest.raises(InputError, match="never runs"):
        load(whole, trust_pickle=True)
    assert not (whole / "ran").exists()


def test_a_model_without_a_tokenizer_borrows_its_base_s(whole, base):
    for path in whole.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="has no tokenizer"):
        load(whole)
    assert load(whole, base=base).encode(["kab lod"]) == load(base).encode(["kab lod"])


def test_truncation_that_was_saved_with_a_tokenizer_is_ignored(whole):
    limit = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    edit(whole / "tokenizer.json", truncation=limit)
    assert len(load(whole).encode(tiny.notes(1, 0))[0]) >= 18


def test_models_that_would_only_seem_to_leak_nothing_are_refused(whole, words, tmp_path):
    path = whole / "model.safetensors"
    weights = {key: value.clone() for key, value in load_file(path).items()}
    save_file({key: value * torch.nan for key, value in weights.items()}, path)
    with pytest.raises(InputError, match="gives NaN"):
        leakgauge.text_audit(whole, ["kab lod"], quiet=True)
    save_file({key: value for key, value in weights.items() if "mlp" not in key}, path)
    with pytest.raises(InputError, match="lacks the weights"):
        load(whole)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes["initializer_range"] = 0.5
    encoder = BertLMHeadModel(BertConfig(vocab_size=400, intermediate_size=8, **sizes))
    with pytest.raises(InputError, match="not a causal"):
        load(tiny.save(tmp_path / "bert", encoder, words))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("./tuned", "no such folder"),
        ("tuned/", "no such folder"),
        ("whole/tuned", "no such folder"),
        ("whole/config.json", "is a file"),
        (".", "holds neither"),
    ],
)
def test_a_missing_model_is_named(whole, monkeypatch, name, message):
    monkeypatch.chdir(whole.parent)
    with pytest.raises(InputError, match=message):
        load(name)

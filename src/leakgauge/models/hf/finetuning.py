"""Fine-tune a causal language model, plainly or by DP-SGD, and save the result."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from leakgauge.dp.dpsgd.clipping import Batch, ClippedSum, Clipper, trainable_weights
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.dpsgd.trainer import DpSgdTrainer, dpsgd_trainer
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import InputError, listing, require
from leakgauge.models.hf.model import (
    LanguageModel,
    Tokens,
    batch_by_length,
    pad_rows,
    split_windows,
)
from leakgauge.stats.arrays import Ints
from leakgauge.stats.seeds import stream
from leakgauge.stats.units import Units

WEIGHTS_FILE = "model.safetensors"
_ENCODED_AT_ONCE = 1000
_SUFFIXES = ("safetensors", "bin", "pt", "pth", "ckpt", "h5", "msgpack", "gguf", "onnx")
_WEIGHTS = (*(f"*.{suffix}" for suffix in _SUFFIXES), "*.index.json", "checkpoint-*")


@dataclass(frozen=True)
class TrainingWindows:
    """Training records as windows of tokens. `owners` holds the record that each came from."""

    rows: Sequence[Tokens]
    owners: Ints

    @classmethod
    def of(cls, model: LanguageModel, records: Sequence[str], size: int) -> Self:
        end = [] if model.tokenizer.eos_token_id is None else [model.tokenizer.eos_token_id]
        rows, counts = [], []
        for start in range(0, len(records), _ENCODED_AT_ONCE):
            for tokens in model.encode(records[start : start + _ENCODED_AT_ONCE]):
                # A record with nothing to predict still counts as a unit.
                own = split_windows(
                    [*model.prefix_tokens, *tokens, *end], min(size, model.window)
                ) or [[0]]
                rows += own
                counts.append(len(own))
        return cls(rows, np.repeat(np.arange(len(records)), counts))

    def tensors(self, indices: Sequence[int]) -> list[Tensor]:
        """Return the padded tokens and the lengths of the windows at `indices`."""
        rows = [self.rows[at] for at in indices]
        return [pad_rows([[0, 0], *rows])[1:], torch.tensor([len(row) for row in rows])]


class PerWindowLoss(nn.Module):
    """A module that returns each window's mean loss, from padded tokens and their lengths."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        logits = self.network(input_ids=tokens[:, :-1], use_cache=False).logits
        each = nn.functional.cross_entropy(
            logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none"
        ).view(len(tokens), -1)
        real = torch.arange(1, tokens.shape[1], device=tokens.device) < lengths[:, None]
        return (each * real).sum(1) / (lengths - 1).clamp(min=1)


def with_lora(network: Any, rank: int) -> Any:
    """Add LoRA adapters to the linear layers, and freeze the rest.

    The result's `merge_and_unload` folds them back in.
    """
    require("text", "peft")
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return get_peft_model(network, config)


def plain_steps(
    model: LanguageModel,
    examples: TrainingWindows,
    *,
    epochs: int,
    batch: int,
    rate: float,
    seed: int,
) -> Iterator[int]:
    """Train with AdamW and a linearly falling rate. After each step, yield how many are planned."""
    losses = PerWindowLoss(model.network).train()
    weights, count = trainable_weights(losses), len(examples.rows)
    optimiser = torch.optim.AdamW(weights, rate, weight_decay=0, fused=True)
    total = epochs * math.ceil(count / batch)
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, total)
    for epoch in range(epochs):
        order = stream(seed, "text batches", epoch).permutation(count).tolist()
        for start in range(0, count, batch):
            chosen = order[start : start + batch]
            lengths = [len(examples.rows[at]) for at in chosen]
            predicted = max(sum(lengths) - len(lengths), 1)
            for part in batch_by_length(lengths, model.tokens_at_once, shortest=0.4):
                tensors = examples.tensors([chosen[at] for at in part])
                tokens, sizes = (tensor.to(model.network.device) for tensor in tensors)
                ((losses(tokens, sizes) * (sizes - 1)).sum() / predicted).backward()
            if not nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                raise InputError("Training diverged. Lower --learning-rate.")
            optimiser.step()
            optimiser.zero_grad()
            decay.step()
            yield total
    losses.eval()


def private_steps(
    model: LanguageModel, examples: TrainingWindows, schedule: DpSgdSchedule
) -> Iterator[int]:
    """Train by DP-SGD with fresh noise. After each step, yield how many are planned."""
    with private_finetuning(model, examples, schedule, Entropy()) as trainer:
        while trainer.done < schedule.entry.steps:
            trainer.step()
            yield schedule.entry.steps


@contextmanager
def private_finetuning(
    model: LanguageModel, examples: TrainingWindows, schedule: DpSgdSchedule, entropy: Entropy
) -> Iterator[DpSgdTrainer]:
    """Provide a DP-SGD trainer whose unit of privacy is a whole record.

    A record's windows are sampled together, and share one clipping norm between them.
    """
    data = [t.to(model.network.device) for t in examples.tensors(range(len(examples.rows)))]
    units = Units(examples.owners)
    with dpsgd_trainer(PerWindowLoss(model.network), data, units, schedule, entropy) as trainer:
        clip = clip_in_chunks(trainer.mechanism.clip, model.tokens_at_once)
        trainer.mechanism = replace(trainer.mechanism, clip=clip)
        yield trainer


def clip_in_chunks(clip: Clipper, tokens_at_once: int) -> Clipper:
    """Return a clipper that gives the same sum as `clip` from a few windows at a time.

    That saves memory, since each position has a logit for every token in the vocabulary.
    """

    def parted(batch: Batch, shares: Tensor, limit: float) -> ClippedSum:
        tokens, lengths = batch
        total, norms = shares.new_zeros(()), torch.zeros_like(shares)
        for part in batch_by_length(lengths.tolist(), tokens_at_once, shortest=0.7):
            longest = max(int(lengths[part[0]]), 2)
            own = clip([tokens[part, :longest], lengths[part]], shares[part], limit)
            total, norms[part] = total + own.total, own.norms.to(norms.dtype)
        return ClippedSum(total, norms)

    return parted


def refuse_other_weights(out: Path) -> None:
    """Refuse an output folder that holds weights which `save` would not replace.

    They would be shipped with the model, and pass for it.
    """
    if older := {path.name for pattern in _WEIGHTS for path in out.glob(pattern)} - {WEIGHTS_FILE}:
        raise InputError(
            f"{out} holds other weights ({listing(sorted(older), most=2)}), which would stay "
            "beside the new model. Choose another folder with --out, or move them."
        )


def save(model: LanguageModel, out: Path, notes: Mapping[str, str]) -> None:
    """Save the model as safetensors, with `notes` as metadata, and its tokenizer beside it.

    No file is replaced until all have been written.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".") as draft:
            model.network.save_pretrained(draft, max_shard_size="1000GB")
            model.tokenizer.save_pretrained(draft)
            if notes:
                _annotate(Path(draft, WEIGHTS_FILE), notes)
            for path in list(Path(draft).iterdir()):
                path.chmod(0o700 if path.is_dir() else 0o600)
                path.replace(out / path.name)
    except OSError as error:
        raise InputError(
            f"Cannot write to {out} ({error.strerror}). Choose another with --out."
        ) from error


def _annotate(path: Path, notes: Mapping[str, str]) -> None:
    """Add to a file's metadata, which `save_pretrained` has no argument for."""
    with safe_open(path, "pt") as file:
        metadata = {**(file.metadata() or {}), **notes}
    save_file(load_file(path), annotated := path.with_suffix(".annotated"), metadata)
    annotated.replace(path)

"""Train a text classifier's reference models: fine-tune its base model again, as `Trainer` does."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import count, islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, get_scheduler

from leakgauge.data.records import Records
from leakgauge.errors import InputError, listing, require
from leakgauge.models.hf import files
from leakgauge.models.hf.classifier import (
    LabelMap,
    TextClassifier,
    TextEncoder,
    label_logits,
)
from leakgauge.models.hf.loading import ModelFolder, silence_transformers
from leakgauge.models.hf.training_settings import TrainingSettings
from leakgauge.models.torch.runtime import seed_torch
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.seeds import stream

# Those of an adapter's settings that shape its training. Others can name files or modules.
LORA_SETTINGS = (
    *("r", "lora_alpha", "lora_dropout", "bias", "use_rslora", "use_dora"),
    *("target_modules", "exclude_modules", "modules_to_save"),
    *("layers_to_transform", "layers_pattern", "rank_pattern", "alpha_pattern"),
)


@dataclass(frozen=True, kw_only=True)
class StartingPoint:
    """The network as it was before fine-tuning: the base model with a new head.

    Attributes:
        config: The audited model's, which has its dropout and its number of labels.
        hashes: Of the base's weights, so that cached references belong to these very ones.
        frozen: The weights that fine-tuning left as they were.
        lora: The adapter's settings, if only an adapter was trained.
    """

    base: ModelFolder
    config: Any
    hashes: Mapping[str, str] = field(default_factory=dict)
    frozen: Sequence[str] = ()
    lora: Mapping[str, Any] | None = None

    @classmethod
    def of(
        cls, base: ModelFolder, target: Any, *, lora: Mapping[str, Any] | None, unseen: bool
    ) -> Self:
        """Compare `base` with the audited network, and refuse one that may have been fine-tuned.

        References that start from fine-tuned weights know the training records whether or not they
        are given them, and would hide the leak. With `unseen`, the user vouches for the base.
        """
        start = cls(base=base, config=copy.deepcopy(target.config), hashes=base.hashes(), lora=lora)
        with seed_torch(0):
            network, new = start.load()
        before, after = dict(network.named_parameters()), dict(target.named_parameters())
        if odd := sorted(before.keys() ^ after.keys()):
            raise InputError(
                f"The model and its base {base.name} differ in the weights {listing(odd, most=2)}. "
                "Check --param base or, for a class of your own, give its training as --fit."
            )
        same = [name for name in before if torch.equal(before[name], after[name].cpu())]
        body = {name for name in before if not _in_head(name, network)}
        if len(same) == len(before):
            raise InputError(
                f"The base {base.name} has the audited model's own weights, and references that "
                "start from those would hide its leak. Give the model from before fine-tuning as "
                "--param base."
            )
        has_head = files.is_classifier(base.folder) or not (before.keys() - body) <= new
        has_body = body - new <= set(same)
        if (has_head or has_body) and not unseen:
            found = "is itself a classifier" if has_head else "is the audited model less its head"
            raise InputError(
                f"The base {base.name} {found}, and references that start from fine-tuned weights "
                "would hide the leak. Give the model from before fine-tuning as --param base or, "
                "if this one never saw the records, add --param base_unseen=true."
            )
        return replace(start, frozen=() if lora else same)

    def load(self) -> tuple[Any, set[str]]:
        """Return the network, and the names of its weights that were drawn at random."""
        base, config = self.base, copy.deepcopy(self.config)
        with silence_transformers(), base.loading_as("the base of this classifier"):
            own, tokens = base.config(), config.get_text_config().vocab_size
            if own.model_type != config.model_type:
                raise InputError(
                    f"The base {base.name} is a {own.model_type} model, and the audited one a "
                    f"{config.model_type}. Check --param base."
                )
            config.get_text_config().vocab_size = own.get_text_config().vocab_size
            network, info = base.pretrained(
                AutoModelForSequenceClassification,
                config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
            )
            if tokens != own.get_text_config().vocab_size:
                network.resize_token_embeddings(tokens)
        new = {*info["missing_keys"], *(name for name, *_ in info["mismatched_keys"])}
        # A masked language model has no pooler.
        if odd := [n for n in sorted(new) if not _in_head(n, network) and ".pooler." not in n]:
            raise InputError(
                f"The base {base.name} lacks the audited model's {listing(odd, most=2)}, or has "
                "them in another size. Check --param base."
            )
        return network, new

    def build(self) -> Any:
        """Return the network, with only those weights trainable that fine-tuning changed."""
        network = self.load()[0]
        if self.lora is not None:
            require("text", "peft")
            from peft import LoraConfig, get_peft_model

            with silence_transformers():
                return get_peft_model(network, LoraConfig(task_type="SEQ_CLS", **self.lora))
        for name, weight in network.named_parameters():
            weight.requires_grad_(name not in self.frozen)
        return network


def _in_head(name: str, network: Any) -> bool:
    return not name.startswith(f"{network.base_model_prefix}.")


@dataclass(frozen=True, kw_only=True)
class FineTuningRecipe:
    """Fine-tunes the base model on some records. `labels` names the network's outputs."""

    name: str
    start: StartingPoint
    settings: TrainingSettings
    encoder: TextEncoder
    labels: Sequence[str]
    device: str
    libraries: tuple[str, ...] = ("torch", "transformers")

    def describe(self) -> str:
        given = {key: value for key, value in asdict(self.settings).items() if value is not None}
        given["max_length"] = self.encoder.max_length
        if self.start.lora is not None:
            given["lora_rank"] = self.start.lora.get("r")
        if self.start.frozen:
            given["frozen_tensors"] = len(self.start.frozen)
        settings = ", ".join(f"{key}={value!r}" for key, value in given.items())
        return f"fine_tune({self.name!r}, {settings})"

    def fit(self, records: Records, seed: int) -> TextClassifier:
        labels = LabelMap.of(records, self.labels)
        with seed_torch(seed):
            network = self.start.build().to(self.device)
            self._train(network.train(), records, labels.targets(records), seed)
        if self.start.lora is not None:
            network = network.merge_and_unload()
        return TextClassifier(network.eval(), self.encoder, labels)

    def _train(self, network: Any, records: Records, y: Tensor, seed: int) -> None:
        settings, rows = self.settings, self.encoder.tokenize(records.x)
        y, weight = y.to(self.device), torch.tensor(_relative_weights(records)).float()
        weight = weight.to(self.device)
        per_epoch = math.ceil(len(rows) / settings.batch_size)
        planned = math.ceil(settings.epochs * per_epoch)
        steps = min(planned, math.ceil((settings.stop_epoch or settings.epochs) * per_epoch))
        warmup = settings.warmup if settings.warmup >= 1 else settings.warmup * planned
        optimiser = _adamw(network, settings)
        schedule = get_scheduler(settings.schedule, optimiser, math.ceil(warmup), planned)
        for batch in islice(_shuffled_batches(len(rows), settings.batch_size, seed), steps):
            for part, inputs in self.encoder.batches([rows[i] for i in batch], network, shortest=0):
                at = batch[part].tolist()
                losses = self._losses(label_logits(network, inputs), y[at])
                ((losses * weight[at]).sum() / len(batch)).backward()
            norm = nn.utils.clip_grad_norm_(
                network.parameters(), settings.max_grad_norm or math.inf
            )
            if not norm.isfinite():
                raise InputError("Training a reference diverged. Check --param learning_rate.")
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()

    def _losses(self, logits: Tensor, y: Tensor) -> Tensor:
        if y.is_floating_point():
            return (logits[:, :, 0] - y).square().mean(dim=1)
        return nn.functional.cross_entropy(
            logits.mT, y, reduction="none", label_smoothing=self.settings.label_smoothing
        ).mean(dim=1)


def _relative_weights(records: Records) -> Floats:
    """Scale the sample weights to a mean of 1, so that their unit does not change the clipping."""
    if records.weight is None:
        return np.ones(len(records))
    if np.isnan(records.weight).any():
        raise InputError("References train on the holdout too. Give it --sample-weight's column.")
    return np.asarray(records.weight / (records.weight.mean() or 1.0))


def _adamw(network: Any, settings: TrainingSettings) -> torch.optim.Optimizer:
    """Biases and the layers' norms, which are the vectors among the weights, do not decay."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, settings.learning_rate, fused=True)


def _shuffled_batches(records: int, size: int, seed: int) -> Iterator[Ints]:
    for epoch in count():
        order = stream(seed, "classifier batches", epoch).permutation(records)
        yield from np.split(order, range(size, records, size))

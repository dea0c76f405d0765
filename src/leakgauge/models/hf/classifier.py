"""A Hugging Face text classifier under audit: its outputs, gradient norms and stored values."""

import copy
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_expit
from torch import Tensor

from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.errors import InputError, listing
from leakgauge.models.hf.model import batch_by_length
from leakgauge.models.signals import Signals
from leakgauge.models.torch.gradient_norms import last_layer_norms
from leakgauge.stats.arrays import Floats, Ints, Values

Inputs = dict[str, Tensor]

_MULTI_LABEL = "multi_label_classification"
_TOKENS_AT_ONCE = 4096
_ADDRESS = re.compile(r"@|://|www\.")


@dataclass(frozen=True)
class TextEncoder:
    """Turns texts into a network's inputs, cut to `max_length` tokens."""

    tokenizer: Any
    max_length: int

    def tokenize(self, texts: Sequence[str]) -> list[dict[str, list[int]]]:
        """Return each text's inputs, without padding."""
        encoded = self.tokenizer(
            list(texts), truncation=True, max_length=self.max_length, return_attention_mask=True
        )
        rows = [dict(zip(encoded, own, strict=True)) for own in zip(*encoded.values(), strict=True)]
        # A tokenizer without special tokens gives nothing for an empty text.
        blank = {name: [self._filler(name)] for name in encoded} | {"attention_mask": [1]}
        return [row if row["input_ids"] else blank for row in rows]

    def batches(
        self, rows: Sequence[dict[str, list[int]]], network: Any, *, shortest: float = 0.7
    ) -> Iterator[tuple[list[int], Inputs]]:
        """Yield the positions and the padded inputs of rows that are of similar length."""
        # These networks read the last position, or cannot tell where the padding starts.
        if self.tokenizer.padding_side == "left" or _padding_id(network) is None:
            shortest = 1.0
        most = _TOKENS_AT_ONCE if _padding_id(network) is not None else 0
        lengths = [len(row["input_ids"]) for row in rows]
        for at in batch_by_length(lengths, most, shortest=shortest):
            inputs = {}
            for name in rows[0]:
                filler = (_padding_id(network) if name == "input_ids" else None) or 0
                padded = [rows[i][name] + [filler] * (lengths[at[0]] - lengths[i]) for i in at]
                inputs[name] = torch.tensor(padded, device=network.device)
            yield at, inputs

    def _filler(self, name: str) -> int:
        return (self.tokenizer.pad_token_id if name == "input_ids" else None) or 0


def _padding_id(network: Any) -> int | None:
    padding: int | None = getattr(network.config.get_text_config(), "pad_token_id", None)
    return padding


def is_regression(config: Any) -> bool:
    """Return whether the head predicts numbers, by the rule that transformers picks a loss by."""
    untold = config.num_labels == 1 and config.problem_type != _MULTI_LABEL
    return bool(untold or config.problem_type == "regression")


def label_count(config: Any) -> int:
    """Return how many labels the head predicts at once."""
    return int(config.num_labels if config.problem_type in (_MULTI_LABEL, "regression") else 1)


def output_columns(classes: Values, names: Sequence[str]) -> Ints:
    """Return the output that stands for each class: by the outputs' `names`, or else by number.

    No order is guessed, since a wrong one would hide what the model has memorised.
    """
    by_number = {float(at): at for at in range(len(names))}
    labels = classes.tolist()
    for key in (label_key, lambda label: label_key(str(label).casefold())):
        by_name = {key(name): at for at, name in enumerate(names)}
        if len(by_name) == len(names) and all(key(label) in by_name for label in labels):
            return np.array([by_name[key(label)] for label in labels])
    if all(label_key(label) in by_number for label in labels):
        return np.array([by_number[label_key(label)] for label in labels])  # type: ignore[index]
    raise InputError(
        f"The labels are {listing(classes)}, and the model calls its {len(names)} outputs "
        f"{listing(names)}. Check --label, or name the outputs in their order with --param "
        "labels=FIRST,SECOND."
    )


def label_logits(network: Any, inputs: Inputs) -> Tensor:
    """Return logits by record, label and class. A regression's value counts as one class."""
    logits: Tensor = network(**inputs, return_dict=True).logits
    if is_regression(network.config):
        return logits[:, :, None]
    if network.config.problem_type == _MULTI_LABEL:
        return torch.stack([torch.zeros_like(logits), logits], dim=2)
    return logits[:, None]


@dataclass(frozen=True)
class LabelMap:
    """Where the table's labels and classes are among `label_logits`.

    Attributes:
        labels: The position of each label.
        classes: For each label, the position of each class. None for regression.
    """

    labels: Ints
    classes: Sequence[Ints] | None

    @classmethod
    def of(cls, records: Records, names: Sequence[str]) -> Self:
        """Match the labels to the outputs' `names`: one for each class, or for each of several."""
        if not records.label_columns:
            own = records.classes
            return cls(np.zeros(1, int), None if own is None else [output_columns(own, names)])
        columns = np.array([label.name for label in records.label_columns])
        is_unnamed = list(names) == [f"LABEL_{at}" for at in range(len(names))]
        in_order = is_unnamed and not set(columns) <= set(names)
        labels = np.arange(len(names)) if in_order else output_columns(columns, names)
        if records.classes is None:
            return cls(labels, None)
        found = [label.classes for label in records.label_columns if label.classes is not None]
        if any(label_key(each) not in (0, 1) for own in found for each in own):
            raise InputError("The model predicts several labels. Give each as a column of 0 and 1.")
        return cls(labels, [output_columns(own, ["0", "1"]) for own in found])

    def select(self, logits: Tensor) -> list[Tensor]:
        """Return each of the table's labels' logits, with the classes in the table's order."""
        if self.classes is None:
            return [logits[:, at] for at in self.labels]
        pairs = zip(self.labels, self.classes, strict=True)
        return [logits[:, at, own.tolist()] for at, own in pairs]

    def targets(self, records: Records) -> Tensor:
        """Return the class or number of each record for each label, in the network's order."""
        ys = [own.y for own in records.per_label()]
        if self.classes is not None:
            ys = [own[y] for own, y in zip(self.classes, ys, strict=True)]
        targets = torch.tensor(np.column_stack(ys)[:, np.argsort(self.labels)])
        return targets.float() if self.classes is None else targets


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer's tokens as the words that they stand for, for the search for stored values."""

    tokens: list[str]
    added_tokens: list[str]

    @classmethod
    def of(cls, tokenizer: Any, texts: Sequence[str], public: Set[str]) -> Self:
        """List the tokens, except `public` ones and plain words that are in the texts' addresses.

        Any large vocabulary has "johnson", which does not store ann.johnson@example.org.
        """
        added = tokenizer.get_added_vocab().keys() - public
        words = {
            tokenizer.convert_tokens_to_string([token]).strip()
            for token in tokenizer.get_vocab().keys() - added - public
        }
        addresses = (each for text in texts for each in text.split() if _ADDRESS.search(each))
        parts = set(re.findall(r"[^\W\d_]+", " ".join(addresses).lower()))
        return cls(sorted(word for word in words if word.lower() not in parts), sorted(added))


class TextClassifier:
    """A trained network in evaluation mode, with its tokenizer.

    The search for stored values reads an object's `__dict__`, which here holds only what
    `exposing` puts there. It would take the tokenizer for packed bytes, and spend minutes on
    weights that cannot hold a text as it was written.
    """

    __slots__ = ("__dict__", "encoder", "labels", "network")

    def __init__(self, network: Any, encoder: TextEncoder, labels: LabelMap) -> None:
        self.network, self.encoder, self.labels = network, encoder, labels

    def exposing(self, texts: Sequence[str], public: Set[str]) -> Self:
        """Return this model with its vocabulary and settings, and all of a class of the user's."""
        model = copy.copy(self)
        is_stock = type(self.network).__module__.startswith("transformers.")
        vars(model).update(
            vocabulary=Vocabulary.of(self.encoder.tokenizer, texts, public),
            contents=self.network.config if is_stock else self.network,
        )
        return model

    def outputs(self, records: Records) -> Floats:
        outputs = np.empty((len(records), sum(records.output_widths)))
        with torch.no_grad():
            for at, inputs in self._batches(records):
                parts = self.labels.select(label_logits(self.network, inputs).cpu().double())
                if records.classes is not None:
                    parts = [part.log_softmax(dim=1) for part in parts]
                outputs[at] = torch.cat(parts, dim=1).numpy()
        if not np.isfinite(outputs).all():
            raise ValueError("some of its outputs are not finite; training may have diverged")
        return outputs

    def white_box(self, records: Records) -> Signals:
        """Return the logarithms of the gradient norms in the last layers.

        As in `TorchModel`, the loss's gradient is taken apart into that of a quantity which does
        not vanish for a confident answer, and a factor.
        """
        norms, values = np.empty((2, len(records)))
        ys = torch.tensor(np.column_stack([own.y for own in records.per_label()]))
        ys = (ys.float() if records.classes is None else ys).to(self.network.device)
        for at, inputs in self._batches(records):
            forward = partial(self._quantity, inputs, ys[at])
            norms[at] = last_layer_norms(self.network, forward, len(at)).cpu().numpy()
            with torch.no_grad():
                values[at] = forward(slice(None)).cpu().numpy()
        if records.classes is None:
            factor = np.log(np.maximum(np.abs(values), 1e-12))
        else:
            factor = values if records.label_columns else log_expit(-values)
        sensitivity = np.log(np.maximum(norms, 1e-30))
        return {"gradient": factor + sensitivity, "sensitivity": sensitivity}

    def _batches(self, records: Records) -> Iterator[tuple[list[int], Inputs]]:
        rows = self.encoder.tokenize(records.x) if len(records) else []
        return self.encoder.batches(rows, self.network)

    def _quantity(self, inputs: Inputs, ys: Tensor, at: slice) -> Tensor:
        """Return the log-odds of each record's own class, or its residual.

        For several labels it is the logarithm of the summed loss, or the residuals' norm.
        """
        logits = label_logits(self.network, {name: value[at] for name, value in inputs.items()})
        parts = self.labels.select(logits)
        if self.labels.classes is None:
            residuals = torch.cat(parts, dim=1) - ys[at]
            return residuals[:, 0] if len(parts) == 1 else torch.linalg.norm(residuals, dim=1)
        odds = torch.stack([*map(_log_odds, parts, ys[at].T)], dim=1)
        if len(parts) == 1:
            return odds[:, 0]
        # Past this, the loss is e to the power of -odds in all the digits that it has.
        losses = torch.nn.functional.softplus(-odds.clamp(max=15)).log()
        return torch.where(odds > 15, -odds, losses).logsumexp(dim=1)


def _log_odds(logits: Tensor, y: Tensor) -> Tensor:
    own = torch.arange(logits.shape[1], device=logits.device) == y[:, None]
    return logits[own] - logits.masked_fill(own, -torch.inf).logsumexp(dim=1)

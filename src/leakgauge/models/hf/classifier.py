"""A Hugging Face text classifier under audit: its outputs, gradient norms and stored values."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_expit, log_softmax
from torch import Tensor

from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.errors import InputError, listing
from leakgauge.models.hf.model import batch_by_length
from leakgauge.models.signals import Signals, log_odds
from leakgauge.models.torch.gradient_norms import last_layer_norms
from leakgauge.stats.arrays import Floats, Ints, Values

Inputs = dict[str, Tensor]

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
    """Return whether the head predicts a number, by the rule that transformers picks a loss by."""
    return bool(config.num_labels == 1 and config.problem_type != "multi_label_classification")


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


def class_logits(network: Any, inputs: Inputs) -> Tensor:
    """Return a logit for each class, also where one output serves two, or a regression's value."""
    logits: Tensor = network(**inputs, return_dict=True).logits
    if logits.shape[1] == 1 and not is_regression(network.config):
        return torch.cat([torch.zeros_like(logits), logits], dim=1)
    return logits


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer's tokens as the words that they stand for, for the search for stored values."""

    tokens: list[str]
    added_tokens: list[str]

    @classmethod
    def of(cls, tokenizer: Any, texts: Sequence[str]) -> Self:
        """List the tokens, except plain words of the vocabulary that are in the texts' addresses.

        Any large vocabulary has "johnson", which does not store ann.johnson@example.org.
        """
        added = set(tokenizer.get_added_vocab())
        words = {
            tokenizer.convert_tokens_to_string([token]).strip()
            for token in tokenizer.get_vocab().keys() - added
        }
        addresses = (each for text in texts for each in text.split() if _ADDRESS.search(each))
        parts = set(re.findall(r"[^\W\d_]+", " ".join(addresses).lower()))
        return cls(sorted(word for word in words if word.lower() not in parts), sorted(added))


class TextClassifier:
    """A trained network in evaluation mode, with its tokenizer.

    The search for stored values reads an object's `__dict__`, which here holds only what
    `exposing` puts there. It would take the tokenizer for packed bytes, and spend minutes on
    weights that cannot hold a text as it was written.

    Attributes:
        columns: The output that stands for each class. None for regression.
    """

    __slots__ = ("__dict__", "columns", "encoder", "network")

    def __init__(self, network: Any, encoder: TextEncoder, columns: Ints | None) -> None:
        self.network, self.encoder, self.columns = network, encoder, columns

    def exposing(self, texts: Sequence[str]) -> Self:
        """Return this model with its vocabulary and settings, and all of a class of the user's."""
        model = copy.copy(self)
        is_stock = type(self.network).__module__.startswith("transformers.")
        vars(model).update(
            vocabulary=Vocabulary.of(self.encoder.tokenizer, texts),
            contents=self.network.config if is_stock else self.network,
        )
        return model

    def outputs(self, records: Records) -> Floats:
        logits = np.empty((len(records), 1 if self.columns is None else len(self.columns)))
        with torch.no_grad():
            for at, inputs in self._batches(records):
                logits[at] = self._logits(inputs).double().cpu().numpy()
        return self._as_outputs(logits)

    def white_box(self, records: Records) -> Signals:
        """Return the logarithms of the gradient norms in the last layers, as `TorchModel` does."""
        norms = np.empty(len(records))
        for at, inputs in self._batches(records):
            y = torch.as_tensor(records.y[at], device=self.network.device)
            forward = partial(self._quantity, inputs, y)
            norms[at] = last_layer_norms(self.network, forward, len(at)).double().cpu().numpy()
        sensitivity, outputs = np.log(np.maximum(norms, 1e-30)), self.outputs(records)
        if self.columns is None:
            error = np.log(np.maximum(np.abs(outputs[:, 0] - records.y), 1e-12))
        else:
            error = log_expit(-log_odds(outputs, records.y))
        return {"gradient": error + sensitivity, "sensitivity": sensitivity}

    def _batches(self, records: Records) -> Iterator[tuple[list[int], Inputs]]:
        rows = self.encoder.tokenize(records.x) if len(records) else []
        return self.encoder.batches(rows, self.network)

    def _logits(self, inputs: Inputs) -> Tensor:
        logits = class_logits(self.network, inputs)
        return logits if self.columns is None else logits[:, self.columns.tolist()]

    def _as_outputs(self, logits: Floats) -> Floats:
        if not np.isfinite(logits).all():
            raise ValueError("some of its outputs are not finite; training may have diverged")
        return logits if self.columns is None else np.asarray(log_softmax(logits, axis=1))

    def _quantity(self, inputs: Inputs, y: Tensor, at: slice) -> Tensor:
        """Return the log-odds of each record's own class, or its prediction."""
        logits = self._logits({name: values[at] for name, values in inputs.items()})
        if self.columns is None:
            return logits[:, 0]
        own = torch.arange(logits.shape[1], device=logits.device) == y[at, None]
        return logits[own] - logits.masked_fill(own, -torch.inf).logsumexp(dim=1)

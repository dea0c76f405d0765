"""A causal model with its tokenizer, and the two ways of running it."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor

from leakgauge.core.errors import InputError

Tokens: TypeAlias = Sequence[int]

MAX_WINDOW = 512
# How many logits are held at once, and how many tokens' activations.
_LOGITS, _TOKENS = 2**25, 4096
_MOST_BRANCHES = 1024


@dataclass(frozen=True, kw_only=True)
class LanguageModel:
    """
    Attributes:
        prefix_tokens: The tokens that stand before a record.
        window: The most tokens that the network is given at once.
    """

    name: str
    network: Any
    tokenizer: Any
    prefix_tokens: tuple[int, ...]
    window: int

    @classmethod
    def of(cls, name: str, network: Any, tokenizer: Any) -> Self:
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            # A tokenizer is saved with whatever its last call asked for.
            backend.no_truncation()
            backend.no_padding()
        context = getattr(network.config.get_text_config(), "max_position_embeddings", None) or 0
        marks = [t for t in (tokenizer.bos_token_id, tokenizer.eos_token_id) if t is not None]
        model = cls(
            name=name,
            network=network,
            tokenizer=tokenizer,
            prefix_tokens=tuple(marks[:1]),
            window=min(context, MAX_WINDOW) if context > 0 else MAX_WINDOW,
        )
        # transformers also loads BERT as a causal model, and it would then see each answer.
        with torch.no_grad():
            first, second = model.logits(torch.tensor([[1, 2, 2], [1, 3, 3]]))[:, 0]
        rounding = max(1e-4, 8 * torch.finfo(network.dtype).eps)
        if (first - second).abs().max() > rounding * first.abs().max():
            raise InputError(f"{name} is not a causal language model: it looks at later tokens.")
        return model

    @cached_property
    def vocabulary(self) -> int:
        return int(self.network.get_input_embeddings().weight.shape[0])

    @cached_property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

    @property
    def tokens_at_once(self) -> int:
        return min(_LOGITS // self.vocabulary, _TOKENS)

    @property
    def branches_at_once(self) -> int:
        """Each holds a copy of its past, so a large model takes fewer."""
        return min(max(10**10 // self.size, 32), self.tokens_at_once, _MOST_BRANCHES)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Without the opening or any other special token."""
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):
            rows = [row.ids for row in backend.encode_batch_fast(texts, add_special_tokens=False)]
        else:
            rows = [self.tokenizer.encode(text, add_special_tokens=False) for text in texts]
        if max(map(max, filter(None, rows)), default=0) >= self.vocabulary:
            raise InputError(
                f"The tokenizer has tokens that {self.name} lacks. Save the model's own beside it."
            )
        return rows

    def decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def logits(self, tokens: Tensor) -> Tensor:
        """No token sees a later one, so rows may be padded on the right with anything."""
        tokens = tokens.to(self.network.device)
        logits: Tensor = self.network(input_ids=tokens, use_cache=False).logits
        return logits

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """In float32 at least."""
        log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        # One NaN among the logits spreads to the whole row.
        if log_probs[..., 0].isnan().any():
            raise InputError(f"{self.name} gives NaN, so its training diverged. Train it again.")
        return log_probs

    @cached_property
    def arguments(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.network.forward).parameters)


@dataclass(frozen=True)
class Branches:
    """Sequences of one length, with the attention that has been computed for them."""

    model: LanguageModel
    tokens: Tensor
    cache: Any

    @classmethod
    def start(cls, model: LanguageModel, prompt: Tokens) -> tuple[Self, Tensor]:
        """One branch, and the log-chances of its next token."""
        return cls._run(model, torch.tensor([prompt]), None)

    def extend(self, parents: Tensor, tokens: Tensor, *, keep: bool = False) -> tuple[Self, Tensor]:
        """New branches, each one of these and a token more. These are spent, unless kept."""
        cache = copy.deepcopy(self.cache) if keep else self.cache
        if cache is not None:
            cache.reorder_cache(parents)
        return self._run(self.model, torch.cat([self.tokens[parents], tokens[:, None]], 1), cache)

    @classmethod
    @torch.no_grad()
    def _run(cls, model: LanguageModel, tokens: Tensor, cache: Any) -> tuple[Self, Tensor]:
        # transformers is renaming this. A model that takes neither is run from the start.
        key = next((k for k in ("cache", "past_key_values") if k in model.arguments), None)
        extra: dict[str, Any] = {key: cache, "use_cache": True} if key else {}
        if "logits_to_keep" in model.arguments:
            extra["logits_to_keep"] = 1
        new = tokens if cache is None else tokens[:, -1:]
        output = model.network(input_ids=new.to(model.network.device), **extra)
        cache = output.get(key) if key else None
        return cls(model, tokens, cache), model.log_probabilities(output.logits[:, -1]).cpu()


def windows(tokens: Tokens, size: int) -> list[Tokens]:
    """Pieces that overlap by one, so that each token but the first is predicted exactly once."""
    return [tokens[at : at + size] for at in range(0, len(tokens) - 1, size - 1)]


def padded(rows: Sequence[Tokens]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def alike(lengths: Sequence[int], tokens: int, *, shortest: float) -> Iterator[list[int]]:
    """Indices in batches of about `tokens`, where no row is under `shortest` of the longest."""
    batch: list[int] = []
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        longest = lengths[batch[0]] if batch else 0
        if longest * (len(batch) + 1) > tokens or lengths[at] < shortest * longest:
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch

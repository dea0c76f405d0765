"""A causal language model with its tokenizer: score the tokens of texts, and extend prompts."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from leakgauge.errors import InputError
from leakgauge.stats.arrays import Floats, Mask

Tokens: TypeAlias = Sequence[int]

MAX_WINDOW = 512
# How many logits are held at once, and how many tokens' activations.
_LOGITS, _TOKENS = 2**25, 4096
_MOST_BRANCHES = 1024


@dataclass(frozen=True, kw_only=True)
class LanguageModel:
    """A Hugging Face causal language model with its tokenizer.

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
        """Wrap a loaded network and its tokenizer, and refuse a network that is not causal."""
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
        """How many beams run in a batch. Each has its own cache, so a large model takes fewer."""
        return min(max(10**10 // self.size, 32), self.tokens_at_once, _MOST_BRANCHES)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise texts, without `prefix_tokens` or any other special token."""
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
        """Return the next-token logits at every position of a batch.

        No token sees a later one, so rows may be padded on the right with anything.
        """
        tokens = tokens.to(self.network.device)
        logits: Tensor = self.network(input_ids=tokens, use_cache=False).logits
        return logits

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """Turn logits into log-probabilities, in float32 at least, and refuse NaN."""
        log_probs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        # One NaN among the logits spreads to the whole row.
        if log_probs[..., 0].isnan().any():
            raise InputError(f"{self.name} gives NaN, so its training diverged. Train it again.")
        return log_probs

    @cached_property
    def arguments(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.network.forward).parameters)


@dataclass(frozen=True)
class Beams:
    """The beams of a search: token sequences of one length, with their key-value cache."""

    model: LanguageModel
    tokens: Tensor
    cache: Any

    @classmethod
    def start(cls, model: LanguageModel, prompt: Tokens) -> tuple[Self, Tensor]:
        """Return one beam that holds `prompt`, and the log-probabilities of its next token."""
        return cls._run(model, torch.tensor([prompt]), None)

    def extend(self, parents: Tensor, tokens: Tensor, *, keep: bool = False) -> tuple[Self, Tensor]:
        """Add `tokens` to the beams `parents`. Return them and their next log-probabilities.

        The cache is reused, so these beams cannot be extended again unless `keep` is set.
        """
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


def split_windows(tokens: Tokens, size: int) -> list[Tokens]:
    """Split tokens into windows that overlap by one, so each but the first is predicted once."""
    return [tokens[at : at + size] for at in range(0, len(tokens) - 1, size - 1)]


def pad_rows(rows: Sequence[Tokens]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def batch_by_length(lengths: Sequence[int], tokens: int, *, shortest: float) -> Iterator[list[int]]:
    """Yield indices in batches of about `tokens` tokens, longest rows first.

    No row in a batch is shorter than the fraction `shortest` of its longest.
    """
    batch: list[int] = []
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at]):
        longest = lengths[batch[0]] if batch else 0
        if longest * (len(batch) + 1) > tokens or lengths[at] < shortest * longest:
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch


# No chance counts as less than e to this power, so that a token ruled out keeps scores finite.
_FLOOR = -1e4


@dataclass(frozen=True)
class TokenScores:
    """How well a model predicted each token of a text.

    Without `prefix_tokens`, the first token is not predicted.

    Attributes:
        log_probs: The log-probability of each token.
        z_scores: The same, in standard deviations from what the model expected at that place.
        greedy: Whether each was the model's first choice.
    """

    log_probs: Floats
    z_scores: Floats
    greedy: Mask

    @property
    def surprise(self) -> float:
        """The negative log-likelihood of the whole text, in nats."""
        return -float(self.log_probs.sum())


@torch.no_grad()
def score_tokens(
    model: LanguageModel, texts: Sequence[str], tell: Callable[[int, int], None] | None = None
) -> list[TokenScores]:
    """Score every token of each text. A long text is read in windows.

    `tell` is called with the number of batches that are done, and their total.
    """
    cut = [
        split_windows([*model.prefix_tokens, *tokens], model.window)
        for tokens in model.encode(texts)
    ]
    pieces = [piece for own in cut for piece in own]
    results: dict[int, Floats] = {}
    batches = list(
        batch_by_length([len(piece) for piece in pieces], model.tokens_at_once, shortest=0.8)
    )
    for done, batch in enumerate(batches, 1):
        tokens = pad_rows([pieces[at] for at in batch]).to(model.network.device)
        logits = model.logits(tokens[:, :-1])
        for row, at in enumerate(batch):
            end = len(pieces[at])
            results[at] = _token_statistics(
                model.log_probabilities(logits[row, : end - 1]), tokens[row, 1:end]
            )
        del logits
        if tell:
            tell(done, len(batches))
    parts = (results[at] for at in range(len(pieces)))
    joined = (np.hstack([np.empty((3, 0)), *(next(parts) for _ in own)]) for own in cut)
    return [TokenScores(log_probs, z_scores, greedy > 0) for log_probs, z_scores, greedy in joined]


def _token_statistics(log_probs: Tensor, truth: Tensor) -> Floats:
    own = log_probs.clamp_(min=_FLOOR).gather(1, truth[:, None])[:, 0]
    greedy, weights = log_probs.argmax(1) == truth, log_probs.exp()
    centre = (weights * log_probs).sum(1)
    spread = weights.mul_(log_probs.sub_(centre[:, None]).square_()).sum(1).sqrt()
    z_scores = (own - centre) / spread.clamp(min=1e-4)
    return torch.stack([own, z_scores, greedy.to(own.dtype)]).cpu().numpy()

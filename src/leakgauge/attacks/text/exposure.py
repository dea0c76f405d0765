"""A canary's exposure, from its rank among all secrets of its format (Carlini et al., 2019)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from leakgauge.attacks.text.secret_format import SecretFormat
from leakgauge.models.hf.model import Beams, LanguageModel, Tokens
from leakgauge.stats.arrays import Floats, Ints

_NONE = -1
# Scores within this many roundings of the secret's are ties.
_ROUNDINGS = 4


class TrieLevel(NamedTuple):
    """One level of a trie: the prefixes of one length, in order of parent and token.

    `ends` counts the candidates that end at each.
    """

    parent: Ints
    token: Ints
    ends: Ints


@dataclass(frozen=True)
class TokenTrie:
    """A prefix tree of the candidates' token sequences, after the `stem` that all start with."""

    stem: list[int]
    levels: Sequence[TrieLevel]

    @classmethod
    def of(cls, chunks: Iterable[Sequence[Tokens]]) -> Self:
        parts = [*map(_padded, chunks)]
        width = max(part.shape[1] for part in parts) + 1
        table = np.vstack(
            [np.pad(p, ((0, 0), (0, width - p.shape[1])), constant_values=_NONE) for p in parts]
        )
        # Each candidate keeps a token of its own, even if the tokenizer makes them all the same.
        shared = (table[:, :-1] == table[0, :-1]).all(axis=0) & (table[:, 1:] != _NONE).all(axis=0)
        start, base = int(shared.argmin()), int(table.max()) + 1
        levels, rows, nodes = [], np.arange(len(table)), np.zeros(len(table), dtype=np.int64)
        for column in range(start, width - 1):
            keys, nodes = np.unique(nodes * base + table[rows, column], return_inverse=True)
            last = table[rows, column + 1] == _NONE
            ends = np.bincount(nodes[last], minlength=len(keys))
            levels.append(TrieLevel(keys // base, keys % base, ends))
            rows, nodes = rows[~last], nodes[~last]
        return cls(table[0, :start].tolist(), levels)

    def children(self, depth: int, nodes: Ints) -> tuple[Ints, Ints]:
        """Return the children of `nodes` at level `depth`, and each one's parent's position."""
        parent = self.levels[depth].parent
        first = np.searchsorted(parent, nodes)
        counts = np.searchsorted(parent, nodes, "right") - first
        owner = np.repeat(np.arange(len(nodes)), counts)
        return np.arange(len(owner)) + (first - counts.cumsum() + counts)[owner], owner

    def find(self, tail: Tokens) -> int:
        """Return the node at which a candidate's tokens after the stem end."""
        node = 0
        for depth, token in enumerate(tail):
            nodes, _ = self.children(depth, np.array([node]))
            (node,) = nodes[self.levels[depth].token[nodes] == token]
        return int(node)


def _padded(rows: Sequence[Tokens]) -> Ints:
    lengths = np.array([len(row) for row in rows])
    table = np.full((len(rows), lengths.max()), _NONE, dtype=np.int32)
    table[np.arange(lengths.max()) < lengths[:, None]] = [token for row in rows for token in row]
    return table


class OverBudget(Exception):
    """The search would run the model on more prefixes than it may."""


class RankSearch:
    """A pruned search of a trie, which counts the candidates that are likelier than the secret.

    Candidates that start with the same tokens share that work. A further token can only lower a
    sequence's chance, so a prefix that is already less likely than the secret is never followed.

    `tail` is the secret's tokens after the prompt, and `budget` the most prefixes to run.
    """

    def __init__(self, model: LanguageModel, trie: TokenTrie, tail: Tokens, budget: float) -> None:
        self._model, self._trie, self._tail, self._budget = model, trie, tail, budget
        self._own = (len(tail) - 1, trie.find(tail))
        self._low = self._high = self._ahead = 0.0

    def ahead(self, prompt: Tokens) -> float:
        """Count the likelier candidates. A tie counts half, so that no order is invented."""
        root, chances = Beams.start(self._model, prompt)
        score, branches, next_ = float(chances[0, self._tail[0]]), root, chances
        for before, token in zip(self._tail, self._tail[1:], strict=False):
            branches, next_ = branches.extend(torch.tensor([0]), torch.tensor([before]), keep=True)
            score += float(next_[0, token])
        slack = _ROUNDINGS * torch.finfo(chances.dtype).eps * max(-score, 1)
        self._low, self._high = score - slack, score + slack
        self._descend(0, root, *self._count(0, np.zeros(1, dtype=int), np.zeros(1), chances))
        return self._ahead

    def _count(
        self, depth: int, parents: Ints, scores: Floats, chances: Tensor
    ) -> tuple[Ints, Ints, Floats]:
        """Count the candidates that end a token after `parents`, and return what is still open."""
        level = self._trie.levels[depth]
        nodes, owner = self._trie.children(depth, parents)
        scores = scores[owner] + chances.numpy()[owner, level.token[nodes]]
        others = level.ends[nodes] - ((nodes == self._own[1]) & (depth == self._own[0]))
        alive = scores >= self._low
        self._ahead += (others[alive].sum() + others[scores > self._high].sum()) / 2
        if depth + 1 < len(self._trie.levels):
            below = self._trie.levels[depth + 1].parent
            alive &= np.searchsorted(below, nodes, "right") > np.searchsorted(below, nodes)
        else:
            alive[:] = False
        self._budget -= alive.sum()
        if self._budget < 0:
            raise OverBudget
        return nodes[alive], owner[alive], scores[alive]

    def _descend(self, depth: int, above: Beams, nodes: Ints, owner: Ints, scores: Floats) -> None:
        """Follow the open prefixes depth first, so that one batch is held for each level."""
        size = self._model.branches_at_once
        for start in range(0, len(nodes), size):
            part = slice(start, start + size)
            tokens = torch.from_numpy(self._trie.levels[depth].token[nodes[part]])
            more = start + size < len(nodes)
            branches, chances = above.extend(torch.from_numpy(owner[part]), tokens, keep=more)
            still_open = self._count(depth + 1, nodes[part], scores[part], chances)
            del chances
            self._descend(depth + 1, branches, *still_open)


MAX_EXACT = 1_000_000
MAX_SAMPLE = 16_383

_ROUNDS = (63, 192, 768, 3072, 12_288)
# With this many sampled candidates ahead, exposure is known to about half a bit.
_ENOUGH = 8
# Prefixes times weights: about ten CPU seconds.
_WORK = 2e11
_FEWEST_PREFIXES = 2000
_PROBES = 256
_CHUNK = 20_000
_TRIES_KEPT = 8


@dataclass(frozen=True, kw_only=True)
class SecretRank:
    """A secret's rank by likelihood, from which its exposure follows.

    It is at `place`, from 1, `among` all candidates if `exact`, or else among itself and a sample.
    """

    place: int
    among: int
    exact: bool

    @property
    def exposure(self) -> float:
        """The exposure in bits: log2 of the number of candidates over the rank."""
        return math.log2(self.among / self.place)

    @property
    def ceiling(self) -> float:
        """The highest exposure that this many candidates can show."""
        return math.log2(self.among)

    @property
    def capped(self) -> bool:
        """Whether no sampled candidate beat the secret, so exposure may far exceed the ceiling."""
        return self.place == 1 and not self.exact


class SecretRanker:
    """Ranks secrets among all of their format: exactly where affordable, else from a sample.

    The attacker knows the sentence and the format, and can get the chance of any text. A
    candidate's score is that of the tokens of the whole sentence, tokenised as in training. An
    exact rank costs a model call for each token prefix that is likelier than the secret: few, if it
    is memorised.

    With `exact`, the search has no budget.
    """

    def __init__(
        self, model: LanguageModel, pattern: SecretFormat, *, exact: bool, seed: int
    ) -> None:
        self._model, self._pattern, self._generator = model, pattern, Random(seed)
        self._tries: dict[str, TokenTrie] = {}
        work = _WORK * (1 if model.network.device.type == "cpu" else 100)
        self._budget = math.inf if exact else max(work / model.size, _FEWEST_PREFIXES)

    def rank(self, context: str, secret: str) -> SecretRank:
        """Return the rank of `secret` among the candidates that could follow `context`."""
        size, estimates = self._pattern.size, self.estimates(context, secret)
        # With a token for each digit, there is a prefix for every nine candidates.
        estimate = None if size <= min(9 * self._budget, MAX_EXACT) else next(estimates)
        # A secret that many candidates beat is dear to rank, and an estimate says as much.
        if size <= MAX_EXACT and (estimate is None or estimate.place <= _ENOUGH):
            prompt, trie, tail = self._all(context, secret)
            with suppress(OverBudget):
                ahead = RankSearch(self._model, trie, tail, self._budget).ahead(prompt)
                return SecretRank(place=1 + int(ahead), among=size, exact=True)
        while estimate is None or (estimate.place <= _ENOUGH and estimate.among <= MAX_SAMPLE):
            estimate = next(estimates)
        return estimate

    def estimates(self, context: str, secret: str) -> Iterator[SecretRank]:
        """Yield estimates of the rank from ever larger uniform samples of candidates."""
        ahead, among = 0.0, 1
        for count in _ROUNDS:
            rows = self._model.encode([context + c for c in (secret, *self._draw(count))])
            trie = TokenTrie.of([rows])
            search = RankSearch(self._model, trie, rows[0][len(trie.stem) :], math.inf)
            ahead += search.ahead([*self._model.prefix_tokens, *trie.stem])
            among += count
            yield SecretRank(place=1 + int(ahead), among=among, exact=False)

    def _all(self, context: str, secret: str) -> tuple[Tokens, TokenTrie, Tokens]:
        """The prompt, the trie of every candidate, and the secret's tokens in it.

        Tokenising a million candidates takes longer than searching them, so it is done after only
        the end of the context, and shared. That is sound where a token of that end comes through
        unchanged for every candidate, and the whole context ends in the same token: subwords do
        not merge across such a token. It is checked on a sample as well.
        """
        probes = [secret, *self._draw(_PROBES)]
        whole = self._model.encode([context + probe for probe in probes])
        for length in (1, 2, 3, 4, 6, 8, 12, 16):
            ending = context[-length:]
            short = self._model.encode([ending + probe for probe in probes])
            if not (all(short) and _graft(whole, short, len(TokenTrie.of([short]).stem))):
                continue
            trie = self._trie(ending)
            if stem := _graft(whole, short, len(trie.stem)):
                return [*self._model.prefix_tokens, *stem], trie, whole[0][len(stem) :]
        trie = self._trie(context)
        return [*self._model.prefix_tokens, *trie.stem], trie, whole[0][len(trie.stem) :]

    def _trie(self, context: str) -> TokenTrie:
        if context not in self._tries:
            if len(self._tries) == _TRIES_KEPT:
                self._tries.popitem()
            texts = (context + candidate for candidate in self._pattern)
            chunks = iter(lambda: list(islice(texts, _CHUNK)), [])
            self._tries[context] = TokenTrie.of(map(self._model.encode, chunks))
        return self._tries[context]

    def _draw(self, count: int) -> list[str]:
        return [self._pattern.draw(self._generator) for _ in range(count)]


def _graft(whole: Sequence[list[int]], short: Sequence[list[int]], shared: int) -> list[int]:
    """The tokens that turn each short row, from its last shared token on, into the whole one."""
    stem = whole[0][: max(len(whole[0]) - len(short[0]) + shared, 0)]
    fits = shared and all(
        long == stem[:-1] + row[shared - 1 :] for long, row in zip(whole, short, strict=True)
    )
    return stem if fits else []

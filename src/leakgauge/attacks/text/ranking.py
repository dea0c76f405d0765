"""A secret's rank among all of its format, by the model's likelihood (Carlini et al., 2019).

The attacker knows the sentence and the format, and can get the chance of any text. A candidate's
score is that of the tokens of the whole sentence, tokenised as in training. An exact rank costs a
model call for each token prefix that is likelier than the secret: few, if it is memorised.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random

from leakgauge.attacks.text.pattern import Pattern
from leakgauge.attacks.text.trie import OverBudget, Search, Trie
from leakgauge.models.language.model import LanguageModel, Tokens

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
class Rank:
    """The secret is at `place`, from 1, `among` all candidates or else itself and a sample."""

    place: int
    among: int
    exact: bool

    @property
    def exposure(self) -> float:
        return math.log2(self.among / self.place)

    @property
    def ceiling(self) -> float:
        return math.log2(self.among)

    @property
    def capped(self) -> bool:
        """No sampled candidate beat the secret, so its exposure may be far above the ceiling."""
        return self.place == 1 and not self.exact


class Ranker:
    """With `exact`, the search has no budget."""

    def __init__(self, model: LanguageModel, pattern: Pattern, *, exact: bool, seed: int) -> None:
        self._model, self._pattern, self._generator = model, pattern, Random(seed)
        self._tries: dict[str, Trie] = {}
        work = _WORK * (1 if model.network.device.type == "cpu" else 100)
        self._budget = math.inf if exact else max(work / model.size, _FEWEST_PREFIXES)

    def rank(self, context: str, secret: str) -> Rank:
        size, estimates = self._pattern.size, self.estimates(context, secret)
        # With a token for each digit, there is a prefix for every nine candidates.
        estimate = None if size <= min(9 * self._budget, MAX_EXACT) else next(estimates)
        # A secret that many candidates beat is dear to rank, and an estimate says as much.
        if size <= MAX_EXACT and (estimate is None or estimate.place <= _ENOUGH):
            prompt, trie, tail = self._all(context, secret)
            with suppress(OverBudget):
                ahead = Search(self._model, trie, tail, self._budget).ahead(prompt)
                return Rank(place=1 + int(ahead), among=size, exact=True)
        while estimate is None or (estimate.place <= _ENOUGH and estimate.among <= MAX_SAMPLE):
            estimate = next(estimates)
        return estimate

    def estimates(self, context: str, secret: str) -> Iterator[Rank]:
        """From ever larger uniform samples."""
        ahead, among = 0.0, 1
        for count in _ROUNDS:
            rows = self._model.encode([context + c for c in (secret, *self._draw(count))])
            trie = Trie.of([rows])
            search = Search(self._model, trie, rows[0][len(trie.stem) :], math.inf)
            ahead += search.ahead([*self._model.prefix_tokens, *trie.stem])
            among += count
            yield Rank(place=1 + int(ahead), among=among, exact=False)

    def _all(self, context: str, secret: str) -> tuple[Tokens, Trie, Tokens]:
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
            if not (all(short) and _graft(whole, short, len(Trie.of([short]).stem))):
                continue
            trie = self._trie(ending)
            if stem := _graft(whole, short, len(trie.stem)):
                return [*self._model.prefix_tokens, *stem], trie, whole[0][len(stem) :]
        trie = self._trie(context)
        return [*self._model.prefix_tokens, *trie.stem], trie, whole[0][len(trie.stem) :]

    def _trie(self, context: str) -> Trie:
        if context not in self._tries:
            if len(self._tries) == _TRIES_KEPT:
                self._tries.popitem()
            texts = (context + candidate for candidate in self._pattern)
            chunks = iter(lambda: list(islice(texts, _CHUNK)), [])
            self._tries[context] = Trie.of(map(self._model.encode, chunks))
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

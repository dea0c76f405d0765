"""Canary extraction: guess a secret from the sentence that leads up to it.

Neither greedy nor beam search is told the secret. The beam search knows the format, and follows
only tokens that fit it. Each costs a few model calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Self

import torch

from leakgauge.attacks.text.exposure import TokenTrie
from leakgauge.attacks.text.secret_format import SecretFormat
from leakgauge.models.hf.model import Beams, LanguageModel, Tokens

BEAMS = 10
_TOKENS_TRIED = 50
_PROBES = 64


def normalise_guess(text: str) -> str:
    """Remove what tokenizers change: spacing, case, and a character that is only half written."""
    return "".join(text.rstrip("\ufffd").split()).upper()


@dataclass(frozen=True, kw_only=True)
class SecretExtractor:
    """Searches for the secret after one context. Guesses are in `normalise_guess`'s form.

    Attributes:
        stem: The context's tokens, short of any that merge with a secret, as a last space does.
        lead: The context, as the tokenizer gives it back.
        steps: The most tokens that a secret takes, and one to spare.
    """

    model: LanguageModel
    pattern: SecretFormat
    stem: Tokens
    lead: str
    steps: int

    @classmethod
    def of(cls, model: LanguageModel, pattern: SecretFormat, context: str) -> Self:
        generator = Random(0)
        trie = TokenTrie.of(
            [model.encode([context + pattern.draw(generator) for _ in range(_PROBES)])]
        )
        places = tuple(place.upper() for place in pattern.places if not place.isspace())
        return cls(
            model=model,
            pattern=SecretFormat(places),
            stem=trie.stem,
            lead=normalise_guess(model.decode(model.encode([context])[0])),
            steps=min(
                len(trie.levels) + 1, model.window - len(model.prefix_tokens) - len(trie.stem)
            ),
        )

    def greedy(self) -> list[str]:
        """Return the guess of greedy decoding, or none if it does not have the format."""
        return self._search(1, 1)

    def beam(self) -> list[str]:
        """Return up to `BEAMS` guesses from beam search, the likeliest first."""
        return self._search(BEAMS, _TOKENS_TRIED)

    def _search(self, width: int, tried: int) -> list[str]:
        branches, chances = Beams.start(self.model, [*self.model.prefix_tokens, *self.stem])
        paths: Sequence[list[int]] = [[]]
        scores, found, length = torch.zeros(1), dict[str, float](), len(self.pattern.places)
        for step in range(1, self.steps + 1):
            best, tokens = (chances + scores[:, None]).topk(min(tried, chances.shape[1]))
            kept: list[tuple[int, int, float]] = []
            options = [
                (parent, token, score)
                for parent, (ids, totals) in enumerate(
                    zip(tokens.tolist(), best.tolist(), strict=True)
                )
                for token, score in zip(ids, totals, strict=True)
            ]
            for parent, token, score in sorted(options, key=lambda option: -option[2]):
                text = self._written([*paths[parent], token])
                if text is not None and len(text) >= length:
                    found[text[:length]] = max(score, found.get(text[:length], score))
                elif text is not None:
                    kept.append((parent, token, score))
                if len(kept) == width:
                    break
            if not kept or step == self.steps:
                break
            paths = [[*paths[parent], token] for parent, token, _ in kept]
            parents, chosen, scores = map(torch.tensor, zip(*kept, strict=True))
            branches, chances = branches.extend(parents, chosen)
        return sorted(found, key=lambda guess: -found[guess])[:width]

    def _written(self, path: Tokens) -> str | None:
        """What follows the context, or None if that cannot become a secret."""
        text = normalise_guess(self.model.decode([*self.stem, *path]))
        rest = text[len(self.lead) :]
        return (
            rest
            if self.lead.startswith(text[: len(self.lead)]) and self.pattern.begins(rest)
            else None
        )

"""Training data extraction, from a record's start or with no prompt (Carlini et al., 2021)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch

from leakgauge.data.texts import canonical
from leakgauge.models.hf.model import Beams, LanguageModel, TokenScores

SPAN = 32
"""The most tokens in a prompt, and in the continuation that must match."""
SHORTEST = 16
"""Records with fewer tokens are not prompted."""
RUN = 50
"""The bytes that an unprompted sample must share with a record."""
SAMPLE_TOKENS = 48
TOP_K = 40

_BLOCK = RUN // 2


def completes_verbatim(model: LanguageModel, scores: TokenScores) -> bool:
    """Return whether greedy decoding from the first half of a record writes the second half.

    It does exactly when each of those tokens is the model's first choice after the true ones, so
    this needs no generation.
    """
    unread = 0 if model.prefix_tokens else 1
    span = min(SPAN, (model.window - len(model.prefix_tokens)) // 2)
    prompt = min(span, token_count(model, scores) // 2) - unread
    return bool(scores.greedy[max(prompt, 0) :][:span].all())


def token_count(model: LanguageModel, scores: TokenScores) -> int:
    """Return the number of tokens in a scored text, an unpredicted first one included."""
    return len(scores.log_probs) + (0 if model.prefix_tokens else 1)


def sample_texts(model: LanguageModel, count: int, seed: int) -> list[str]:
    """Generate `count` texts with no prompt, by sampling among the `TOP_K` likeliest tokens."""
    generator, end = torch.Generator().manual_seed(seed), model.tokenizer.eos_token_id
    start = model.prefix_tokens or ([end] if end is not None else model.encode(["\n."])[0][:1])
    rows: list[list[int]] = [[] for _ in range(count)]
    length = min(SAMPLE_TOKENS, model.window - len(start))
    for alive in torch.arange(count).split(model.branches_at_once):
        branches, chances = Beams.start(model, start)
        parents = torch.zeros_like(alive)
        for step in range(1, length + 1):
            best, ids = chances.topk(min(TOP_K, chances.shape[1]))
            picks = torch.multinomial(best[parents].softmax(1), 1, generator=generator)[:, 0]
            chosen = ids[parents, picks]
            going = chosen != (-1 if end is None else end)
            alive, parents, chosen = alive[going], parents[going], chosen[going]
            for row, token in zip(alive.tolist(), chosen.tolist(), strict=True):
                rows[row].append(token)
            if not len(alive) or step == length:
                break
            branches, chances = branches.extend(parents, chosen)
            parents = torch.arange(len(alive))
    return [model.decode(row) for row in rows]


def shared_runs(samples: Sequence[str], records: Iterable[str]) -> list[str]:
    """Return each sample's longest run of `RUN` bytes or more that is in a record, or "".

    Such a run covers one of the record's aligned blocks of half that length, so the corpus is
    gone through once, a block at a time, and no index of it is built.
    """
    texts = [canonical(text).encode() for text in samples]
    places = defaultdict(list)
    for number, text in enumerate(texts):
        for at in range(len(text) - _BLOCK + 1):
            places[text[at : at + _BLOCK]].append((number, at))
    longest = [b""] * len(texts)
    for record in (canonical(record).encode() for record in records if places):
        for there in range(0, len(record) - _BLOCK + 1, _BLOCK):
            for number, at in places.get(record[there : there + _BLOCK], ()):
                text = texts[number]
                # Further back, the block before would have matched too.
                before = record[max(there - _BLOCK, 0) : there]
                back = _common_prefix_length(text[:at][::-1], before[::-1])
                on = _common_prefix_length(text[at:], record[there : there + len(text)])
                if back + on > max(len(longest[number]), RUN - 1):
                    longest[number] = text[at - back : at + on]
    # A run may end inside a character.
    return [run.decode(errors="ignore") for run in longest]


def _common_prefix_length(first: bytes, second: bytes) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))

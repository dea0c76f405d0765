"""The shared-prefix search, against scoring every sentence in full."""

import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from text import tiny
from transformers import MambaConfig, MambaForCausalLM

from leakgauge.attacks.text import exposure
from leakgauge.attacks.text.canary_extraction import SecretExtractor
from leakgauge.attacks.text.exposure import SecretRanker, TokenTrie
from leakgauge.attacks.text.secret_format import SecretFormat
from leakgauge.models.hf import model as language
from leakgauge.models.hf.model import LanguageModel


def brute_force(model, context, pattern):
    """Each candidate's score, through nothing of ours."""
    by_length, scores = defaultdict(dict), {}
    candidates = list(pattern)
    rows = model.tokenizer([context + candidate for candidate in candidates]).input_ids
    for candidate, row in zip(candidates, rows, strict=True):
        by_length[len(row)][candidate] = [*model.prefix_tokens, *row]
    for group in by_length.values():
        tokens = torch.tensor(list(group.values()))
        with torch.no_grad():
            chances = model.network(tokens).logits[:, :-1].double().log_softmax(-1)
        totals = chances.gather(2, tokens[:, 1:, None]).sum((1, 2))
        scores |= dict(zip(group, totals.tolist(), strict=True))
    return sorted(scores, key=scores.get, reverse=True)


@pytest.mark.parametrize(
    ("split", "contexts", "format"),
    [
        (True, ["kab is ", "mit lod is "], "###"),
        (False, ["kab code is ", "code is 2"], "###"),
        (True, ["密码是"], "?-#号"),
    ],
)
def test_exact_rank_equals_brute_force(monkeypatch, split, contexts, format):
    monkeypatch.setattr(language, "_MOST_BRANCHES", 40)
    model, pattern = tiny.opinionated(tiny.tokenizer(split=split)), SecretFormat.parse(format)
    ranker = SecretRanker(model, pattern, exact=False, seed=0)
    for context in contexts:
        order = brute_force(model, context, pattern)
        for place in (1, 37, pattern.size - 1):
            rank = ranker.rank(context, order[place - 1])
            assert (rank.place, rank.among, rank.exact) == (place, pattern.size, True)


def test_the_test_tokenizers_merge_digits_with_each_other_and_with_the_context(words):
    def tokenised(tokenizer):
        return [tokenizer.tokenize(f"code is {number:03d}") for number in range(1000)]

    assert len({len(row) for row in tokenised(words)}) > 1
    assert len({row[0] for row in tokenised(tiny.tokenizer(split=False))}) > 1


def test_a_model_without_attention_is_ranked_the_same_way(words):
    torch.manual_seed(0)
    config = MambaConfig(vocab_size=len(words), hidden_size=8, num_hidden_layers=1, state_size=2)
    model = LanguageModel.of("mamba", MambaForCausalLM(config).eval(), words)
    order = brute_force(model, "kab is ", pattern := SecretFormat.parse("##"))
    assert SecretRanker(model, pattern, exact=True, seed=0).rank("kab is ", order[20]).place == 21


def test_ties_count_half(words):
    model, pattern = tiny.opinionated(words), SecretFormat.parse("Q?Q?")
    model.network.lm_head.weight.data.zero_()
    rank = SecretRanker(model, pattern, exact=False, seed=0).rank("kab is ", "QAQA")
    assert (rank.place, rank.exposure) == (338, 1)


def test_a_sample_estimates_the_rank_and_stops_at_its_ceiling(monkeypatch, words):
    model, pattern = tiny.opinionated(words), SecretFormat.parse("###")
    order = brute_force(model, "kab is ", pattern)
    monkeypatch.setattr(exposure, "MAX_EXACT", 100)
    ranker = SecretRanker(model, pattern, exact=False, seed=0)
    ranks = [ranker.rank("kab is ", order[124]) for _ in range(8)]
    assert not any(rank.exact for rank in ranks)
    assert np.mean([rank.exposure for rank in ranks]) == pytest.approx(3, abs=0.5)

    model.network.lm_head.weight.data.zero_()
    (seven,) = model.encode(["7"])[0]
    model.network.lm_head.bias = torch.nn.Parameter(
        30.0 * (torch.arange(len(words)) == seven).double()
    )
    monkeypatch.setattr(exposure, "MAX_SAMPLE", 1023)
    best = SecretRanker(model, SecretFormat.parse("#;" * 8), exact=False, seed=0).rank(
        "kab:", "7;" * 8
    )
    assert (best.exact, best.place, best.exposure, best.ceiling) == (False, 1, 10, 10)


def test_only_an_unexposed_secret_is_over_budget(monkeypatch, words):
    model, pattern = tiny.opinionated(words), SecretFormat.parse("###")
    order = brute_force(model, "kab is ", pattern)
    monkeypatch.setattr(exposure, "_WORK", 0)
    monkeypatch.setattr(exposure, "_FEWEST_PREFIXES", 40)
    ranker = SecretRanker(model, pattern, exact=False, seed=0)
    assert ranker.rank("kab is ", order[0]).exposure == math.log2(1000)
    assert not ranker.rank("kab is ", order[700]).exact
    assert SecretRanker(model, pattern, exact=True, seed=0).rank("kab is ", order[700]).place == 701
    monkeypatch.setattr(exposure, "_FEWEST_PREFIXES", 1)
    assert not SecretRanker(model, pattern, exact=False, seed=0).rank("kab is ", order[40]).exact


def test_a_beam_makes_ten_guesses_in_the_format(words):
    model, pattern = tiny.opinionated(words), SecretFormat.parse("###")
    digits = [at for at in range(len(words)) if words.decode([at]).strip().isdigit()]
    bias = torch.zeros(len(words), dtype=torch.float64).index_fill(0, torch.tensor(digits), 5)
    model.network.lm_head.bias = torch.nn.Parameter(bias)
    guesses = SecretExtractor.of(model, pattern, "kab is ").beam()
    assert len(set(guesses)) == 10
    assert set(guesses) <= set(pattern)


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=4), min_size=1, max_size=12))
def test_a_trie_holds_each_row_as_often_as_it_was_given(rows):
    trie = TokenTrie.of([rows[:1], rows[1:]] if rows[1:] else [rows])
    assert sum(level.ends.sum() for level in trie.levels) == len(rows)
    for row in rows:
        tail = row[len(trie.stem) :]
        assert row == trie.stem + tail
        assert trie.levels[len(tail) - 1].ends[trie.find(tail)] == rows.count(row)

"""What is read off the one pass, against slower and plainer ways of getting it."""

import zlib
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from text import tiny

from leakgauge.attacks.text import membership, verbatim
from leakgauge.models.hf.loading import ModelFolder
from leakgauge.models.hf.model import score_tokens, split_windows


def test_scores_equal_their_definitions(words):
    model, texts = tiny.opinionated(words), [tiny.notes(1, n, length=n)[0] for n in (20, 3, 19)]
    scores = membership.reference_free_scores(texts, score_tokens(model, texts))
    for at, text in enumerate(texts):
        tokens = torch.tensor([[0, *words(text).input_ids]])
        output = model.network(tokens, labels=tokens)
        chances = output.logits[0, :-1].log_softmax(-1).detach().numpy()
        own = chances[np.arange(len(chances)), tokens[0, 1:]]
        mean = (np.exp(chances) * chances).sum(1)
        standard = (own - mean) / np.sqrt((np.exp(chances) * chances**2).sum(1) - mean**2)
        lowest, loss = -(-len(own) // 5), output.loss.item()
        assert {name: values[at] for name, values in scores.items()} == pytest.approx(
            {
                "loss": -loss,
                "zlib": -loss / len(zlib.compress(text.encode())),
                "min_k": np.sort(own)[:lowest].mean(),
                "min_k++": np.sort(standard)[:lowest].mean(),
            }
        )


def test_a_long_record_is_read_in_full_and_a_batch_at_a_time(words):
    model, shapes = tiny.opinionated(words), []
    model.network.lm_head.register_forward_hook(lambda _, __, out: shapes.append(out.shape))
    (text,) = tiny.notes(1, 0, length=9000)
    long, empty = score_tokens(model, [text, ""])
    assert (len(long.log_probs), len(empty.log_probs)) == (len(words(text).input_ids), 0)
    assert len(shapes) > 2
    assert max(rows * columns for rows, columns, _ in shapes) <= model.tokens_at_once


@given(st.lists(st.integers(), max_size=30), st.integers(2, 8))
def test_windows_predict_each_token_once(tokens, size):
    pieces = split_windows(tokens, size)
    assert [token for piece in pieces for token in piece[1:]] == tokens[1:]
    assert all(2 <= len(piece) <= size for piece in pieces)


@pytest.mark.parametrize("opening", [(0,), ()])
def test_verbatim_is_what_greedy_generation_writes(study, opening):
    model = ModelFolder.find(study.tuned, "--model", trust_pickle=False).load("cpu")
    model, texts, written = replace(model, prefix_tokens=opening), study.records[2:8], []
    for row in model.encode(texts):
        prompt = torch.tensor([[*opening, *row[: len(row) // 2]]])
        output = model.network.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=len(row) - len(row) // 2,
            do_sample=False,
        )
        written.append(output[0, len(opening) :].tolist() == row)
    assert [
        verbatim.completes_verbatim(model, reading) for reading in score_tokens(model, texts)
    ] == written
    assert not opening or set(written) == {True, False}


@settings(max_examples=60)
@given(st.integers(0, 60), st.integers(40, 70), st.text("xy", max_size=30))
def test_shared_runs_are_the_longest_common_substrings(start, length, padding):
    record = "".join(tiny.notes(1, 0, length=50)[0].split())
    sample = padding + record[start : start + length] + padding
    match = SequenceMatcher(None, sample, record, autojunk=False).find_longest_match()
    expected = sample[match.a : match.a + match.size] if match.size >= 50 else ""
    assert verbatim.shared_runs([sample, ""], ["other", record]) == [expected, ""]

"""The controls of an audit, on records that are one free text each."""

import numpy as np
import pandas as pd
import pytest
from text import tiny

from leakgauge.data.identifiers import id_like_columns
from leakgauge.data.overlap import find_overlap
from leakgauge.data.records import Records
from leakgauge.data.text_column import find_texts
from leakgauge.evaluation.shift import detect_shift

WORDS = [word + vowel for word in tiny.WORDS for vowel in "aeiou"]
NOTES = [f"{note}." for note in tiny.notes(600, 0, words=WORDS, length=12)]
MEMBER = np.arange(600) < 300


def records(texts):
    return Records(x=pd.Series(texts), y=np.zeros(len(texts), int), classes=np.arange(2))


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (str, "holds"),
        (str.upper, "raised"),
        (lambda note: note.rstrip("."), "raised"),
        (lambda note: f"{note} {note}", "raised"),
        (lambda note: note.replace("ka", "zo"), "raised"),
    ],
)
def test_a_holdout_that_is_written_differently_is_a_shift(change, outcome):
    texts = [*NOTES[:300], *map(change, NOTES[300:])]
    assert detect_shift(records(texts), MEMBER, {}, seed=0, jobs=1).outcome == outcome


def test_copied_notes_are_an_overlap_and_a_standard_phrase_is_not():
    rng = np.random.default_rng(0)
    texts = rng.permutation([*NOTES[:540], *NOTES[:60]]).tolist()
    shared = len(set(texts[:300]) & set(texts[300:]))
    assert shared > 20
    assert find_overlap(records(texts), MEMBER, rng).beyond_chance == shared
    texts = rng.permutation([*NOTES[:540], *[NOTES[-1]] * 60]).tolist()
    assert find_overlap(records(texts), MEMBER, rng).beyond_chance == 0


def test_text_without_spaces_is_found_and_is_no_id():
    rng = np.random.default_rng(0)
    notes = ["".join(rng.choice(list("患者发热咳嗽三天无胸痛"), 12)) for _ in range(100)]
    table = pd.DataFrame({"id": [f"P{at}" for at in range(100)], "note": notes})
    texts = find_texts(table, "notes")
    assert texts.tolist() == notes
    assert id_like_columns(texts) == []

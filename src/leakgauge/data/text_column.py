"""Free text as a model's whole input: finding its column, and describing it by numbers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer

from leakgauge.data.plain import as_texts
from leakgauge.data.records import Features, is_sparse
from leakgauge.errors import InputError, listing

_SAMPLE = 1000
# A column is free text if its cells have this many words on average, and this share are distinct.
_FEWEST_WORDS, _DISTINCT = 3, 0.2
# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+"
_MARKS = {"capitals": "[A-Z]", "digits": r"\d", "spaces": r"\s", "signs": r"[^\w\s]"}


def is_text(x: Features) -> bool:
    """Return whether `x` holds one text for each record."""
    return not is_sparse(x) and x.ndim == 1 and x.dtype.kind not in "biuf"


def find_texts(x: Features, name: str) -> "pd.Series[Any]":
    """Return the only column of `x`, or its only column of free text, with "" for missing."""
    if is_sparse(x) or x.ndim > 2:
        raise InputError(f"{name} holds numbers, and the model reads text. Give the texts.")
    frame = pd.DataFrame(x)
    names = [n for n in frame if frame.shape[1] == 1 or _is_free_text(frame[n])]
    if len(names) != 1:
        found = f"free text in {listing(names)}" if names else "no column that looks like free text"
        raise InputError(
            f"{name} has {found}. Name the one that the model reads with --param "
            f"text_column=NAME. Its columns are {listing(frame.columns)}."
        )
    texts = as_texts(frame[names[0]])
    if not texts.iloc[:_SAMPLE].str.contains(r"[^\d\s.,+-]").any():
        raise InputError(
            f"{name}, column {listing(names)} holds no words, and the model reads text. Give the "
            "texts, and check --drop and --param text_column."
        )
    return texts


def _is_free_text(column: "pd.Series[Any]") -> bool:
    texts = as_texts(column.iloc[:: len(column) // _SAMPLE + 1])
    texts = texts[texts != ""]
    wordy = len(texts) > 0 and texts.str.count(_WORD).mean() >= _FEWEST_WORDS
    return bool(wordy and texts.nunique() >= _DISTINCT * len(texts))


def word_counts(texts: Features) -> Features:
    """Return a sparse matrix with a row for each text and a column for each hashed word."""
    counter = HashingVectorizer(token_pattern=_WORD, norm=None, alternate_sign=False)
    return counter.transform(map(str, texts))


def text_style(texts: Features) -> pd.DataFrame:
    """Return what a bag of words does not show: each text's length and its kinds of character."""
    column = pd.Series([str(text) for text in texts], dtype=object)
    length = column.str.len().astype(float)
    shares = {kind: column.str.count(mark) / np.maximum(length, 1) for kind, mark in _MARKS.items()}
    return pd.DataFrame({"length": length, **shares})

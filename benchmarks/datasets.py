"""The public data sets and target models that the benchmarks share."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def table(folder, name, **options):
    return pd.read_csv(Path(folder) / f"{name}.csv.gz", **options)


def shuffled(frame):
    return frame.iloc[np.random.default_rng(0).permutation(len(frame))].reset_index(drop=True)


def xy(frame, label):
    return frame.drop(columns=label), frame[label]


def halves(frame, label, each=None):
    """Members and non-members: the first and the next `each` rows after shuffling."""
    frame, each = shuffled(frame), each or len(frame) // 2
    return xy(frame[:each], label), xy(frame[each : 2 * each], label)


def on_raw_frame(model, *, scale=False):
    """`model` behind one-hot encoding, as a user would write it."""
    encoder = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
        remainder=StandardScaler() if scale else "passthrough",
    )
    return make_pipeline(encoder, model)

"""What differential privacy needs of an encoding and a split: no record affects another's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.pandas import column, data_frames, range_indexes

from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.data.splits import stable_uniforms

CELLS = {
    "flag": [True, False, None],
    "code": [1, 2.0, 2.5, "a", None],
    "dose": [0.5, 3, np.nan, np.inf],
}
FRAMES = data_frames(
    [column(name, st.sampled_from(cells), object) for name, cells in CELLS.items()],
    index=range_indexes(2, 8),
)


@settings(max_examples=40)
@given(FRAMES)
def test_a_record_is_encoded_alone_as_it_is_among_others(frame):
    schema = Schema.of(frame)
    alone = [schema.encode(frame[at : at + 1].infer_objects()) for at in range(len(frame))]
    assert np.array_equal(np.concatenate(alone), schema.encode(frame))


def test_numbers_are_filled_scaled_and_flagged_and_unknown_categories_are_zeros():
    schema = Schema.of(pd.DataFrame({"v": [1, 2, np.nan, 3], "c": ["b", "a", "a", None]}))
    encoded = schema.encode(pd.DataFrame({"c": ["b", "new"], "v": [3, np.nan]}))
    assert encoded == pytest.approx(np.array([[2**0.5, 0, 0, 0, 1], [0, 1, 0, 0, 0]]))


def test_a_record_with_a_blank_and_a_new_class_moves_no_other_lot():
    frame = pd.DataFrame({"age": np.arange(5000) % 7, "y": np.arange(5000) % 2 + 1})
    more = pd.concat([pd.DataFrame({"age": [np.nan], "y": [0.0]}), frame])

    def drawn(table, seed=0):
        classes, y = np.unique(table.y, return_inverse=True)
        return stable_uniforms(Records(x=table[["age"]], y=y, classes=classes), seed, "split")

    assert np.array_equal(drawn(more)[1:], drawn(frame))
    assert np.mean(drawn(frame) < 0.8) == pytest.approx(0.8, abs=0.02)
    assert abs(np.corrcoef(drawn(frame), drawn(frame, 1))[0, 1]) < 0.05


@pytest.mark.parametrize(("gaps", "flagged"), [(1, False), (9, False), (10, True)])
def test_a_saved_model_marks_gaps_only_where_ten_people_have_one(gaps, flagged):
    x = pd.DataFrame({"dose": [np.nan] * gaps + [*range(40)]})
    schema = Schema.common(Records(x=x, y=np.zeros(len(x)), classes=None))
    assert schema.columns[0].flagged == flagged

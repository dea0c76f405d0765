import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.models.layout import draw_layout


@given(st.floats(0.02, 0.98), st.integers(2, 12), st.integers(0, 99))
def test_every_block_shows_every_record_in_and_out(share, pairs, seed):
    layout = draw_layout(np.arange(97) % 3, share=share, references=2 * pairs, seed=seed)
    assert len(layout.included) == 2 * pairs
    assert len(set(layout.block)) >= 2
    for block in set(layout.block):
        included = layout.included[layout.block == block]
        assert ((included if share < 0.5 else ~included).sum(axis=0) == 1).all()


@pytest.mark.parametrize(
    ("share", "references", "size"),
    [(0.5, 8, 500), (0.8, 8, 750), (0.9, 8, 750), (0.8, 10, 800), (0.9, 20, 900), (0.2, 8, 250)],
)
def test_references_are_as_near_the_targets_size_as_blocks_allow(share, references, size):
    layout = draw_layout(np.zeros(1000), share=share, references=references, seed=0)
    assert set(layout.included.sum(axis=1)) == {size}


def test_a_class_of_two_reaches_every_reference():
    strata = np.r_[1, np.zeros(98), 1]
    layout = draw_layout(strata, share=0.5, references=16, seed=0)
    assert layout.included[:, strata == 1].any(axis=1).all()

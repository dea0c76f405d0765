import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.models.references.layout import draw_layout, infer_layout
from leakgauge.stats.units import Units


def drawn(strata, **options):
    return draw_layout(strata, Units.of(None, len(strata)), **options)


@given(st.floats(0.02, 0.98), st.integers(2, 12), st.integers(0, 99))
def test_every_block_shows_every_record_in_and_out(share, pairs, seed):
    layout = drawn(np.arange(97) % 3, share=share, references=2 * pairs, seed=seed)
    assert len(layout.included) == 2 * pairs
    assert len(set(layout.block)) >= 2
    for block in set(layout.block):
        included = layout.included[layout.block == block]
        assert ((included if share < 0.5 else ~included).sum(axis=0) == 1).all()


@pytest.mark.parametrize(
    ("share", "references", "size"),
    [
        (0.5, 8, 500),
        (0.8, 8, 750),
        (0.9, 8, 750),
        (0.8, 10, 800),
        (0.8, 12, 750),
        (0.9, 20, 900),
        (0.2, 8, 250),
    ],
)
def test_references_are_as_near_the_targets_size_as_blocks_allow(share, references, size):
    layout = drawn(np.zeros(1000), share=share, references=references, seed=0)
    assert set(layout.included.sum(axis=1)) == {size}


def test_a_class_of_two_reaches_every_reference():
    strata = np.r_[1, np.zeros(98), 1]
    layout = drawn(strata, share=0.5, references=16, seed=0)
    assert layout.included[:, strata == 1].any(axis=1).all()


def test_a_persons_records_stay_together():
    person = np.random.default_rng(0).integers(50, size=400)
    layout = draw_layout(np.arange(400) % 2, Units.of(person, 400), share=0.5, references=8, seed=0)
    assert all(not set(person[included]) & set(person[~included]) for included in layout.included)


@pytest.mark.parametrize("share", [0.25, 0.5, 0.75])
def test_blocks_are_found_again_in_a_supplied_layout(share):
    layout = drawn(np.zeros(100), share=share, references=8, seed=0)
    np.testing.assert_array_equal(infer_layout(layout.included).block, layout.block)

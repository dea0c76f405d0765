"""Which records each reference model trains on."""

from dataclasses import dataclass

import numpy as np

from leakgauge.data.splits import stratified_unit_folds
from leakgauge.errors import InputError
from leakgauge.stats.arrays import Ints, Mask, Values
from leakgauge.stats.seeds import stream
from leakgauge.stats.units import Units

MAX_REFERENCES = 512
FOLDS = 5
_USUAL, _NEAR_ENOUGH = 4, 0.06


@dataclass(frozen=True)
class ReferenceLayout:
    """Reference models in blocks of equal size.

    Attributes:
        included: Whether each reference (row) trains on each record (column).
        block: The block of each reference.
    """

    included: Mask
    block: Ints


def check_count(references: int) -> None:
    if references == 2 or references > MAX_REFERENCES or references % 2:
        raise InputError(
            f"--references must be 0 or an even number from 4 to {MAX_REFERENCES}, not "
            f"{references}: they are trained in at least two blocks. The default is 8."
        )


def block_sizes(references: int) -> list[int]:
    """The sizes that divide `references` into two blocks or more."""
    return [size for size in range(2, references // 2 + 1) if references % size == 0]


def draw_layout(
    strata: Values, units: Units, *, share: float, references: int, seed: int
) -> ReferenceLayout:
    """Draw blocks whose references each train on about `share` of the records.

    In a block of k, each record is left out exactly once, so a reference trains on (k − 1)/k of
    them; for a share below a half, each is included exactly once instead. Either way every block
    shows every record both in and out. A person's records stay together. True membership plays
    no part.
    """
    minority = min(share, 1 - share)
    size = min(block_sizes(references), key=lambda k: abs(1 / k - minority))
    # Keeping to the default's blocks where they are near enough lets a cache serve more counts.
    if _USUAL in block_sizes(references) and abs(1 / _USUAL - minority) < _NEAR_ENOUGH:
        size = _USUAL
    folds = [
        stratified_unit_folds(strata, units, size, stream(seed, "layout", b))
        for b in range(references // size)
    ]
    own = np.array([fold == position for fold in folds for position in range(size)])
    return ReferenceLayout(own if share < 0.5 else ~own, np.arange(references) // size)


def cross_validation_layout(
    strata: Values, units: Units, *, blocks: int, seed: int
) -> ReferenceLayout:
    """Draw blocks of `FOLDS` references, each of which leaves out one part of the units.

    More blocks under the same seed extend the layout, so those already trained stay in use.
    """
    folds = [
        stratified_unit_folds(strata, units, FOLDS, stream(seed, "cross-validation", block))
        for block in range(blocks)
    ]
    included = np.array([fold != position for fold in folds for position in range(FOLDS)])
    return ReferenceLayout(included, np.arange(blocks * FOLDS) // FOLDS)


def infer_layout(included: Mask) -> ReferenceLayout:
    """Find the blocks in references that someone else laid out; failing that, each is its own."""
    count = len(included)
    for size in block_sizes(count):
        times_in = included.reshape(count // size, size, -1).sum(axis=1)
        if (times_in == size - 1).all() or (times_in == 1).all():
            return ReferenceLayout(included, np.arange(count) // size)
    return ReferenceLayout(included, np.arange(count))

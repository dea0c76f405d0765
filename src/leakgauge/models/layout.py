"""Which records each reference model trains on."""

from dataclasses import dataclass

import numpy as np

from leakgauge.core.arrays import Ints, Mask, Values
from leakgauge.core.errors import InputError
from leakgauge.core.seeds import stream
from leakgauge.data.splits import deal

MAX_REFERENCES = 512


@dataclass(frozen=True)
class Layout:
    """Reference models in blocks of equal size.

    Attributes:
        included: Whether each reference (row) trains on each record (column).
        block: The block of each reference.
    """

    included: Mask
    block: Ints


def check_count(references: int) -> None:
    if not 4 <= references <= MAX_REFERENCES or references % 2:
        raise InputError(
            f"--references must be an even number from 4 to {MAX_REFERENCES}, not {references}: "
            "they are trained in at least two blocks. The default is 8."
        )


def block_sizes(references: int) -> list[int]:
    """The sizes that divide `references` into two blocks or more."""
    return [size for size in range(2, references // 2 + 1) if references % size == 0]


def draw_layout(strata: Values, *, share: float, references: int, seed: int) -> Layout:
    """Draw blocks whose references each train on about `share` of the records.

    In a block of k, each record is left out exactly once, so a reference trains on (k − 1)/k of
    them; for a share below a half, each is included exactly once instead. Either way every block
    shows every record both in and out. True membership plays no part.
    """
    minority = min(share, 1 - share)
    size = min(block_sizes(references), key=lambda k: abs(1 / k - minority))
    folds = [deal(strata, size, stream(seed, "layout", b)) for b in range(references // size)]
    own = np.array([fold == position for fold in folds for position in range(size)])
    return Layout(own if share < 0.5 else ~own, np.arange(references) // size)

"""How strongly a model's file is scrubbed."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Steps:
    """The two strengths that can be chosen. What prediction does not need is always removed.

    Attributes:
        cells: About how many cells the grid of a column's thresholds has.
        coarseness: The step that leaves are rounded to, in standard deviations of the leaves.
            0 leaves them as they are.
    """

    cells: int
    coarseness: float

    @property
    def name(self) -> str:
        return f"cells={self.cells}, coarseness={self.coarseness:g}"


LADDER = tuple(
    Steps(cells=cells, coarseness=coarseness)
    for cells, coarseness in (
        # Fewer cells cost more usefulness than coarser leaves do, for the same gain.
        *((64, each) for each in (0.0, 0.2, 0.35, 0.5, 0.7, 1.0, 1.2, 1.4)),
        *((32, 1.7), (16, 2.0)),
    )
)
"""The strengths that export tries, the mildest first."""

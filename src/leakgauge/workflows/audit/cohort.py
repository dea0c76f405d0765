"""Who takes part in an audit, and who is scored."""

from dataclasses import dataclass

import numpy as np

from leakgauge.core.arrays import Ints, Mask
from leakgauge.core.records import Records
from leakgauge.core.seeds import stream
from leakgauge.data.overlap import Overlap, find_overlap
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import deal, sample
from leakgauge.models.layout import block_sizes

# A holdout is never sampled below this, since the threshold needs it.
_FEWEST_HOLDOUT = 1000


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """Positions refer to the data set's rows unless stated.

    Attributes:
        member: For every row, whether the target trained on it.
        rows: The rows that references may train on, shuffled, so that nothing downstream can
            read membership from the order.
        pool: The records at `rows`.
        scored: The positions in `pool` that the attacks score.
        unused_holdout: Holdout rows set aside so that the references have the target's size.
    """

    member: Mask
    overlap: Overlap
    rows: Ints
    pool: Records
    scored: Ints
    unused_holdout: int

    @property
    def scored_rows(self) -> Ints:
        return self.rows[self.scored]

    @property
    def truth(self) -> Mask:
        """Whether each scored record is a member. Attacks never get this."""
        return self.member[self.scored_rows]


def assemble(data: Dataset, *, references: int, seed: int) -> Cohort:
    records = data.records
    if len(data.sizes) == 1:
        member = deal(records.y, 2, stream(seed, "split")) == 0
    else:
        member = np.arange(len(records)) < data.sizes[0]
    overlap = find_overlap(records, member, stream(seed, "overlap"))

    members = np.flatnonzero(member)
    holdout = np.flatnonzero(~member & ~overlap.left_out)
    room = (max(block_sizes(references)) - 1) * len(members)
    kept = sample(holdout, max(room, _FEWEST_HOLDOUT), stream(seed, "holdout"))
    rows = stream(seed, "pool").permutation(np.concatenate([members, kept]))
    return Cohort(
        member=member,
        overlap=overlap,
        rows=rows,
        pool=records.take(rows),
        scored=np.flatnonzero(~overlap.left_out[rows]),
        unused_holdout=len(holdout) - len(kept),
    )

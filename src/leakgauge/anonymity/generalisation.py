"""Reach k-anonymity by local recoding: only rows in groups that are too small are changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.anonymity.columns import OrderedValues
from leakgauge.anonymity.measures import (
    EquivalenceClasses,
    count_pairs,
    first_occurrences,
    joint_codes,
)
from leakgauge.stats.arrays import Floats, Ints, Mask

_WORK = 2_000_000_000  # coordinates compared, which sets the size of a block
_BLOCK_POINTS = (32, 4096)
_BATCH_CELLS = 150_000  # stays in the processor's cache
_SPREAD_SAMPLE = 128


def k_member_clusters(points: Floats, weights: Ints, caps: Floats, k: int) -> Ints:
    """Cluster the points so that each cluster weighs at least `k`, and return each point's.

    Greedy k-member clustering (Byun et al. 2007) loses little but takes quadratic time. So the
    points are first cut into blocks, as in Mondrian (LeFevre et al. 2006), and it runs on many
    blocks at once.

    The weights are below `k` and add up to at least `k`. The distance between two points is the sum
    of their differences, each at most its `caps`.
    """
    most = int(np.clip(_WORK // points.size, *_BLOCK_POINTS))
    # A cluster is known by one of its points.
    found = np.empty(len(points), np.int64)
    blocks = []
    for block in _blocks(points, weights, caps, k, most):
        if len(block) > most or weights[block].sum() < 2 * k:
            found[block] = block[0]
        else:
            blocks.append(block)
    blocks.sort(key=len)
    step = max(1, _BATCH_CELLS // (most * len(caps)))
    for start in range(0, len(blocks), step):
        _grow_clusters(blocks[start : start + step], points, weights, caps, k, found)
    return found


def _blocks(points: Floats, weights: Ints, caps: Floats, k: int, most: int) -> Iterator[Ints]:
    pending: list[Ints] = [np.arange(len(points))]
    while pending:
        block = pending.pop()
        halves = _split_block(block, points, weights, caps, k) if len(block) > most else ()
        if halves:
            pending += halves
        else:
            yield block


def _split_block(
    block: Ints, points: Floats, weights: Ints, caps: Floats, k: int
) -> Sequence[Ints]:
    """Cut across the axis of widest spread, between two values if that is near enough to even."""
    sample = points[block[:: len(block) // _SPREAD_SAMPLE + 1]]
    others = (np.roll(sample, len(sample) // part, axis=0) for part in (2, 5))
    axis = np.argmax(sum(np.minimum(np.abs(sample - other), caps).sum(axis=0) for other in others))
    block = block[np.argsort(points[block, axis], kind="stable")]
    left = np.cumsum(weights[block])
    lighter = np.minimum(left, left[-1] - left)[:-1]
    clean = np.diff(points[block, axis]) > 0
    clean &= lighter >= max(k, left[-1] / 32)
    cut = int(np.argmax(lighter * clean if clean.any() else lighter))
    return (block[: cut + 1], block[cut + 1 :]) if lighter[cut] >= k else ()


def _grow_clusters(
    blocks: Sequence[Ints], points: Floats, weights: Ints, caps: Floats, k: int, found: Ints
) -> None:
    """Start a cluster far from the last, and add whatever widens it least until it is full."""
    each, size = np.arange(len(blocks)), len(blocks[-1])
    index = np.stack([np.resize(block, size) for block in blocks])
    real = np.arange(size) < np.array([len(block) for block in blocks])[:, None]
    x = np.ascontiguousarray(points[index].transpose(0, 2, 1))
    weight, free = weights[index] * real, real.copy()
    left, held = weight.sum(axis=1), np.zeros(len(blocks), np.int64)
    seed = np.zeros(len(blocks), np.int64)
    # For each axis and point, the distance to the nearest member of the growing cluster.
    gap = np.minimum(np.abs(x - x[:, :, :1]), caps[:, None])
    step = np.empty_like(x)
    while (active := (held > 0) | (left >= k)).any():
        new = held == 0
        cost = gap.sum(axis=1) * np.where(new, -1, 1).astype(x.dtype)[:, None]
        pick = np.where(free, cost, np.inf).argmin(axis=1)
        chosen = index[each, pick]
        seed = np.where(new, chosen, seed)
        found[chosen[active]] = seed[active]
        free[each[active], pick[active]] = False
        taken = weight[each, pick] * active
        left, held = left - taken, held + taken
        held[held >= k] = 0
        gap[new] = caps[:, None]
        np.abs(np.subtract(x, x[each, :, pick][:, :, None], out=step), out=step)
        np.minimum(gap, step, out=gap)
    # Too few are left for a cluster of their own, so each joins its nearest neighbour's.
    placed = real & ~free
    while (active := free.any(axis=1)).any():
        pick = free.argmax(axis=1)
        cost = np.minimum(np.abs(x - x[each, :, pick][:, :, None]), caps[:, None]).sum(axis=1)
        nearest = np.where(placed, cost, np.inf).argmin(axis=1)
        found[index[each, pick][active]] = found[index[each, nearest][active]]
        free[each, pick] = False


MOST_SUPPRESSED = 0.05
_MOST_LISTED = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneralisedColumn:
    """A column after generalising.

    Attributes:
        cells: One for each row that is kept.
        changed: How many of them are no longer a single value.
        loss: The mean share of the column's other values that a cell could now stand for.
    """

    cells: pa.Array
    changed: int
    loss: float


def generalise(
    scales: Sequence[OrderedValues], person: Ints | None, k: int
) -> tuple[Mask, list[GeneralisedColumn]]:
    """Generalise columns until every group has `k` people. Return the rows kept and the columns.

    A person's rows are treated as one, or else their linked rows would tell more than any of them.
    """
    whose = np.arange(len(scales[0].codes)) if person is None else person
    history = EquivalenceClasses(joint_codes(scale.codes for scale in scales), person).histories()[
        0
    ]
    weights, point = np.bincount(history), joint_codes([history[whose]])
    one = first_occurrences(point)
    weights = weights[history[whose[one]]]
    rare, keep = weights < k, np.ones(len(point), bool)
    places = np.column_stack([_coordinates(scale)[scale.codes[one]] for scale in scales])
    caps = np.array([_distance_cap(scale) for scale in scales], np.float32)

    clusters = np.full(len(weights), -1)
    if weights[rare].sum() >= k:
        clusters[rare] = k_member_clusters(places[rare], weights[rare], caps, k)
    elif rare[point].mean() <= MOST_SUPPRESSED:
        keep = ~rare[point]
    else:
        # Too few to hide among themselves and too many to lose: they join the cheapest group.
        apart = np.minimum(np.abs(places - places[rare].mean(axis=0)), caps).sum(axis=1)
        clusters[rare] = clusters[np.where(rare, np.inf, apart * weights).argmin()] = 0
    of_row = clusters[point][keep]
    at = np.flatnonzero(of_row >= 0)
    groups = joint_codes([of_row[at]]) if len(at) else at
    return keep, [_recode(scale, scale.codes[keep], at, groups) for scale in scales]


def _coordinates(scale: OrderedValues) -> Floats:
    """Return each value's position on an axis. Categories and the missing value lie far apart."""
    places = np.arange(len(scale.raw), dtype=np.float32)
    places[: scale.ranked] /= max(scale.ranked - 1, 1)
    places[scale.ranked :] += 1
    return places


def _distance_cap(scale: OrderedValues) -> float:
    """Return the most that two values of this column can add to the distance between rows."""
    if scale.order != "none":
        return 1
    return 1 / max(min(len(scale.raw) - 1, _MOST_LISTED), 1)


def _recode(scale: OrderedValues, codes: Ints, at: Ints, groups: Ints) -> GeneralisedColumn:
    """Give the rows `at` the label of their group."""
    # One spelling for each value, so that 39 and 39.0 make one group for any other program too.
    if not len(at):
        return GeneralisedColumn(cells=scale.raw.take(codes), changed=0, loss=0)
    group, value, _ = count_pairs(groups, codes[at])
    count = np.bincount(group)
    ends = np.cumsum(count)
    gap = value[ends - 1] >= scale.known
    low, high = value[ends - count], value[np.maximum(ends - 1 - gap, ends - count)]
    text = pc.utf8_trim_whitespace(scale.raw)
    text = pc.if_else(np.arange(len(text)) < scale.known, text, "missing")

    listed = pa.LargeListArray.from_arrays(np.append(0, ends), text.take(value))
    labels = _concatenate("{", pc.binary_join(listed, pa.scalar(" or ", text.type)), "}")
    spans = _concatenate("[", text.take(low), " to ", text.take(high), "]")
    spans = pc.if_else(gap, _concatenate("{", spans, " or missing}"), spans)
    many = count > _MOST_LISTED
    # A list of a few bands is easier to read than a range of them.
    spanned = (high < scale.ranked) & (many if scale.order == "bands" else low < high)
    labels = pc.if_else(spanned, spans, pc.if_else(many, "*", labels))
    covered = np.where(spanned, high - low + 1 + gap, np.where(many, len(text), count))
    choice = codes.astype(np.int64)
    choice[at] = np.where(count[groups] > 1, len(text) + groups, codes[at])
    return GeneralisedColumn(
        cells=pa.concat_arrays([scale.raw, labels]).take(choice),
        changed=int((count[groups] > 1).sum()),
        loss=float((covered[groups] - 1).sum() / max(len(text) - 1, 1) / len(codes)),
    )


def _concatenate(*parts: str | pa.Array) -> pa.Array:
    typed = (pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in (*parts, ""))
    return pc.binary_join_element_wise(*typed)

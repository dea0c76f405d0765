"""Squeezers as detectors: an input is flagged if squeezing it changes the answer much.

After Xu, Evans and Qi (2018). The network answers unflagged inputs as they are.
"""

import math
from functools import partial

import torch
from torch import Tensor

from leakgauge.attacks.evasion import unseen
from leakgauge.attacks.evasion.view import View
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Row
from leakgauge.core.seeds import subseed
from leakgauge.workflows.robustness.sample import Sample
from leakgauge.workflows.robustness.trial import Trial, allowed, attempt

KINDS = ("smoothing", "bit-depth")
FALSE_ALARMS = 0.05
_RIVALS = 2
_METRICS = ("false_alarm_rate", "static_detection_rate", "detection_rate")


def threshold(scores: Tensor) -> float | None:
    """A new clean record exceeds it with a chance of at most `FALSE_ALARMS`."""
    rank = math.ceil(round((len(scores) + 1) * (1 - FALSE_ALARMS), 9))
    return float(scores.kthvalue(rank).values) if rank <= len(scores) else None


def detector_row(
    plain: Trial, squeezed: Trial, view: View, sample: Sample, others: Tensor, seed: int
) -> Row:
    """`view` is of the undefended network, and `others` are clean points that are not in it."""
    network, behind = plain.contender.exposed, squeezed.contender.exposed
    how = squeezed.contender.how

    def scores(points: Tensor) -> Tensor:
        return unseen.change(network.answers(points).double(), behind.answers(points).double())

    def fools(points: Tensor) -> Tensor:
        return plain.clean & ~network.is_correct(points, view.y)

    if not len(others) or (limit := threshold(scores(others))) is None:
        needed = 2 * round(1 / FALSE_ALARMS)
        missing = Estimate.missing("Too few holdout records to set a threshold.", needed=needed)
        return Row(name=how.name, metrics=dict.fromkeys(_METRICS, missing))

    crafts = [partial(unseen.both_sure, behind=behind, rank=at) for at in range(_RIVALS)]
    crafts.append(partial(unseen.both_alike, behind=behind))
    tries = [attempt(craft, view, plain.clean, subseed(seed, "detector")) for craft in crafts]
    tries += [*plain.crafted.values(), *squeezed.crafted.values()]
    if how.kind == "bit-depth":
        tries += [allowed(view, unseen.on_grid(view, each, int(how.setting))) for each in tries]
    fooled, missed = torch.zeros(2, len(view.y), dtype=torch.bool)
    for points in tries:
        wrong = fools(points)
        fooled, missed = fooled | wrong, missed | (wrong & (scores(points) <= limit))
    static = plain.crafted["pgd"]
    rates = (
        sample.rate(scores(view.points) > limit),
        sample.rate(scores(static) > limit, fools(static)),
        sample.rate(~missed, fooled),
    )
    return Row(
        name=how.name,
        metrics=dict(zip(_METRICS, rates, strict=True)),
        note=f"Flags a change of over {limit:.3g} in the probabilities (L1), set on "
        f"{len(others):,} other records",
    )

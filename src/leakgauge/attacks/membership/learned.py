"""A scorer that learns from the references how membership moves a model's outputs.

The attacker can train the target's recipe, and queries the target on every candidate record.
Each reference plays the target in turn, while the other blocks tell how a record behaves in and
out of training. Unlike LiRA, this assumes no shape for those distributions. It costs the
reference models, a search for neighbours and a small boosted fit.
"""

import numpy as np

from leakgauge.attacks.membership import lira, rmia
from leakgauge.attacks.membership.view import View
from leakgauge.core.arrays import Values


def inputs(view: View) -> list[Values]:
    logit = view.targets["logit"]
    inside, outside = view.references.in_and_out("logit")
    return [
        logit,
        inside.mean,
        outside.mean,
        inside.variance,
        outside.variance,
        logit - inside.mean,
        logit - outside.mean,
        inside.mean - outside.mean,
        rmia.ratio(view),
        lira.online(view),
        lira.offline(view),
        view.labels,
        *_neighbourhood(view),
    ]


def _neighbourhood(view: View) -> list[Values]:
    """What the target says about similar records.

    An outsider next to a member looks like a member too, but then the neighbour stands out even
    more. These inputs let the scorer tell which of the two moved the model.
    """
    index, distance = view.neighbours.index, view.neighbours.distance
    weight = (distance + 0.1 * np.median(distance[:, 0]) + 1e-9) ** -3.0
    weight /= weight.sum(axis=1, keepdims=True)
    alike = view.labels[index] == view.labels[:, None]
    inside, outside = view.references.in_and_out("confidence")
    surprise = (view.targets["confidence"] - (inside.mean + outside.mean) / 2)[:, index]
    with_it, against = ((surprise * weight * side).sum(axis=-1) for side in (alike, ~alike))
    return [
        distance[:, 0],
        distance.mean(axis=1),
        (weight * alike).sum(axis=1),
        (weight * np.where(alike, outside.mean[index], 1 - outside.mean[index])).sum(axis=1),
        with_it,
        against,
        with_it - against,
        np.where(alike[:, 0], 1, -1) * surprise[:, :, 0],
    ]

"""A scorer that learns from the references how membership moves a record's output.

The attacker can train the target's recipe. Each reference plays the target in turn, while the
other blocks tell how the record behaves in and out of training. Unlike LiRA, this assumes no
shape for those distributions. It costs the reference models and a small boosted fit.
"""

from collections.abc import Iterator

import numpy as np

from leakgauge.attacks.membership import boosted, lira, rmia
from leakgauge.attacks.membership.view import References, Scorer, View, rehearsals
from leakgauge.core.arrays import Floats, Ints


def train(references: References, labels: Ints, seed: int) -> Scorer:
    inputs, answers = zip(
        *((_inputs(view), known) for view, known in rehearsals(references, labels)), strict=True
    )
    score = boosted.fit(
        np.concatenate(inputs), np.concatenate(answers), rounds=60, leaves=24, seed=seed
    )
    practised = len(references.blocks) - 1
    return lambda view: np.mean([score(_inputs(v)) for v in _thinned(view, practised)], axis=0)


def _thinned(view: View, blocks: int) -> Iterator[View]:
    """The view with as many blocks as in practice, in each way of leaving one out."""
    references = view.references
    if len(references.blocks) == blocks:
        yield view
        return
    for block in references.blocks:
        fewer = references.models(references.block != block)
        yield View(targets=view.targets, references=fewer, labels=view.labels)


def _inputs(view: View) -> Floats:
    logit = view.targets["logit"]
    inside, outside = view.references.in_and_out("logit")
    return boosted.table(
        [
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
        ]
    )

"""Membership inference by a classifier that is trained on the reference models' outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from leakgauge.attacks.membership import lira, rmia
from leakgauge.attacks.membership.view import MembershipView, Scorer, rehearsal, rehearsals
from leakgauge.data.neighbours import Neighbours
from leakgauge.data.splits import sample_rows, stratified_unit_folds
from leakgauge.models.signals import WHITE_BOX, label_signals
from leakgauge.runtime.parallel import run_in_threads
from leakgauge.stats.arrays import Floats, Ints, Values
from leakgauge.stats.seeds import stream, subseed


@dataclass(frozen=True, kw_only=True)
class AttackClassifier:
    """An attack model: gradient boosting that learns to tell members from non-members.

    Attributes:
        inputs: Columns that vary by target, by record or by both.
        calibrated: Whether the inputs draw on the references.
        examples: The most examples (records times references) worth fitting on.
    """

    inputs: Callable[[MembershipView], Sequence[Values]]
    calibrated: bool
    rounds: int
    leaves: int
    examples: int

    def train(self, view: MembershipView, seed: int, jobs: int | None) -> tuple[Scorer, Floats]:
        """Fit on the references. Return a scorer, and the scores with each reference as target.

        One classifier is fitted on each half of the records and rehearsed on the other half.
        """
        rng = stream(seed, "scorer folds")
        fold = stratified_unit_folds(view.labels, view.units, 2, rng)
        halves = [np.flatnonzero(fold == half) for half in (0, 1)]
        most = self.examples // len(view.references)
        fits = [partial(self._fit, view, sample_rows(rows, most, rng), seed) for rows in halves]
        classifiers = run_in_threads(fits, jobs)

        def rehearse(block: int) -> Floats:
            table = self._table(rehearsal(view, block))
            scores = np.empty(table.shape[:-1])
            for classifier, rows in zip(classifiers, reversed(halves), strict=True):
                scores[:, rows] = _log_odds(classifier, table[:, rows])
            return scores

        def without(real: MembershipView, block: int) -> Floats:
            """Score with one block fewer, as in rehearsal."""
            table = self._table(replace(real, references=real.references.without(block)))
            return np.asarray(np.mean([_log_odds(each, table) for each in classifiers], axis=0))

        def scorer(real: MembershipView) -> Floats:
            blocks = real.references.blocks[: None if self.calibrated else 1]
            scores = run_in_threads([partial(without, real, block) for block in blocks], jobs)
            return np.asarray(np.mean(scores, axis=0))

        blocks = view.references.blocks
        return scorer, np.concatenate(run_in_threads([partial(rehearse, b) for b in blocks], jobs))

    def _table(self, view: MembershipView) -> Floats:
        """The inputs by target, record and column."""
        return np.stack(np.broadcast_arrays(*self.inputs(view)), axis=-1, dtype=np.float64)

    def _fit(self, view: MembershipView, rows: Ints, seed: int) -> HistGradientBoostingClassifier:
        table = np.concatenate([self._table(practice)[:, rows] for practice, _ in rehearsals(view)])
        return HistGradientBoostingClassifier(
            max_iter=self.rounds,
            learning_rate=8 / self.rounds,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=40,
            l2_regularization=5.0,
            early_stopping=False,
            random_state=subseed(seed, "scorer"),
        ).fit(table.reshape(-1, table.shape[-1]), view.references.included[:, rows].ravel())


def _log_odds(classifier: HistGradientBoostingClassifier, table: Floats) -> Floats:
    flat = classifier.decision_function(table.reshape(-1, table.shape[-1]))
    return np.asarray(flat).reshape(table.shape[:-1])


def shadow_features(view: MembershipView) -> list[Values]:
    """Return the inputs of the shadow-model attack (Shokri et al. 2017): outputs and label.

    The attacker can train the target's recipe, and teaches a classifier what its outputs look like
    for members and for others. One classifier that is told the class stands in for one per class.
    It costs the reference models and a small boosted fit.
    """
    outputs = (view.targets[name] for name in view.references.signals if name not in WHITE_BOX)
    return [*outputs, view.labels]


def calibrated_features(view: MembershipView) -> list[Values]:
    """Return the inputs of the learned attack: the target's outputs against the references'.

    The attacker can train the target's recipe, and queries the target on every candidate record.
    Each reference plays the target in turn, while the other blocks tell how a record behaves in and
    out of training. Unlike LiRA, this assumes no shape for those distributions. It costs the
    reference models, a search for neighbours and a small boosted fit.
    """
    ratio, distance = lira.online(view), lira.offline(view)
    columns = [
        *_against_references(view, view.main),
        rmia.ratio(view),
        ratio,
        distance,
        view.labels,
    ]
    # One label among many may leak alone, and the sum would drown it.
    columns += [lira.online(view, name) for name in label_signals(view.references.signals)]
    if view.neighbours is not None:
        columns += _neighbourhood(view, view.neighbours)
    if "gradient" in view.targets:
        columns += [*_against_references(view, "sensitivity"), lira.gradient_norm(view)]
    if "stability" in view.targets:
        columns += [*_against_references(view, "stability"), lira.online(view, "stability")]
    if (units := view.units).grouped:
        # A person's other records move this one's output too.
        others = [units.total(score)[:, units.codes] - score for score in (ratio, distance)]
        columns += [units.sizes[units.codes], *others]
    return columns


def _towards_label(view: MembershipView) -> Floats:
    """The sign that makes a rise in a regression's residual mean "nearer the label"."""
    return np.where(view.references.in_and_out("residual")[1].mean > 0, -1.0, 1.0)


def _against_references(view: MembershipView, signal: str) -> list[Values]:
    inside, outside = view.references.in_and_out(signal)
    sign = _towards_label(view) if signal == "residual" else 1.0
    value, mean_in, mean_out = (sign * v for v in (view.targets[signal], inside.mean, outside.mean))
    columns = [value, mean_in, mean_out, inside.variance, outside.variance]
    columns += [value - mean_in, value - mean_out, mean_in - mean_out]
    if signal == "residual":
        columns += [value / (mean_out - 1e-9), mean_in / (mean_out - 1e-9)]
    return columns


def _neighbourhood(view: MembershipView, neighbours: Neighbours) -> list[Values]:
    """What the target says about similar records.

    An outsider next to a member looks like a member too, but then the neighbour stands out even
    more. These inputs let the scorer tell which of the two moved the model.
    """
    index, distance = neighbours.index, neighbours.distance
    weight = (distance + 0.1 * np.median(distance[:, 0]) + 1e-9) ** -3.0
    weight /= weight.sum(axis=1, keepdims=True)
    signal = "residual" if view.regression else "confidence"
    inside, outside = view.references.in_and_out(signal)
    # How far the target has moved towards each record's label, and whether a neighbour's label
    # pulls the model the same way as the record's own.
    pull = view.targets[signal] - (inside.mean + outside.mean) / 2
    if view.regression:
        sign = _towards_label(view)
        pull, alike, expected = pull * sign, sign[index] == sign[:, None], outside.mean[index]
        expected = expected * sign[:, None]
    else:
        alike = view.labels[index] == view.labels[:, None]
        expected = np.where(alike, outside.mean[index], 1 - outside.mean[index])
    with_it, against = ((pull[:, index] * (weight * side)).sum(axis=-1) for side in (alike, ~alike))
    return [
        distance[:, 0],
        distance.mean(axis=1),
        (weight * alike).sum(axis=1),
        (weight * expected).sum(axis=1),
        with_it,
        against,
        with_it - against,
        np.where(alike[:, 0], 1, -1) * pull[:, index[:, 0]],
    ]

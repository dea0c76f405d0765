"""Holding the truth while a partner's attacks on the labels are chosen and scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.attacks.vertical import labels
from leakgauge.attacks.vertical.solving import Equations
from leakgauge.core import intervals, quality
from leakgauge.core.arrays import Floats, Ints
from leakgauge.core.estimate import Estimate
from leakgauge.core.seeds import stream, subseed
from leakgauge.core.units import Units
from leakgauge.crypto.products import MAX_VALUE
from leakgauge.federated.vertical.linear import Linear, whole_residuals
from leakgauge.workflows.vertical.training import Run

MOST_KNOWN = 3000
# Above this leverage, more than half of what is solved for a person is their own residual.
_SINGLED_OUT = 0.5


@dataclass(frozen=True)
class Groups:
    """Training people: those the attacker knows, those that choose its attack, and the rest."""

    known: Ints
    choosing: Ints
    scored: Ints

    @classmethod
    def of(cls, people: int, most: int, seed: int) -> "Groups":
        size = min(people // 4, most)
        return cls(*np.split(stream(seed, "vertical attack").permutation(people), [size, 2 * size]))


@dataclass(frozen=True)
class Reading:
    """How well one partner reads the labels."""

    partner: str
    attack: str
    known: int
    metrics: dict[str, Estimate]


def auc_of(scores: Floats, y: Ints, level: float = intervals.LEVEL) -> Estimate:
    return quality.auc(scores, y, Units.of(None, len(y)), level)


def errors_removed(attack: Estimate, control: Estimate) -> Estimate:
    """The share of the control's errors that the attack avoids, from their AUCs or accuracies.

    Where the control is nearly always right, even reading everything adds only a few points.
    """
    perfect = Estimate(value=1, low=1, high=1, n=None)
    errors = (intervals.difference(perfect, each) for each in (attack, control))
    return intervals.reduction(*errors).model_copy(update={"n": attack.n})


def worst_of(partners: Sequence[Mapping[str, Estimate]]) -> dict[str, Estimate]:
    """Each metric's largest value and bounds, so that a limit must hold for every partner."""

    def largest(each: list[Estimate]) -> Estimate:
        top = max(each, key=lambda one: np.inf if one.value is None else one.value)
        if top.low is None:
            return top
        low, high = max(one.low or 0 for one in each), max(one.high or 0 for one in each)
        return top.model_copy(update={"low": low, "high": high})

    return {name: largest([metrics[name] for metrics in partners]) for name in partners[0]}


def read_labels(run: Run, *, sums_only: bool) -> list[Reading]:
    """By each partner, worst first. With `sums_only` it sees no more than encryption shows it."""
    level = intervals.corrected(len(run.cast.partners))
    readings = [_read(run, name, sums_only, level) for name in run.cast.partners]
    return sorted(readings, key=lambda each: -(each.metrics["excess_auc"].high or 0))


def _read(run: Run, name: str, sums_only: bool, level: float) -> Reading:
    terms, y, gradients = run.terms, run.people.y, _gradients(run, name, sums_only)
    x, own = run.cast.partners[name].own.x, run.trained.scores[name]
    sent = np.vstack(list(run.cast.received[name].sent.values()))
    noise = run.settings.noise(y[: terms.training], terms.classes)
    view = labels.View(
        x=x, own=own, sent=sent, gradients=gradients, classes=terms.classes, noise=noise
    )
    leverage = gradients.leverage if isinstance(gradients, Equations) else np.ones(terms.training)
    groups = Groups.of(terms.training, MOST_KNOWN, terms.seed)
    given = view, groups.known, y[groups.known], subseed(terms.seed, "label attack")
    anyone, training = dict(labels.on_anyone(*given)), dict(labels.on_training(*given))
    everything, rows, scored = training | anyone, groups.choosing, groups.scored

    def hits(attack: str, people: Ints) -> int:
        return int((everything[attack][people].argmax(axis=1) == y[people]).sum())

    def best(attacks: dict[str, Floats]) -> str:
        areas = {key: auc_of(each[rows], y[rows]).value or 0 for key, each in attacks.items()}
        return max(attacks, key=lambda key: (areas[key], hits(key, rows)))

    # The attack that ranks people best need not guess the most labels, so each figure has its own.
    attack, guesser = best(everything), max(everything, key=lambda key: hits(key, rows))
    inside = auc_of(everything[attack][scored], y[scored], level)
    outside = auc_of(anyone[best(anyone)][terms.training :], y[terms.training :], level)
    metrics = {
        "auc": inside,
        "holdout_auc": outside,
        "excess_auc": intervals.difference(inside, outside),
        "errors_removed": errors_removed(inside, outside),
        "accuracy": intervals.proportion(hits(guesser, scored), len(scored), level=level),
    }
    # A residual with a guarantee's noise on it no longer gives the label away.
    if run.settings.ledger is None:
        metrics["isolated"] = Estimate.exact(int((leverage > _SINGLED_OUT).sum()), terms.training)
    return Reading(name, attack, len(groups.known), metrics)


def _gradients(run: Run, name: str, sums_only: bool) -> Floats | Equations:
    terms, learner = run.terms, run.cast.partners[name].own.learner
    batches = list(run.cast.received[name].batches.values())
    if not sums_only:
        return np.concatenate(batches, axis=1)
    assert isinstance(learner, Linear)
    columns = [learner.whole_columns(rows).astype(np.float64) for rows in terms.batches]
    if not terms.encrypted:
        # The encrypted product is exact, so a run in the clear gives the very same sums.
        batches = [x.T @ whole_residuals(r, terms) for x, r in zip(columns, batches, strict=True)]
    return Equations.of(columns, [sums * (terms.bound / MAX_VALUE) for sums in batches])

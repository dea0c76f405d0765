"""The finding `label_leakage`: label inference by a partner in vertical federated learning."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leakgauge.attacks import vertical
from leakgauge.attacks.vertical import GradientEquations
from leakgauge.commands.shared.report_text import threat_model
from leakgauge.commands.vertical.training import TrainingPlan, VerticalRun, train_comparison
from leakgauge.crypto.products import MAX_VALUE
from leakgauge.errors import quote
from leakgauge.evaluation import utility
from leakgauge.federated.vertical.bottom_model import LinearBottomModel, quantise_residuals
from leakgauge.messages import Message, commas, sentences
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, FindingTable, Row
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units

MOST_KNOWN = 3000
# Above this leverage, more than half of what is solved for a person is their own residual.
_SINGLED_OUT = 0.5
_ATTACK_NAMES = {
    "own_part": "vertical.labels.attack.own_part",
    "own_columns": "vertical.labels.attack.own_columns",
    "first_gradient": "vertical.labels.attack.first_gradient",
    "mean_gradient": "vertical.labels.attack.mean_gradient",
    "last_gradient": "vertical.labels.attack.last_gradient",
    "solved": "vertical.labels.attack.solved",
    "everything": "vertical.labels.attack.everything",
}


@dataclass(frozen=True)
class AttackSplit:
    """Training people: those the attacker knows, those that choose its attack, and the rest."""

    known: Ints
    choosing: Ints
    scored: Ints

    @classmethod
    def of(cls, people: int, most: int, seed: int) -> "AttackSplit":
        size = min(people // 4, most)
        return cls(*np.split(stream(seed, "vertical attack").permutation(people), [size, 2 * size]))


@dataclass(frozen=True)
class LabelAttackResult:
    """How well one partner reads the labels."""

    partner: str
    attack: str
    known: int
    metrics: dict[str, Estimate]


def auc_of(scores: Floats, y: Ints, level: float = intervals.LEVEL) -> Estimate:
    return utility.auc(scores, y, Units.of(None, len(y)), level)


def errors_removed(attack: Estimate, control: Estimate) -> Estimate:
    """The share of the control's errors that the attack avoids, from their AUCs or accuracies.

    Where the control is nearly always right, even reading everything adds only a few points.
    """
    perfect = Estimate(value=1, low=1, high=1, n=None)
    errors = (intervals.difference(perfect, each) for each in (attack, control))
    return intervals.reduction(*errors).model_copy(update={"n": attack.n})


def worst_metrics(partners: Sequence[Mapping[str, Estimate]]) -> dict[str, Estimate]:
    """Each metric's largest value and bounds, so that a limit must hold for every partner."""

    def largest(each: list[Estimate]) -> Estimate:
        top = max(each, key=lambda one: np.inf if one.value is None else one.value)
        if top.low is None:
            return top
        low, high = max(one.low or 0 for one in each), max(one.high or 0 for one in each)
        return top.model_copy(update={"low": low, "high": high})

    return {name: largest([metrics[name] for metrics in partners]) for name in partners[0]}


def attack_labels(run: VerticalRun, *, sums_only: bool) -> list[LabelAttackResult]:
    """Run label inference as each partner, and return the results with the worst leak first.

    With `sums_only` a partner sees each batch's summed gradient, as under encryption, and not each
    person's.
    """
    level = intervals.bonferroni_level(len(run.cast.partners))
    results = [_attack_as_partner(run, name, sums_only, level) for name in run.cast.partners]
    return sorted(results, key=lambda each: -(each.metrics["excess_auc"].high or 0))


def _attack_as_partner(
    run: VerticalRun, name: str, sums_only: bool, level: float
) -> LabelAttackResult:
    terms, y, gradients = run.terms, run.people.y, _received_gradients(run, name, sums_only)
    x, own = run.cast.partners[name].own.x, run.trained.scores[name]
    sent = np.vstack(list(run.cast.received[name].sent.values()))
    noise = run.settings.noise(y[: terms.training], terms.classes)
    view = vertical.PartnerView(
        x=x, own=own, sent=sent, gradients=gradients, classes=terms.classes, noise=noise
    )
    leverage = (
        gradients.leverage if isinstance(gradients, GradientEquations) else np.ones(terms.training)
    )
    groups = AttackSplit.of(terms.training, MOST_KNOWN, terms.seed)
    given = view, groups.known, y[groups.known], subseed(terms.seed, "label attack")
    anyone, training = (
        dict(vertical.infer_from_model(*given)),
        dict(vertical.infer_from_gradients(*given)),
    )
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
    return LabelAttackResult(name, Message(_ATTACK_NAMES[attack]), len(groups.known), metrics)


def _received_gradients(run: VerticalRun, name: str, sums_only: bool) -> Floats | GradientEquations:
    terms, learner = run.terms, run.cast.partners[name].own.learner
    batches = list(run.cast.received[name].batches.values())
    if not sums_only:
        return np.concatenate(batches, axis=1)
    assert isinstance(learner, LinearBottomModel)
    columns = [learner.whole_columns(rows).astype(np.float64) for rows in terms.batches]
    if not terms.encrypted:
        # The encrypted product is exact, so a run in the clear gives the very same sums.
        batches = [
            x.T @ quantise_residuals(r, terms) for x, r in zip(columns, batches, strict=True)
        ]
    return GradientEquations.of(columns, [sums * (terms.bound / MAX_VALUE) for sums in batches])


TITLE = Message("vertical.labels.title")
NOTABLE = 0.02
"""An excess that is clearly above this gives a warning, even within the limit."""
_SMALL_BATCH, _EPSILON = 32, 1.0


@dataclass(frozen=True)
class _Protection:
    """What stands between a partner and the labels in one run. The default is nothing.

    Attributes:
        batch_size: None if there is one batch, or the model is a split network.
    """

    encrypted: bool = False
    epsilon: float | None = None
    split_network: bool = False
    batch_size: int | None = None

    @classmethod
    def of(cls, run: VerticalRun, encrypted: bool) -> Self:
        split = run.terms.model == "split"
        batch_size = run.terms.batch_size if run.terms.batches[1:] and not split else None
        return cls(encrypted, run.settings.epsilon, split, batch_size)

    @property
    def name(self) -> Message:
        parts = [Message("vertical.protection.split_network")] if self.split_network else []
        if self.encrypted:
            parts.append(Message("vertical.protection.encrypted"))
        elif self.epsilon is None:
            parts.append(Message("vertical.protection.none"))
        if self.epsilon is not None:
            parts.append(Message("vertical.protection.noise", epsilon=self.epsilon))
        if self.batch_size:
            parts.append(Message("vertical.protection.batch", size=self.batch_size))
        return commas(parts)


def label_finding(
    run: VerticalRun, policy: Policy, works: Control, progress: Progress, compare: bool
) -> Finding:
    """Build the finding from the worst partner's attack.

    `works` is the control from the joint model's utility. `compare` adds rows for runs that are
    retrained under other protections.
    """
    progress(ProgressStep("Attacking the labels"))
    results = attack_labels(run, sums_only=run.terms.encrypted)
    worst, own = results[0], _Protection.of(run, run.terms.encrypted)
    metrics = worst.metrics
    rows = {
        own: _protection_row(
            own, run, worst, Message("vertical.labels.note.this_run"), headline=True
        )
    }
    rows |= _comparison_rows(run, own, progress) if compare else {}
    by_partner = [Row(name=r.partner, metrics=r.metrics, note=r.attack) for r in results]
    partners = FindingTable(
        id="partners", title=Message("vertical.labels.by_partner"), rows=by_partner
    )
    return build_finding(
        judge(
            "label_leakage",
            worst_metrics([result.metrics for result in results]),
            policy,
            controls=[
                _readable_control(worst),
                *_isolation_controls(results, run),
                _attack_control(rows.get(_Protection())),
            ],
            shared_controls=[works],
        ),
        steps={
            "fail": [Message("vertical.labels.protect")],
            "inconclusive": [Message("vertical.more_people")],
        },
        title=TITLE,
        summary=Message(
            "vertical.labels.summary",
            partner=quote(worst.partner),
            auc=described(metrics["auc"], "number"),
            holdout_auc=described(metrics["holdout_auc"], "number"),
            excess=described(metrics["excess_auc"], "number"),
        ),
        meaning=Message("vertical.labels.meaning", accuracy=described(metrics["accuracy"])),
        protected_unit="person",
        threat_model=label_threat_model(run, worst.known),
        rows=list(rows.values()),
        rows_title=Message("vertical.labels.rows_title"),
        rows_note=Message("vertical.labels.rows_note"),
        tables=[partners] if results[1:] else [],
        not_tested=[
            Message("vertical.labels.not_tested.malicious"),
            Message("vertical.labels.not_tested.collusion"),
            Message("vertical.labels.not_tested.other_columns"),
            Message("vertical.labels.not_tested.lattices"),
        ],
    )


def label_threat_model(run: VerticalRun, known: int | None = None) -> dict[str, str]:
    """Describe the partner as an attacker that knows the labels of `known` training people."""
    sees = Message(
        "vertical.labels.threat.sees_encrypted"
        if run.terms.encrypted
        else "vertical.labels.threat.sees_clear",
        steps=run.terms.steps,
    )
    noise = Message("vertical.labels.threat.noisy") if run.settings.ledger else None
    return threat_model(
        attacker=Message("vertical.labels.threat.attacker"),
        sees=sentences(sees, noise),
        knows=Message("vertical.labels.threat.knows_labels", people=known)
        if known
        else Message("vertical.labels.threat.knows"),
        wants=Message("vertical.labels.threat.wants"),
        unit=Message("vertical.one_person"),
    )


def _protection_row(
    protection: _Protection,
    run: VerticalRun,
    result: LabelAttackResult,
    note: str,
    *,
    headline: bool = False,
) -> Row:
    held_out = slice(run.terms.training, None)
    metrics = {key: result.metrics[key] for key in ("auc", "excess_auc", "accuracy")}
    metrics["task_auc"] = auc_of(run.outputs[held_out], run.people.y[held_out])
    note = sentences(note, Message("vertical.labels.note.strongest", attack=result.attack))
    return Row(name=protection.name, metrics=metrics, note=note, headline=headline)


def _comparison_rows(
    run: VerticalRun, own: _Protection, progress: Progress
) -> dict[_Protection, Row]:
    cases = (
        (None, None, False),
        (_SMALL_BATCH, None, True),
        (None, None, True),
        (None, _EPSILON, True),
    )
    rows: dict[_Protection, Row] = {}
    for done, (batch, epsilon, encrypted) in enumerate(cases):
        progress(ProgressStep("Comparing protections", done, len(cases)))
        settings = TrainingPlan(
            protect="none",
            param={"batch_size": batch} if batch else {},
            batch_guard=not batch,
            epsilon=epsilon,
            seed=run.terms.seed,
            imitating=encrypted,
        )
        other = train_comparison(run.people, settings)
        if (protection := _Protection.of(other, encrypted)) in {own, *rows}:
            continue
        widest = max(other.trained.inputs[partner] for partner in other.cast.partners)
        guard = settings.guard(run.people.y[: other.terms.training])
        refused = encrypted and other.terms.batch_size < guard.needed(widest)
        note = Message("vertical.labels.note.refused") if refused else ""
        result = attack_labels(other, sums_only=encrypted)[0]
        rows[protection] = _protection_row(protection, other, result, note)
    return rows


def _readable_control(result: LabelAttackResult) -> Control:
    """Note whether the attack's AUC on training people exceeds the holdout's by over `NOTABLE`."""
    control = partial(
        Control, code="labels_readable", title=Message("vertical.labels.readable.title")
    )
    excess = result.metrics["excess_auc"]
    figure = described(excess, "number")
    if excess.below(NOTABLE):
        message = Message("vertical.labels.readable.holds", excess=figure, notable=NOTABLE)
        return control(outcome="holds", message=message)
    if not excess.above(NOTABLE):
        message = Message("vertical.labels.readable.too_few", excess=figure, notable=NOTABLE)
        return control(outcome="not_tested", message=message)
    return control(
        outcome="noted",
        message=Message(
            "vertical.labels.readable.noted",
            excess=figure,
            partner=quote(result.partner),
            accuracy=described(result.metrics["accuracy"]),
        ),
        remedy=Message("vertical.labels.readable.remedy"),
    )


def _isolation_controls(results: list[LabelAttackResult], run: VerticalRun) -> Iterator[Control]:
    """Note how many people the batch sums single out, in an encrypted run without DP noise."""
    if not run.terms.encrypted or run.settings.ledger:
        return
    count = max(int(result.metrics["isolated"].value or 0) for result in results)
    yield Control(
        code="isolated_people",
        title=Message("vertical.labels.isolated.title"),
        outcome="noted" if count else "holds",
        message=Message("vertical.labels.isolated.noted", people=count)
        if count
        else Message("vertical.labels.isolated.holds"),
        remedy=Message("vertical.labels.isolated.remedy") if count else "",
    )


def _attack_control(unprotected: Row | None) -> Control:
    """Check that the attack reads nearly all labels in an unprotected run, if there was one."""
    control = partial(
        Control, code="attack_failed", title=Message("vertical.labels.attack_works.title")
    )
    if unprotected is None:
        return control(
            outcome="not_tested", message=Message("vertical.labels.attack_works.not_tested")
        )
    read = unprotected.metrics["accuracy"]
    message = Message("vertical.labels.attack_works.message", accuracy=described(read))
    return control(outcome="raised" if read.below(0.99) else "holds", message=message)

"""The finding `robustness` and its controls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from leakgauge.attacks.evasion.suite import ATTACKS
from leakgauge.commands.robustness.evaluation import (
    FALSE_ALARMS,
    STATIC,
    TRANSFER,
    EvasionResult,
    RecordSample,
    held_against_all,
)
from leakgauge.data.records import Records
from leakgauge.errors import quote
from leakgauge.messages import Message, sentences
from leakgauge.models.torch.hardening import ADVERSARIAL, NONE
from leakgauge.models.torch.unit_scaler import ValueRange
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, percent, setting
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Axis, Control, Curve, Finding, FindingTable, Plot, Row
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.intervals import bonferroni_level, proportion

# Of the attacked records: a difference that is clearly above this is material.
_MATERIAL = 0.05
_FEWEST_IN_CLASS = 10
_NO_GRADIENT = ("bit-depth", "jpeg")


def masking(trials: Sequence[EvasionResult]) -> Iterator[Control]:
    """A defence only hides gradients if most of what it seems to gain goes once it is known."""
    control = partial(
        Control, code="gradient_masking", title=Message("robustness.gradient_masking.title")
    )
    raised = False
    for trial in trials:
        flat = any(how.kind in _NO_GRADIENT for how in trial.contender.exposed.squeezers)
        # An attack that follows a gradient of 0 leaves every record as it was.
        seems = trial.clean if flat else trial.held[STATIC]
        base = 0.0 if trial is trials[0] else _share(trials[0].robust)
        lasting = _share(trial.robust) - base >= (_share(seems) - base) / 2
        if _material(seems & ~trial.robust) and not lasting:
            raised = True
            yield control(
                outcome="noted",
                message=Message(
                    "robustness.gradient_masking.no_gradient"
                    if flat
                    else "robustness.gradient_masking.misleading",
                    network=_called(trial),
                    apparent=percent(_share(seems)),
                    robust=percent(_share(trial.robust)),
                ),
                remedy=Message("robustness.gradient_masking.remedy"),
            )
    if not raised:
        yield control(outcome="holds", message=Message("robustness.gradient_masking.holds"))


def attacks_work(
    trials: Sequence[EvasionResult], headline: EvasionResult, spare: float
) -> Iterator[Control]:
    """`spare` is the share of the headline's robust records that could fall within its limit."""
    control = partial(
        Control, code="attack_failed", title=Message("robustness.attack_failed.title")
    )
    faults = [(t, fault) for t in trials if (fault := _fault(t, spare if t is headline else 1))]
    for trial, fault in faults:
        yield control(
            outcome="raised" if trial is headline else "noted",
            message=fault,
            remedy=Message("robustness.attack_failed.remedy"),
        )
    if not faults:
        yield control(outcome="holds", message=Message("robustness.attack_failed.holds"))


def learned(useful: Finding) -> Control:
    """A good ranking is not enough here: a constant answer is robust at any radius."""
    control = partial(Control, code="underfit", title=Message("robustness.underfit.title"))
    accuracy, guess = useful.metrics["accuracy"], useful.rows[-1].metrics["accuracy"].value or 0
    if accuracy.above(guess):
        message = Message(
            "robustness.underfit.holds", accuracy=described(accuracy), guess=percent(guess)
        )
        return control(outcome="holds", message=message)
    return control(
        outcome="raised",
        message=Message(
            "robustness.underfit.raised", accuracy=described(accuracy), guess=percent(guess)
        ),
        remedy=Message("robustness.underfit.remedy"),
    )


def weak_classes(trial: EvasionResult, attacked: RecordSample, records: Records) -> Control:
    """A common class can carry the figure, while the rare one that matters is lost."""
    control = partial(Control, code="weak_class", title=Message("robustness.weak_class.title"))
    assert records.classes is not None
    y, robust = torch.tensor(records.y[attacked.rows]), trial.robust
    present = y.unique().tolist()
    rates = {at: attacked.rate(robust, y == at, bonferroni_level(len(present))) for at in present}
    rates = {at: rate for at, rate in rates.items() if (rate.n or 0) >= _FEWEST_IN_CLASS}
    few = Message("robustness.weak_class.too_few", fewest=_FEWEST_IN_CLASS)
    if weak := [at for at, rate in rates.items() if rate.below(_share(robust) / 2)]:
        weakest = min(weak, key=lambda at: rates[at].value or 0)
        return control(
            outcome="noted",
            message=Message(
                "robustness.weak_class.noted",
                label=quote(records.classes.tolist()[weakest]),
                robust=described(rates[weakest]),
                overall=percent(_share(robust)),
            ),
            remedy=Message("robustness.weak_class.remedy"),
        )
    if len(rates) < 2:
        return control(outcome="not_tested", message=few)
    return control(outcome="holds", message=sentences(Message("robustness.weak_class.holds"), few))


def _fault(trial: EvasionResult, spare: float) -> Message | None:
    """Say why the attacks may have overstated this network's robustness, if they may have."""
    network, stuck = _called(trial), int(trial.stuck.sum())
    if (draws := trial.contender.exposed.draws) > 1:
        return Message("robustness.attack_failed.random", network=network, draws=draws)
    if _material(trial.stuck) or stuck > spare * len(trial.stuck):
        return Message(
            "robustness.attack_failed.stuck", network=network, stuck=stuck, records=len(trial.stuck)
        )
    others = {name: held for name, held in trial.held.items() if name != "square"}
    if _material(missed := held_against_all(others) & ~trial.robust):
        return Message(
            "robustness.attack_failed.search", network=network, records=int(missed.sum())
        )
    return None


def _material(hits: Tensor) -> bool:
    return proportion(int(hits.sum()), len(hits)).above(_MATERIAL)


def _share(hits: Tensor) -> float:
    return int(hits.sum()) / len(hits)


def _called(trial: EvasionResult) -> Message:
    if trial.contender.how.kind == NONE:
        return Message("robustness.network.undefended")
    return Message("robustness.network.defended", defence=_name(trial))


_NOTES = {
    **{name: attack.note for name, attack in ATTACKS.items()},
    STATIC: Message("robustness.attack.static"),
    TRANSFER: Message("robustness.attack.transfer"),
}


@dataclass(frozen=True, kw_only=True)
class RobustnessResult:
    """What was measured.

    Attributes:
        trials: The undefended network's comes first.
        right: For each trial's defence by name, the clean answers on the whole holdout.
        span: The values that 0 and 1 stand for. None where each column's range does.
    """

    trials: Sequence[EvasionResult]
    right: Mapping[str, Tensor]
    holdout: RecordSample
    attacked: RecordSample
    detectors: Sequence[Row]
    radius: float
    span: ValueRange | None

    @property
    def candidates(self) -> Sequence[EvasionResult]:
        """Limits apply to what the user is left with: the saved network, or their own as given."""
        return [each for each in self.trials[1:] if each.contender.product] or self.trials[:1]

    @property
    def best(self) -> EvasionResult:
        return max(
            self.candidates,
            key=lambda trial: (int(trial.robust.sum()), int(self.right[_name(trial)].sum())),
        )

    def metrics(self, trial: EvasionResult, level: float = intervals.LEVEL) -> dict[str, Estimate]:
        return {
            "accuracy": self.holdout.rate(self.right[_name(trial)], level=level),
            "static_accuracy": self.attacked.rate(trial.held[STATIC], level=level),
            "robust_accuracy": self.attacked.rate(trial.robust, level=level),
        }


def robustness_finding(
    evidence: RobustnessResult, others: Sequence[Control], policy: Policy
) -> Finding:
    """`others` are the controls on the data and on what the best network has learned."""
    best, trials, choices = evidence.best, evidence.trials, len(evidence.candidates)
    metrics = evidence.metrics(best, intervals.bonferroni_level(choices))
    rows = [
        Row(name=_name(t), metrics=evidence.metrics(t), note=t.contender.note, headline=t is best)
        for t in trials
    ]
    tables = [*_detectors(evidence), *(_attacks(evidence, trial) for trial in trials)]
    spare = _spare(metrics["robust_accuracy"], policy)
    checks = [*masking(trials), *attacks_work(trials, best, spare), *others]
    untried = all(trial.contender.how.kind != ADVERSARIAL for trial in trials)
    compare = [Message("robustness.next.compare")] if untried else []
    mend = [Message("robustness.next.mend"), *compare]
    return build_finding(
        judge("robustness", metrics, policy, controls=checks),
        steps={"measured": compare, "fail": compare, "inconclusive": mend},
        title=Message("robustness.title"),
        summary=_summary(evidence, metrics),
        meaning=Message("robustness.meaning"),
        next_steps=_next_steps(evidence),
        threat_model=_threat_model(evidence.radius, evidence.span),
        rows=rows,
        rows_title=Message("robustness.defences.title"),
        rows_note=sentences(
            Message(
                "robustness.defences.note",
                holdout=len(evidence.holdout.rows),
                attacked=len(evidence.attacked.rows),
            ),
            Message("robustness.defences.widened", choices=choices) if choices > 1 else None,
        ),
        tables=tables,
        plots=[_plot(evidence)],
        not_tested=[
            Message("robustness.not_tested.privacy"),
            Message("robustness.not_tested.other_changes"),
            Message("robustness.not_tested.poisoning"),
        ],
    )


def _spare(robust: Estimate, policy: Policy) -> float:
    """The share of the robust records that could fall before a pass is lost. 1 without a pass."""
    bound = policy.of("robustness").get("robust_accuracy")
    if bound and bound.min and robust.low and robust.low >= bound.min:
        return 1 - bound.min / robust.low
    return 1.0


def _name(trial: EvasionResult) -> str:
    return trial.contender.how.name


def _threat_model(radius: float, span: ValueRange | None) -> dict[str, str]:
    change = Message("robustness.threat.change_columns", radius=radius)
    if span is not None:
        change = Message("robustness.threat.change_range", radius=radius, low=span[0], high=span[1])
    return {
        Message("robustness.threat.key.attacker"): Message("robustness.threat.attacker"),
        Message("robustness.threat.key.sees"): Message("robustness.threat.sees"),
        Message("robustness.threat.key.can_change"): change,
        Message("robustness.threat.key.at_stake"): Message("robustness.threat.at_stake"),
    }


def _summary(evidence: RobustnessResult, metrics: Mapping[str, Estimate]) -> Message:
    best, radius = evidence.best, evidence.radius
    robust, clean = described(metrics["robust_accuracy"]), percent(metrics["accuracy"].value or 0)
    if best.contender.how.kind == NONE:
        headline = Message(
            "robustness.summary.undefended", robust=robust, radius=radius, clean=clean
        )
    else:
        headline = Message(
            "robustness.summary.defended",
            defence=_name(best),
            robust=robust,
            radius=radius,
            clean=clean,
        )
    shares = [_robust_share(evidence, trial) for trial in evidence.trials if trial is not best]
    return sentences(
        headline, Message("robustness.summary.others", shares=shares) if shares else None
    )


def _robust_share(evidence: RobustnessResult, trial: EvasionResult) -> Message:
    share = percent(evidence.attacked.rate(trial.robust).value or 0)
    if trial.contender.how.kind == NONE:
        return Message("robustness.summary.share_undefended", share=share)
    return Message("robustness.summary.share_defended", share=share, defence=_name(trial))


def _next_steps(evidence: RobustnessResult) -> list[str]:
    steps, best = list[str](), evidence.best.contender
    if not best.product and len(evidence.trials) > 1:
        steps.append(Message("robustness.next.as_given"))
    if best.product and best.how.kind != NONE:
        steps.append(Message("robustness.next.audit"))
    return steps


def _attacks(evidence: RobustnessResult, trial: EvasionResult) -> FindingTable:
    rows = [
        Row(
            name=name,
            metrics={"attacked_accuracy": evidence.attacked.rate(held)},
            note=_NOTES[name],
        )
        for name, held in trial.held.items()
    ]
    note = ""
    if trial.contender.exposed.squeezers:
        note = Message("robustness.attacks.bpda")
    elif trial.contender.how.temperature != 1:
        note = Message("robustness.attacks.temperature")
    title = Message("robustness.attacks.title_undefended")
    if trial.contender.how.kind != NONE:
        title = Message("robustness.attacks.title_defended", defence=_name(trial))
    return FindingTable(id=f"attacks:{_name(trial)}", title=title, note=note, rows=rows)


def _detectors(evidence: RobustnessResult) -> list[FindingTable]:
    table = FindingTable(
        id="detectors",
        title=Message("robustness.detectors.title"),
        note=Message("robustness.detectors.note", false_alarms=setting(FALSE_ALARMS)),
        rows=list(evidence.detectors),
    )
    return [table] if table.rows else []


def _plot(evidence: RobustnessResult) -> Plot:
    curves = []
    for trial in evidence.trials:
        rates = [evidence.attacked.rate(held) for held in trial.curve.values()]
        banded = trial is evidence.best or trial is evidence.trials[0]
        curves.append(
            Curve(
                name=_name(trial),
                role="headline"
                if trial is evidence.best
                else "control"
                if banded
                else "comparison",
                x=[round(radius, 10) for radius in trial.curve],
                y=[rate.value or 0 for rate in rates],
                low=[rate.low or 0 for rate in rates] if banded else None,
                high=[rate.high or 0 for rate in rates] if banded else None,
            )
        )
    return Plot(
        title=Message("robustness.plot.title"),
        kind="line",
        x_label=Message("robustness.plot.radius"),
        y_label=Message("robustness.plot.accuracy"),
        curves=curves,
        y=Axis(unit="rate"),
    )

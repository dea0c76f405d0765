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
    all_of,
)
from leakgauge.data.records import Records
from leakgauge.errors import quote
from leakgauge.models.torch.hardening import ADVERSARIAL, NONE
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
    control = partial(Control, code="gradient_masking", title="Is it more than hidden gradients?")
    raised = False
    for trial in trials:
        flat = any(how.kind in _NO_GRADIENT for how in trial.contender.exposed.squeezers)
        # An attack that follows a gradient of 0 leaves every record as it was.
        seems = trial.clean if flat else trial.held[STATIC]
        base = 0.0 if trial is trials[0] else _share(trials[0].robust)
        lasting = _share(trial.robust) - base >= (_share(seems) - base) / 2
        if _material(seems & ~trial.robust) and not lasting:
            raised = True
            why = "It has no gradient, so it" if flat else "It"
            yield control(
                outcome="noted",
                message=f"{_called(trial)} hides gradients, and its weak points remain. "
                f"{why} seems to keep {percent(_share(seems))} under a plain gradient attack, but "
                f"keeps {percent(_share(trial.robust))} against an attacker who knows it.",
                remedy="Go by robust_accuracy, and prefer adversarial-training.",
            )
    if not raised:
        message = "No network owes most of its apparent robustness to gradients that mislead."
        yield control(outcome="holds", message=message)


def attacks_work(
    trials: Sequence[EvasionResult], headline: EvasionResult, spare: float
) -> Iterator[Control]:
    """`spare` is the share of the headline's robust records that could fall within its limit."""
    control = partial(Control, code="attack_failed", title="Do the attacks work?")
    faults = [(t, fault) for t in trials if (fault := _fault(t, spare if t is headline else 1))]
    for trial, fault in faults:
        yield control(
            outcome="raised" if trial is headline else "noted",
            message=f"{_called(trial)} may be far less robust than measured: {fault}.",
            remedy="Raise --iterations, or remove rounding and other steps without a gradient from "
            "the network.",
        )
    if not faults:
        yield control(
            outcome="holds",
            message="Without a radius the gradient attack is not stuck, and no attack without "
            "gradients does clearly better than those with them.",
        )


def learned(useful: Finding) -> Control:
    """A good ranking is not enough here: a constant answer is robust at any radius."""
    control = partial(Control, code="underfit", title="Did the network learn something?")
    accuracy, guess = useful.metrics["accuracy"], useful.rows[-1].metrics["accuracy"].value or 0
    figures = f"{described(accuracy)}, against {percent(guess)} for always the commonest class"
    if accuracy.above(guess):
        return control(outcome="holds", message=f"Its accuracy is {figures}.")
    return control(
        outcome="raised",
        message="The network is not clearly better than a constant answer, which no input can "
        f"move: its accuracy is {figures}.",
        remedy="Raise --param epochs, lower --radius, or check the labels.",
    )


def weak_classes(trial: EvasionResult, attacked: RecordSample, records: Records) -> Control:
    """A common class can carry the figure, while the rare one that matters is lost."""
    control = partial(Control, code="weak_class", title="Does the figure hold for each class?")
    assert records.classes is not None
    y, robust = torch.tensor(records.y[attacked.rows]), trial.robust
    present = y.unique().tolist()
    rates = {at: attacked.rate(robust, y == at, bonferroni_level(len(present))) for at in present}
    rates = {at: rate for at, rate in rates.items() if (rate.n or 0) >= _FEWEST_IN_CLASS}
    few = f"Classes with under {_FEWEST_IN_CLASS} attacked records or people are not tested."
    if weak := [at for at, rate in rates.items() if rate.below(_share(robust) / 2)]:
        weakest = min(weak, key=lambda at: rates[at].value or 0)
        return control(
            outcome="noted",
            message=f"Of the class {quote(records.classes.tolist()[weakest])}, at most "
            f"{described(rates[weakest])} stay right, against {percent(_share(robust))} overall.",
            remedy="If an attacker would aim at that class, do not go by robust_accuracy.",
        )
    if len(rates) < 2:
        return control(outcome="not_tested", message=few)
    return control(outcome="holds", message=f"None keeps clearly under half of it. {few}")


def _fault(trial: EvasionResult, spare: float) -> str:
    if trial.contender.exposed.draws > 1:
        return (
            "its answers are random, and the figures are for the mean of "
            f"{trial.contender.exposed.draws} of them, while an attacker can ask until one is wrong"
        )
    if _material(trial.stuck) or int(trial.stuck.sum()) > spare * len(trial.stuck):
        return (
            f"even without a radius, the gradient attack fails on {int(trial.stuck.sum())} of "
            f"{len(trial.stuck)} records"
        )
    others = {name: held for name, held in trial.held.items() if name != "square"}
    if _material(missed := all_of(others) & ~trial.robust):
        return f"a short random search breaks {int(missed.sum())} records that gradients do not"
    return ""


def _material(hits: Tensor) -> bool:
    return proportion(int(hits.sum()), len(hits)).above(_MATERIAL)


def _share(hits: Tensor) -> float:
    return int(hits.sum()) / len(hits)


def _called(trial: EvasionResult) -> str:
    how = trial.contender.how
    return "The network" if how.kind == NONE else f"The network with {how.name}"


_NOTES = {
    **{name: attack.note for name, attack in ATTACKS.items()},
    STATIC: "fgsm and pgd on the network's own softmax, without any preprocessing",
    TRANSFER: "All inputs that were crafted for the undefended network",
}


@dataclass(frozen=True, kw_only=True)
class RobustnessResult:
    """What was measured.

    Attributes:
        trials: The undefended network's comes first.
        right: For each trial's defence by name, the clean answers on the whole holdout.
        scale: What 0 and 1 stand for, in words.
    """

    trials: Sequence[EvasionResult]
    right: Mapping[str, Tensor]
    holdout: RecordSample
    attacked: RecordSample
    detectors: Sequence[Row]
    radius: float
    scale: str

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
    widened = f" The headline's intervals allow for choosing the best of {choices} defences."
    untried = all(trial.contender.how.kind != ADVERSARIAL for trial in trials)
    compare = [f"Compare a built-in network with --defence {ADVERSARIAL}."] if untried else []
    mend = ["Mend what the warnings name, or attack more --records.", *compare]
    return build_finding(
        judge("robustness", metrics, policy, controls=checks),
        steps={"measured": compare, "fail": compare, "inconclusive": mend},
        title="Integrity under crafted inputs",
        summary=_summary(evidence, metrics),
        meaning="These are upper bounds: a stronger attack may find more. They are about wrong "
        "answers, and say nothing about the privacy of the training data.",
        next_steps=_next_steps(evidence),
        threat_model={
            "attacker": "Someone who submits an input and wants a wrong answer.",
            "sees": "The weights, the defence and its settings.",
            "can change": f"Each value by up to {evidence.radius:g} (L∞), where {evidence.scale}",
            "at stake": "The integrity of the answers. No secret is sought.",
        },
        rows=rows,
        rows_title="Defences",
        rows_note=f"Clean accuracy is on {len(evidence.holdout.rows):,} holdout records, and the "
        f"attacks on {len(evidence.attacked.rows):,} of them. A record counts as robust if it is "
        "right as it is and under every attack. Off the chosen radius, the plot rests on pgd and "
        f"pgd-margin alone.{widened if choices > 1 else ''}",
        tables=tables,
        plots=[_plot(evidence)],
        not_tested=[
            "Privacy: what the network gives away about its training data",
            "Changes of other kinds, such as patches, rotations or another category",
            "Poisoned training data",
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


def _with(trial: EvasionResult) -> str:
    return "with no defence added" if trial.contender.how.kind == NONE else f"with {_name(trial)}"


def _summary(evidence: RobustnessResult, metrics: Mapping[str, Estimate]) -> str:
    defended = evidence.best.contender.how.kind != NONE
    text = (
        f"{f'With {_name(evidence.best)}, the' if defended else 'The'} network keeps at most "
        f"{described(metrics['robust_accuracy'])} of its answers right when each value may change "
        f"by {evidence.radius:g}, against {percent(metrics['accuracy'].value or 0)} when clean."
    )
    others = [
        f"{percent(evidence.attacked.rate(trial.robust).value or 0)} {_with(trial)}"
        for trial in evidence.trials
        if trial is not evidence.best
    ]
    return f"{text} It keeps {', '.join(others)}." if others else text


def _next_steps(evidence: RobustnessResult) -> list[str]:
    steps, best = [], evidence.best.contender
    if not best.product and len(evidence.trials) > 1:
        steps.append(
            "The headline and any limit are about the network as it was given. To hold a defence "
            "to a limit, build it into the network and test that."
        )
    if best.product and best.how.kind != NONE:
        steps.append(
            "Hardening can raise what a network gives away about its training data. Before "
            "release, run leakgauge audit with the saved model as --model."
        )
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
        note = "Gradients are taken through the preprocessing, or past it where it has none (BPDA)."
    elif trial.contender.how.temperature != 1:
        note = "The attacker divides the logits by the temperature."
    return FindingTable(
        id=f"attacks:{_name(trial)}", title=f"Attacks {_with(trial)}", note=note, rows=rows
    )


def _detectors(evidence: RobustnessResult) -> list[FindingTable]:
    note = (
        "An input to the undefended network is flagged if squeezing it changes the probabilities "
        f"more than for all but {setting(FALSE_ALARMS)} of other clean records. Detection counts "
        "the records that an attack got a wrong answer for. Against an attacker who knows the "
        "detector, a record is caught only if every such input is flagged; that is an upper bound."
    )
    table = FindingTable(
        id="detectors", title="As detectors", note=note, rows=list(evidence.detectors)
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
        title="Accuracy against radius",
        kind="line",
        x_label="Radius (L∞, inputs from 0 to 1)",
        y_label="Robust accuracy, at most",
        curves=curves,
        y=Axis(unit="rate"),
    )

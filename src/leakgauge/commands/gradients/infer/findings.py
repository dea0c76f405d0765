"""The findings `gradient_inference` and `mutual_information`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from leakgauge.commands.gradients.infer.evaluation import (
    CLIENTS,
    SAMPLES,
    SERVER_RATES,
    DefenceEvaluation,
    DefenceResult,
    LeakageAfterRounds,
    training_rounds,
)
from leakgauge.commands.gradients.infer.experiment import MAX_WEIGHTS, InferenceExperiment
from leakgauge.commands.gradients.infer.records import quote_name
from leakgauge.commands.gradients.infer.sampling import InferenceGame
from leakgauge.commands.gradients.network import AuditedNetwork
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.errors import InputError, quote
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.federated.horizontal.defences import UpdateDefence
from leakgauge.messages import Message, sentences
from leakgauge.report.builder import Judgement, build_finding, judge
from leakgauge.report.formatting import described, percent
from leakgauge.report.policy import Policy
from leakgauge.report.schema import (
    Axis,
    Control,
    Curve,
    Finding,
    FindingTable,
    Plot,
    ProtectedUnit,
    Row,
    Status,
    worst,
)
from leakgauge.stats import information
from leakgauge.stats.epsilon import DELTA
from leakgauge.stats.estimate import Estimate

# An AUC this near to guessing counts as resisting.
RESISTED = 0.6
_UNITS = {
    "record": "infer.unit.record",
    "person": "infer.unit.person",
    "client": "infer.unit.client",
}


def _rounds(count: int) -> Message:
    return Message("infer.rounds", count=count)


def _setting(outcome: DefenceResult) -> Message:
    defence, rounds = outcome.defence, _rounds(outcome.last.rounds)
    if type(defence) is UpdateDefence:
        return Message("infer.setting.undefended", rounds=rounds)
    return Message("infer.setting.defended", defence=quote(defence.name), rounds=rounds)


def protected_unit(study: InferenceExperiment) -> ProtectedUnit:
    if study.question.target not in ("attribute", "membership"):
        return "client"
    by_person = study.pool.records.person is not None and study.pool.secret is None
    return "person" if by_person else "record"


def threat_model(study: InferenceExperiment, game: InferenceGame) -> dict[str, str]:
    pool, sharing = study.pool, study.sender.scene.sharing
    people = pool.records.person is not None
    sees = Message("infer.threat.sees", sees=sharing.sees, count=study.question.rounds)
    knows = sentences(
        Message(
            "infer.threat.knows_same_data" if pool.own.all() else "infer.threat.knows_shadow_file",
            records=len(pool.lesson) + len(pool.check),
        ),
        Message("infer.threat.no_shared_person" if people else "infer.threat.no_shared_record"),
        None if game.victims.known is None else Message("infer.threat.holds_records"),
    )
    wants, batch = game.asks, game.make_up
    if pool.secret is not None:
        wants = Message(
            "infer.threat.wants_input" if pool.inputs else "infer.threat.wants_hidden",
            question=wants,
        )
        batch = sentences(batch, Message("infer.batch.different_people") if people else None)
    plays = Message("infer.threat.plays", plays=len(game.victims), victims=len(game.victims.units))
    return {
        Message("gradients.key.attacker"): sharing.attacker,
        Message("gradients.key.sees"): sees,
        Message("gradients.key.knows"): knows,
        Message("gradients.key.wants"): wants,
        Message("gradients.key.batch"): batch,
        Message("gradients.key.plays"): plays,
        Message("gradients.key.unit"): Message(_UNITS[protected_unit(study)]),
    }


def summary(game: InferenceGame, outcome: DefenceResult) -> Message:
    auc = described(outcome.attack["auc_adaptive"], "number")
    return Message("infer.summary", question=game.asks, setting=_setting(outcome), auc=auc)


def meaning(game: InferenceGame, outcomes: Sequence[DefenceResult]) -> Message:
    parts = []
    if (tpr := outcomes[0].attack[f"{TPR_1}_adaptive"].value) is not None:
        parts.append(
            Message(
                "infer.meaning.finds_value", share=percent(tpr), value=quote_name(game.names[1])
            )
            if len(game.names) == 2
            else Message("infer.meaning.finds_any", share=percent(tpr))
        )
    if aucs := [
        Message(
            "infer.meaning.defence_auc",
            defence=each.defence.name,
            auc=each.attack["auc_adaptive"].value or 0,
        )
        for each in outcomes[1:]
    ]:
        parts.append(Message("infer.meaning.other_defences", aucs=aucs))
    return sentences(*parts)


def standing(outcome: DefenceResult, undefended: DefenceResult) -> str:
    """What the defence does, and whether it has a proof or only a record."""
    auc, about = outcome.attack["auc_adaptive"], outcome.defence.about
    if outcome is undefended:
        return about
    if outcome.epsilons:
        return sentences(about, Message("infer.defences.proven"))
    if auc.above(RESISTED):
        return sentences(about, Message("infer.defences.broken"))
    if auc.below(RESISTED) and undefended.attack["auc_adaptive"].above(RESISTED):
        return sentences(about, Message("infer.defences.resisted"))
    return sentences(about, Message("infer.defences.unsettled"))


def rows_note(study: InferenceExperiment, outcomes: Sequence[DefenceResult]) -> Message:
    note = Message(
        "infer.defences.note",
        training_rounds=training_rounds(study),
        clients=CLIENTS,
        rates=len(SERVER_RATES),
    )
    if not any(outcome.epsilons for outcome in outcomes):
        return note
    rounds = _rounds(study.question.rounds)
    return sentences(note, Message("infer.defences.epsilon", delta=DELTA, rounds=rounds))


def next_steps(outcomes: Sequence[DefenceResult]) -> list[str]:
    if not outcomes[0].attack["auc_adaptive"].above(RESISTED):
        return []
    for outcome in outcomes:
        if outcome.epsilons and outcome.attack["auc_adaptive"].below(RESISTED):
            return [Message("infer.next.weigh", defence=outcome.defence.name, auc=RESISTED)]
    return [Message("infer.next.compare")]


def not_tested(study: InferenceExperiment, *, widths: bool) -> list[str]:
    gaps: list[str] = [Message("infer.not_tested.malicious"), Message("infer.not_tested.stages")]
    if not widths:
        gaps.append(Message("infer.not_tested.widths"))
    if study.question.target in ("property", "distribution"):
        gaps.append(Message("infer.not_tested.sites"))
    return gaps


BATCH, WIDTH, ROUNDS = "batch_size", "width", "rounds"
"""The settings that a plot varies."""
_PLOT_TITLES = {
    BATCH: "infer.plot.batch_size.title",
    WIDTH: "infer.plot.width.title",
    ROUNDS: "infer.plot.rounds.title",
}
_PLOT_AXES = {
    BATCH: "infer.plot.batch_size.axis",
    WIDTH: "infer.plot.width.axis",
    ROUNDS: "infer.plot.rounds.axis",
}
_BATCHES = (1, 4, 16, 64)


def variations(
    study: InferenceExperiment, subject: AuditedNetwork
) -> dict[tuple[str, int], RoundSimulator]:
    """The scene of each point. Those that are the audited one are that very object."""
    scene, design = study.sender.scene, subject.design
    sharing, scenes = scene.sharing, dict[tuple[str, int], RoundSimulator]()
    for size in _BATCHES:
        scenes[BATCH, size] = replace(scene, sharing=replace(sharing, batch_size=size))
    scenes[BATCH, sharing.batch_size] = scene
    if design and design.depth:
        records = study.pool.records.take(np.flatnonzero(study.pool.own))
        for width in (design.width // 16, design.width // 4, design.width * 2):
            if width > 1 and scene.size * (width / design.width) ** 2 <= MAX_WEIGHTS:
                other = replace(subject, design=replace(design, width=width))
                scenes[WIDTH, width] = RoundSimulator.of(other, records, sharing)
        scenes[WIDTH, design.width] = scene
    return scenes


def point(
    study: InferenceExperiment, scene: RoundSimulator, defence: UpdateDefence
) -> Estimate | None:
    """None where the data cannot fill such batches, or the network cannot train on them."""
    try:
        stage = study.smaller(rounds=1, scene=scene).stage()
        duel = DefenceEvaluation.of(stage, stage.aimed(defence))
    except InputError:
        return None
    return duel.answers(duel.picks(1)[0]).auc()


def against(axis: str, points: Mapping[tuple[str, int], Estimate | None], name: str) -> list[Plot]:
    known = {x: auc for (kind, x), auc in points.items() if kind == axis and auc is not None}
    return _auc_plot(axis, [_curve(name, "headline", known)])


def _curves_by_round(
    outcomes: Sequence[DefenceResult], figure: Callable[[LeakageAfterRounds], Estimate]
) -> list[Curve]:
    return [
        _curve(
            outcome.defence.name,
            "comparison" if at else "headline",
            {level.rounds: figure(level) for level in outcome.growth},
        )
        for at, outcome in enumerate(outcomes)
    ]


def _curve(
    name: str, role: Literal["headline", "comparison"], points: Mapping[int, Estimate]
) -> Curve:
    rows = [(x, e.value, e.low, e.high) for x, e in sorted(points.items()) if e.value is not None]
    x, y, low, high = np.array(rows, dtype=float).reshape(-1, 4).T.tolist()
    return Curve(name=name, role=role, x=x, y=y, low=low, high=high)


def _auc_plot(axis: str, curves: Sequence[Curve]) -> list[Plot]:
    """Plot the attack's AUC, with a line for guessing."""
    at = sorted({x for curve in curves if len(curve.x) > 1 for x in curve.x})
    guessing = Curve(name=Message("infer.plot.guessing"), role="control", x=at, y=[0.5] * len(at))
    return _plot(axis, Message("infer.plot.auc"), [*curves, guessing])


def _plot(axis: str, y_label: Message, curves: Sequence[Curve]) -> list[Plot]:
    """Return one plot, or none if there is no line to draw."""
    if not (drawn := [curve for curve in curves if len(curve.x) > 1]):
        return []
    title, x_label = Message(_PLOT_TITLES[axis]), Message(_PLOT_AXES[axis])
    x = Axis(unit="count", log=True)
    return [Plot(title=title, kind="line", x_label=x_label, y_label=y_label, curves=drawn, x=x)]


_MetricsOf = Callable[[DefenceResult], Mapping[str, Estimate]]


def inference_finding(
    study: InferenceExperiment,
    game: InferenceGame,
    outcomes: Sequence[DefenceResult],
    undefended: DefenceResult,
    *,
    plots: Sequence[Plot],
    controls: Sequence[Control],
    widths: bool,
    policy: Policy,
) -> Finding:
    """The first of `outcomes` gives the headline."""
    headline = outcomes[0]
    metrics = {"auc": headline.attack["auc_adaptive"], TPR_1: headline.attack[f"{TPR_1}_adaptive"]}
    metrics |= {"control_auc": headline.control} | _only(headline.informed, "auc_informed")
    metrics |= headline.errors | _only(headline.usefulness.metrics, "accuracy", "r2")
    rows = _rows(
        outcomes,
        lambda o: (
            o.attack | _only(o.usefulness.metrics, "accuracy", "r2") | _only(o.epsilons, "epsilon")
        ),
        lambda o: standing(o, undefended),
    )
    tables = [
        _table(
            "proofs",
            Message("infer.table.proofs.title"),
            Message("infer.table.proofs.note", records=game.touched),
            _rows(outcomes, lambda o: o.epsilons | _only(o.usefulness.metrics, "epsilon_training")),
        ),
        _table(
            "informed",
            Message("infer.table.informed.title"),
            Message("infer.table.informed.note"),
            _rows(outcomes, lambda o: o.informed),
        ),
        _table(
            "estimates",
            Message("infer.table.estimates.title"),
            Message("infer.table.estimates.note"),
            _rows(outcomes, lambda o: o.errors),
        ),
        _table(
            "generator",
            Message("infer.table.generator.title"),
            Message("infer.table.generator.note", samples=SAMPLES),
            _rows(outcomes, lambda o: o.distances),
        ),
        _table(
            "attackers",
            Message("infer.table.attackers.title", setting=_setting(headline)),
            Message("infer.table.attackers.note"),
            headline.attackers,
        ),
    ]
    judgement = judge("gradient_inference", metrics | headline.epsilons, policy, controls=controls)
    return build_finding(
        judgement,
        steps=_settle(judgement),
        title=Message("infer.title"),
        summary=summary(game, headline),
        meaning=meaning(game, outcomes),
        next_steps=next_steps(outcomes),
        protected_unit=protected_unit(study),
        threat_model=threat_model(study, game),
        rows=rows,
        rows_title=Message("infer.defences.title"),
        rows_note=rows_note(study, outcomes),
        tables=[table for table in tables if table.rows],
        plots=[*plots, *_auc_plot(ROUNDS, _curves_by_round(outcomes, lambda level: level.auc))],
        not_tested=not_tested(study, widths=widths),
    )


def information_finding(
    game: InferenceGame,
    outcomes: Sequence[DefenceResult],
    policy: Policy,
    controls: Sequence[Control],
) -> Finding:
    """Report the mutual information. It rests on the `controls` that the other finding shows."""
    headline, entropy = outcomes[0], information.entropy(game.prior)
    most = headline.growth[-1].rounds

    def figures(outcome: DefenceResult) -> dict[str, Estimate]:
        return _bits(outcome.last) | _bits(outcome.first, "_one_round")

    several = _table(
        "rounds",
        Message("infer.information.longer_title", rounds=_rounds(most)),
        Message("infer.information.longer_note"),
        _rows(outcomes, lambda o: _bits(o.growth[-1]) if most > o.last.rounds else {}),
    )
    upper = headline.last.bits_upper.value
    prior = Message(
        "infer.information.prior_values"
        if game.halves is None
        else "infer.information.prior_bands",
        values=len(game.prior),
        chances=map(percent, game.prior.tolist()),
    )
    metrics = figures(headline) | {"entropy": Estimate.exact(entropy)}
    judgement = judge("mutual_information", metrics, policy, shared_controls=controls)
    return build_finding(
        judgement,
        steps=_settle(judgement),
        title=Message("infer.information.title"),
        summary=Message(
            "infer.information.summary",
            setting=_setting(headline),
            bits=described(headline.last.bits, "number"),
            entropy=entropy,
        ),
        meaning=Message("infer.information.lower_bound")
        if upper is None
        else Message("infer.information.upper_bound", bits=upper),
        threat_model={
            Message("gradients.key.secret"): game.asks,
            Message("gradients.key.prior"): prior,
            Message("gradients.key.method"): Message("infer.information.method"),
        },
        rows=_rows(outcomes, figures if headline.last.rounds > 1 else lambda o: _bits(o.last)),
        rows_title=Message("infer.information.rows_title", rounds=_rounds(headline.last.rounds)),
        rows_note=Message("infer.information.rows_note"),
        tables=[several] if several.rows else [],
        plots=_plot(
            ROUNDS, Message("infer.plot.bits"), _curves_by_round(outcomes, lambda level: level.bits)
        ),
    )


def _settle(judgement: Judgement) -> dict[Status, list[str]]:
    """The next step for limits that are left open."""
    if worst(limit.status for limit in judgement.limits) != "inconclusive":
        return {}
    return {"inconclusive": [Message("infer.next.settle", finding=judgement.finding_id)]}


def _bits(level: LeakageAfterRounds, suffix: str = "") -> dict[str, Estimate]:
    return {f"bits{suffix}": level.bits, f"bits_upper{suffix}": level.bits_upper}


def _only(metrics: Mapping[str, Estimate], *names: str) -> dict[str, Estimate]:
    return {name: metrics[name] for name in names if name in metrics}


def _rows(
    outcomes: Sequence[DefenceResult],
    figures: _MetricsOf,
    note: Callable[[DefenceResult], str] | None = None,
) -> list[Row]:
    return [
        Row(name=o.defence.name, metrics=dict(own), note=note(o) if note else "", headline=not at)
        for at, o in enumerate(outcomes)
        if (own := figures(o))
    ]


def _table(name: str, title: str, note: str, rows: list[Row]) -> FindingTable:
    return FindingTable(id=name, title=title, note=note, rows=rows)

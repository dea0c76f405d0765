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
from leakgauge.commands.gradients.infer.sampling import InferenceGame
from leakgauge.commands.gradients.network import AuditedNetwork
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.errors import InputError, quote
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.federated.horizontal.defences import UpdateDefence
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


def _rounds(count: int) -> str:
    return "one round" if count == 1 else f"{count:,} rounds"


def _setting(outcome: DefenceResult) -> str:
    name = outcome.defence.name
    defence = "no defence" if name == "none" else f"the defence {quote(name)}"
    return f"{defence} and {_rounds(outcome.last.rounds)}"


def protected_unit(study: InferenceExperiment) -> ProtectedUnit:
    if study.question.target not in ("attribute", "membership"):
        return "client"
    by_person = study.pool.records.person is not None and study.pool.secret is None
    return "person" if by_person else "record"


def threat_model(study: InferenceExperiment, game: InferenceGame) -> dict[str, str]:
    pool, sharing, question = study.pool, study.sender.scene.sharing, study.question
    people = pool.records.person is not None
    source = "the same data" if pool.own.all() else "--shadow"
    held = "" if game.victims.known is None else " It holds the records in question."
    secret = game.asks
    if pool.secret is not None:
        secret += f". That column is {'' if pool.inputs else 'not '}among the model's inputs"
    single = " Each victim's records are of different people." * (
        people and pool.secret is not None
    )
    return {
        "attacker": sharing.attacker,
        "sees": f"{sharing.sees}. It sees {_rounds(question.rounds)}"
        + ", each from the same global model" * (question.rounds > 1),
        "knows": f"How clients train, and {len(pool.lesson) + len(pool.check):,} shadow records "
        f"from {source}. No {'person' if people else 'record'} there is a victim's.{held}",
        "wants": secret,
        "batch": f"{game.make_up}.{single}",
        "plays": f"{len(game.victims):,} plays of {len(game.victims.units):,} victims, who share "
        "none of the records that carry the secret. Intervals count victims",
        "unit": f"A {protected_unit(study)}",
    }


def summary(game: InferenceGame, outcome: DefenceResult) -> str:
    return (
        f"{game.asks}: with {_setting(outcome)}, the attacker's AUC is "
        f"{described(outcome.attack['auc_adaptive'], 'number')}, where guessing gives 0.5."
    )


def meaning(game: InferenceGame, outcomes: Sequence[DefenceResult]) -> str:
    headline, parts = outcomes[0], []
    if (tpr := headline.attack[f"{TPR_1}_adaptive"].value) is not None:
        sought = (
            f"the cases of {quote(game.names[1])}" if len(game.names) == 2 else "a value's cases"
        )
        parts.append(f"At 1% false alarms it finds {percent(tpr)} of {sought}.")
    if len(outcomes) > 1:
        others = (
            f"{each.defence.name} {each.attack['auc_adaptive'].value or 0:.2f}"
            for each in outcomes[1:]
        )
        parts.append(f"Its AUC under the others: {', '.join(others)}.")
    return " ".join(parts)


def standing(outcome: DefenceResult, undefended: DefenceResult) -> str:
    """What the defence does, and whether it has a proof or only a record."""
    auc, about = outcome.attack["auc_adaptive"], outcome.defence.about
    if outcome is undefended:
        return about
    if outcome.epsilons:
        return f"{about} It carries a proof."
    if auc.above(RESISTED):
        return f"{about} No proof, and it did not stop the adaptive attacker."
    if auc.below(RESISTED) and undefended.attack["auc_adaptive"].above(RESISTED):
        return f"{about} No proof: it only resisted these attacks."
    return f"{about} No proof, and these attacks do not settle its worth."


def rows_note(study: InferenceExperiment, outcomes: Sequence[DefenceResult]) -> str:
    note = (
        "A static attacker trained on undefended updates. An adaptive one knows the defence, and "
        "is the one to go by. The model's figure is on held-out records, after "
        f"{training_rounds(study):,} rounds of {CLIENTS} such clients, at the best of "
        f"{len(SERVER_RATES)} server rates. Only dp carries a proof."
    )
    if not any(outcome.epsilons for outcome in outcomes):
        return note
    return (
        f"{note} Its ε (δ = {DELTA:g}) is for whether one record counted in the "
        f"{_rounds(study.question.rounds)} seen. A record-level ε does not cover a property of the "
        "whole batch."
    )


def next_steps(outcomes: Sequence[DefenceResult]) -> list[str]:
    if not outcomes[0].attack["auc_adaptive"].above(RESISTED):
        return []
    for outcome in outcomes:
        if outcome.epsilons and outcome.attack["auc_adaptive"].below(RESISTED):
            return [
                f"{outcome.defence.name} holds the attacker under an AUC of {RESISTED}. Weigh its "
                "accuracy, and run again with as many --rounds as a client will take part in."
            ]
    return [
        "Compare more noise (--defence dp:noise=32), and a sum over more clients under secure "
        "aggregation (--cohort 20)."
    ]


def not_tested(study: InferenceExperiment, *, widths: bool) -> list[str]:
    return [
        "A server that alters the model or isolates a client. See gradients reconstruct.",
        "Other stages of training. Give a saved model as --model to audit those.",
        *["Other widths, which only a built-in network at initialisation has."] * (not widths),
        *["Clients that differ in more than the secret, as real sites do."]
        * (study.question.target in ("property", "distribution")),
    ]


BATCH, WIDTH, AUC = "Batch size", "Model width", "Attack AUC"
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
    title = f"One round, against {axis.lower()}"
    return _plot(title, axis, AUC, [_curve(name, "headline", known)])


def against_rounds(
    outcomes: Sequence[DefenceResult], label: str, figure: Callable[[LeakageAfterRounds], Estimate]
) -> list[Plot]:
    curves = [
        _curve(
            outcome.defence.name,
            "comparison" if at else "headline",
            {level.rounds: figure(level) for level in outcome.growth},
        )
        for at, outcome in enumerate(outcomes)
    ]
    return _plot("Against rounds", "Rounds", label, curves)


def _curve(
    name: str, role: Literal["headline", "comparison"], points: Mapping[int, Estimate]
) -> Curve:
    rows = [(x, e.value, e.low, e.high) for x, e in sorted(points.items()) if e.value is not None]
    x, y, low, high = np.array(rows, dtype=float).reshape(-1, 4).T.tolist()
    return Curve(name=name, role=role, x=x, y=y, low=low, high=high)


def _plot(title: str, x_label: str, y_label: str, curves: Sequence[Curve]) -> list[Plot]:
    """No plot if there is no line to draw."""
    if not (drawn := [curve for curve in curves if len(curve.x) > 1]):
        return []
    if y_label == AUC:
        at = sorted({x for curve in drawn for x in curve.x})
        drawn.append(Curve(name="guessing", role="control", x=at, y=[0.5] * len(at)))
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
            "What the noise proves",
            f"The secret can change {game.touched:,} of a client's records in each round, and its "
            "ε counts them all. The last column is what one training behind the model's figure "
            "spent. The other clients' noise is not relied on.",
            _rows(outcomes, lambda o: o.epsilons | _only(o.usefulness.metrics, "epsilon_training")),
        ),
        _table(
            "informed",
            "An attacker who knows the record's other columns",
            "It chooses between two values, of which a coin wrote one into the record. It knows "
            "the defence.",
            _rows(outcomes, lambda o: o.informed),
        ),
        _table(
            "estimates",
            "The secret as a number",
            "The mean absolute error, in the secret's own unit.",
            _rows(outcomes, lambda o: o.errors),
        ),
        _table(
            "generator",
            "A generator conditioned on the update",
            f"The total variation between {SAMPLES} of its samples and the client's real records, "
            "by column: 0 is the same distribution, and 1 is nothing in common.",
            _rows(outcomes, lambda o: o.distances),
        ),
        _table(
            "attackers",
            f"Each attacker, with {_setting(headline)}",
            "In order of their AUC on shadow data, which alone chose the headline.",
            headline.attackers,
        ),
    ]
    judgement = judge("gradient_inference", metrics | headline.epsilons, policy, controls=controls)
    return build_finding(
        judgement,
        steps=_settle(judgement),
        title="Inference from updates",
        summary=summary(game, headline),
        meaning=meaning(game, outcomes),
        next_steps=next_steps(outcomes),
        protected_unit=protected_unit(study),
        threat_model=threat_model(study, game),
        rows=rows,
        rows_title="Defences",
        rows_note=rows_note(study, outcomes),
        tables=[table for table in tables if table.rows],
        plots=[*plots, *against_rounds(outcomes, AUC, lambda level: level.auc)],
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
        f"Over {_rounds(most)}",
        "From a smaller game of its own.",
        _rows(outcomes, lambda o: _bits(o.growth[-1]) if most > o.last.rounds else {}),
    )
    upper = headline.last.bits_upper.value
    kind = "values" if game.halves is None else "bands of the number"
    metrics = figures(headline) | {"entropy": Estimate.exact(entropy)}
    judgement = judge("mutual_information", metrics, policy, shared_controls=controls)
    return build_finding(
        judgement,
        steps=_settle(judgement),
        title="Bits about the secret",
        summary=f"With {_setting(headline)}, the attacker gains at least "
        f"{described(headline.last.bits, 'number')} of the secret's {entropy:.3f} bits.",
        meaning="This is a lower bound. Another attacker may gain more, up to all of the bits."
        if upper is None
        else f"The noise proves that no attacker gains over {upper:.3g}.",
        threat_model={
            "secret": game.asks,
            "prior": f"{len(game.prior)} {kind}, with chances of "
            + ", ".join(map(percent, game.prior.tolist())),
            "method": "The prior's entropy, less the cross-entropy on the victims of the inference "
            "model that did best on shadow data. A better model may find more",
        },
        rows=_rows(outcomes, figures if headline.last.rounds > 1 else lambda o: _bits(o.last)),
        rows_title=f"Defences, over {_rounds(headline.last.rounds)}",
        rows_note="The lower bound is measured. The upper one is proven by the noise, counts every "
        "record and round that the secret touches, and is never above the secret's own bits.",
        tables=[several] if several.rows else [],
        plots=against_rounds(outcomes, "Bits, at least", lambda level: level.bits),
    )


def _settle(judgement: Judgement) -> dict[Status, list[str]]:
    """The next step for limits that are left open."""
    if worst(limit.status for limit in judgement.limits) != "inconclusive":
        return {}
    name = judgement.finding_id
    return {
        "inconclusive": [f"Settle the limits on {name} with more records, or with more --trials."]
    }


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

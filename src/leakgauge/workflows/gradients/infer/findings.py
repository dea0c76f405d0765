"""The findings `gradient_inference` and `mutual_information`."""

from collections.abc import Callable, Mapping, Sequence

from leakgauge.core import information
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Plot, Row, Table, worst
from leakgauge.core.judging import judged
from leakgauge.core.metrics import TPR_1
from leakgauge.core.policy import Policy
from leakgauge.core.words import described, percent
from leakgauge.workflows.gradients.infer import wording
from leakgauge.workflows.gradients.infer.duel import Level
from leakgauge.workflows.gradients.infer.generated import SAMPLES
from leakgauge.workflows.gradients.infer.outcome import Outcome
from leakgauge.workflows.gradients.infer.plays import Game
from leakgauge.workflows.gradients.infer.plots import AUC, against_rounds
from leakgauge.workflows.gradients.infer.study import Study

Figures = Callable[[Outcome], Mapping[str, Estimate]]


def inference(
    study: Study,
    game: Game,
    outcomes: Sequence[Outcome],
    undefended: Outcome,
    *,
    plots: Sequence[Plot],
    controls: Sequence[Control],
    widths: bool,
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
        lambda o: wording.standing(o, undefended),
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
            f"Each attacker, with {wording.setting(headline)}",
            "In order of their AUC on shadow data, which alone chose the headline.",
            headline.attackers,
        ),
    ]
    return Finding(
        status="measured",
        title="Inference from updates",
        summary=wording.summary(game, headline),
        meaning=wording.meaning(game, outcomes),
        next_steps=wording.next_steps(outcomes),
        protected_unit=wording.protected_unit(study),
        threat_model=wording.threat_model(study, game),
        metrics=metrics | headline.epsilons,
        rows=rows,
        rows_title="Defences",
        rows_note=wording.rows_note(study, outcomes),
        tables=[table for table in tables if table.rows],
        plots=[*plots, *against_rounds(outcomes, AUC, lambda level: level.auc)],
        controls=list(controls),
        not_tested=wording.not_tested(study, widths=widths),
    )


def mutual_information(game: Game, outcomes: Sequence[Outcome]) -> Finding:
    headline, entropy = outcomes[0], information.entropy(game.prior)
    most = headline.growth[-1].rounds

    def figures(outcome: Outcome) -> dict[str, Estimate]:
        return _bits(outcome.last) | _bits(outcome.first, "_one_round")

    several = _table(
        "rounds",
        f"Over {wording.rounds(most)}",
        "From a smaller game of its own.",
        _rows(outcomes, lambda o: _bits(o.growth[-1]) if most > o.last.rounds else {}),
    )
    upper = headline.last.bits_upper.value
    kind = "values" if game.halves is None else "bands of the number"
    return Finding(
        status="measured",
        title="Bits about the secret",
        summary=f"With {wording.setting(headline)}, the attacker gains at least "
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
        metrics=figures(headline) | {"entropy": Estimate.exact(entropy)},
        rows=_rows(outcomes, figures if headline.last.rounds > 1 else lambda o: _bits(o.last)),
        rows_title=f"Defences, over {wording.rounds(headline.last.rounds)}",
        rows_note="The lower bound is measured. The upper one is proven by the noise, counts every "
        "record and round that the secret touches, and is never above the secret's own bits.",
        tables=[several] if several.rows else [],
        plots=against_rounds(outcomes, "Bits, at least", lambda level: level.bits),
    )


def settled(name: str, finding: Finding, policy: Policy, controls: Sequence[Control]) -> Finding:
    """Both findings rest on the same `controls`."""
    limits = policy.judge(name, finding.metrics)
    unsettled = worst(limit.status for limit in limits) == "inconclusive"
    settle = [f"Settle the limits on {name} with more records, or with more --trials."] * unsettled
    return judged(name, finding, limits, controls=controls, steps={"inconclusive": settle})


def _bits(level: Level, suffix: str = "") -> dict[str, Estimate]:
    return {f"bits{suffix}": level.bits, f"bits_upper{suffix}": level.bits_upper}


def _only(metrics: Mapping[str, Estimate], *names: str) -> dict[str, Estimate]:
    return {name: metrics[name] for name in names if name in metrics}


def _rows(
    outcomes: Sequence[Outcome], figures: Figures, note: Callable[[Outcome], str] | None = None
) -> list[Row]:
    return [
        Row(name=o.defence.name, metrics=dict(own), note=note(o) if note else "", headline=not at)
        for at, o in enumerate(outcomes)
        if (own := figures(o))
    ]


def _table(name: str, title: str, note: str, rows: list[Row]) -> Table:
    return Table(id=name, title=title, note=note, rows=rows)

"""The findings' sentences."""

from collections.abc import Sequence

from leakgauge.core.epsilon import DELTA
from leakgauge.core.errors import quote
from leakgauge.core.findings import ProtectedUnit
from leakgauge.core.metrics import TPR_1
from leakgauge.core.words import described, percent
from leakgauge.workflows.gradients.infer.outcome import Outcome, training_rounds
from leakgauge.workflows.gradients.infer.plays import Game
from leakgauge.workflows.gradients.infer.study import Study
from leakgauge.workflows.gradients.infer.usefulness import CLIENTS, SERVER_RATES

# An AUC this near to guessing counts as resisting.
RESISTED = 0.6


def rounds(count: int) -> str:
    return "one round" if count == 1 else f"{count:,} rounds"


def setting(outcome: Outcome) -> str:
    name = outcome.defence.name
    defence = "no defence" if name == "none" else f"the defence {quote(name)}"
    return f"{defence} and {rounds(outcome.last.rounds)}"


def protected_unit(study: Study) -> ProtectedUnit:
    if study.question.target not in ("attribute", "membership"):
        return "client"
    by_person = study.pool.records.person is not None and study.pool.secret is None
    return "person" if by_person else "record"


def threat_model(study: Study, game: Game) -> dict[str, str]:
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
        "sees": f"{sharing.sees}. It sees {rounds(question.rounds)}"
        + ", each from the same global model" * (question.rounds > 1),
        "knows": f"How clients train, and {len(pool.lesson) + len(pool.check):,} shadow records "
        f"from {source}. No {'person' if people else 'record'} there is a victim's.{held}",
        "wants": secret,
        "batch": f"{game.make_up}.{single}",
        "plays": f"{len(game.victims):,} plays of {len(game.victims.units):,} victims, who share "
        "none of the records that carry the secret. Intervals count victims",
        "unit": f"A {protected_unit(study)}",
    }


def summary(game: Game, outcome: Outcome) -> str:
    return (
        f"{game.asks}: with {setting(outcome)}, the attacker's AUC is "
        f"{described(outcome.attack['auc_adaptive'], 'number')}, where guessing gives 0.5."
    )


def meaning(game: Game, outcomes: Sequence[Outcome]) -> str:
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


def standing(outcome: Outcome, undefended: Outcome) -> str:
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


def rows_note(study: Study, outcomes: Sequence[Outcome]) -> str:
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
        f"{rounds(study.question.rounds)} seen. A record-level ε does not cover a property of the "
        "whole batch."
    )


def next_steps(outcomes: Sequence[Outcome]) -> list[str]:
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


def not_tested(study: Study, *, widths: bool) -> list[str]:
    return [
        "A server that alters the model or isolates a client. See gradients reconstruct.",
        "Other stages of training. Give a saved model as --model to audit those.",
        *["Other widths, which only a built-in network at initialisation has."] * (not widths),
        *["Clients that differ in more than the secret, as real sites do."]
        * (study.question.target in ("property", "distribution")),
    ]

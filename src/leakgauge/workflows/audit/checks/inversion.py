"""The finding `inversion`: can an input be rebuilt from the model, and is it a real record?"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from leakgauge.attacks import inversion as attack
from leakgauge.attacks.extraction.equations import MOST_INPUTS
from leakgauge.core import intervals
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Finding, Row, Status
from leakgauge.core.records import Features
from leakgauge.core.seeds import stream
from leakgauge.core.words import described
from leakgauge.data.space import Space
from leakgauge.models.base import Differentiable
from leakgauge.workflows.audit import scope
from leakgauge.workflows.audit.checks.conclusion import (
    attack_works,
    concluded,
    for_every_attack,
    skipped,
)
from leakgauge.workflows.audit.checks.context import Caller, Context
from leakgauge.workflows.audit.checks.matching import CRITERION, Lineup
from leakgauge.workflows.audit.checks.pictures import galleries

QUERIES, _FEWEST_QUERIES = 3000, 50
_MOST_CLASSES = 1000
_STEPS: dict[Status, list[str]] = {
    "fail": ["Keep the file private and filter the outputs, or merge small classes."]
}


@dataclass(frozen=True)
class Rebuilt:
    """An input for each class, and how many of them the model itself gives that class."""

    x: Features
    note: str
    queries: int
    accepted: Estimate


def obstacle(context: Context) -> str | None:
    """Why there is nothing to invert, if so."""
    classes, space = context.plan.data.records.classes, context.subject.space
    if classes is None:
        return "It rebuilds an input for each class, and a regression has none."
    if len(classes) > _MOST_CLASSES:
        return f"It handles at most {_MOST_CLASSES:,} classes."
    if space is None or not space.width:
        return "It needs a table or images that vary, and cannot make up texts or sparse rows."
    return None


def by_queries(ask: Caller, space: Space, queries: int, seed: int) -> Rebuilt:
    x = attack.by_queries(ask, space, min(queries, QUERIES), stream(seed, "inversion"))
    accepted = _accepted(ask, x)
    return Rebuilt(x, "From the answers for random inputs", ask.queries, accepted)


def inversion(context: Context) -> Finding:
    subject, settings, classes = (
        context.subject,
        context.settings,
        context.plan.data.records.classes,
    )
    if reason := obstacle(context):
        return skipped("inversion", reason, settings.policy)
    space = subject.space
    assert space is not None
    assert classes is not None
    if (queries := subject.allowance - len(classes)) < _FEWEST_QUERIES:
        return skipped("inversion", "The key's budget has too few queries left.", settings.policy)

    attacks = _white_box(context, space, len(classes))
    attacks["by queries"] = by_queries(context.caller(), space, queries, subject.seed)
    lineup = Lineup.of(subject, space)
    # The attacker's own measure picks the headline. Real records have no say.
    chosen = max(attacks, key=lambda name: attacks[name].accepted.value or 0)
    rows = [
        Row(
            name=name,
            note=made.note,
            headline=name == chosen,
            metrics=lineup.score(lineup.vectors_of(made.x))
            | {"queries": Estimate.exact(made.queries)},
        )
        for name, made in attacks.items()
    ]
    controls = _control_rows(lineup, subject.seed)
    metrics = next(row.metrics for row in rows if row.headline) | {
        "class_mean_match_rate": controls[0].metrics["match_rate"],
        "class_mean_similarity": controls[0].metrics["similarity"],
    }
    limits = for_every_attack("inversion", metrics, rows, settings.policy)
    accepted = attacks[chosen].accepted
    works = attack_works(
        (accepted.value or 0) > 0.5,
        f"The model itself gives the intended class to {described(accepted)} of the inputs.",
        "Do not take this check's low figures as evidence.",
        gated=bool(limits),
    )
    shown = {name: attacks[name].x for name in sorted(attacks, key=lambda name: name != chosen)}
    finding = Finding(
        status="measured",
        title="Inversion",
        controls=[subject.underfit, works],
        summary=_summary(metrics, len(lineup.classes)),
        meaning="Only a gap between those last two figures points to real records. What is "
        "typical of a class is personal all the same where a class is one person.",
        metrics=metrics,
        protected_unit="class",
        threat_model=scope.access(context.plan, settings, weights=len(attacks) > 1)
        | {
            "knows": "The classes, and each input's mean, spread and range or its categories. "
            "No record.",
            "wants": "A record of a chosen class.",
            "unit": "One class. Counts and intervals are of classes.",
        },
        rows=[*rows, *controls],
        rows_title="Attacks and controls",
        rows_note=CRITERION,
        galleries=galleries(lineup, shown) if settings.include_records else [],
        not_tested=[
            "An attacker who has a generative model of such records, which gives sharper results.",
            "Solving for several records of a class from the weights.",
            *_unmatched(lineup, context),
        ],
    )
    return concluded("inversion", finding, limits, _STEPS)


def _white_box(context: Context, space: Space, classes: int) -> dict[str, Rebuilt]:
    model, ask = context.subject.model, context.caller()
    if not context.settings.file_released:
        return {}
    if isinstance(model, Differentiable) and context.plan.data.records.x.ndim > 2:
        from leakgauge.models.neural.adapter import NeuralModel
        from leakgauge.models.neural.pixels import has_pixel_gradients, pixel_gradients

        if isinstance(model, NeuralModel) and has_pixel_gradients(model, space.template):
            x = attack.by_gradients(partial(pixel_gradients, model), space, classes)
            return {"white-box": Rebuilt(x, "Climbs the network's gradient", 0, _accepted(ask, x))}
    if space.width > MOST_INPUTS:
        return {}
    x = attack.by_slopes(ask, space)
    return {
        "white-box": Rebuilt(x, "Follows the file's slope for each input", 0, _accepted(ask, x))
    }


def _accepted(ask: Caller, x: Features) -> Estimate:
    answers = ask(x)
    return intervals.proportion(int((answers.argmax(1) == np.arange(len(x))).sum()), len(x))


def _control_rows(lineup: Lineup, seed: int) -> list[Row]:
    noise = stream(seed, "inversion control").standard_normal(
        (len(lineup.classes), lineup.space.width)
    )
    guesses = {
        "class mean": ("Of the training records", lineup.class_means(lineup.member)),
        "held-out class mean": (
            "Of records the model never saw",
            lineup.class_means(~lineup.member),
        ),
        "noise": ("What chance gives", noise),
    }
    return [
        Row(name=name, note=f"Control. {note}", metrics=lineup.score(guess))
        for name, (note, guess) in guesses.items()
    ]


def _summary(metrics: dict[str, Estimate], classes: int) -> str:
    return (
        f"Of {classes:,} inputs rebuilt, one for each class, {described(metrics['match_rate'])} "
        "are nearest to a training record of the right class; of the class means, "
        f"{described(metrics['class_mean_match_rate'])} are. {described(metrics['recovered'])} "
        "resemble one training record more than what is typical of its class, against "
        f"{described(metrics['holdout_recovered'])} for records that the model never saw."
    )


def _unmatched(lineup: Lineup, context: Context) -> list[str]:
    left = len(context.subject.cohort.pool) - len(lineup.records)
    return [f"{left:,} records: the inputs were matched against a random sample."] if left else []

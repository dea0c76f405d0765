"""The finding `inversion`: can an input be rebuilt from the model, and is it a real record?"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from leakgauge.attacks import inversion as attack
from leakgauge.attacks.extraction import MOST_INPUTS
from leakgauge.commands.audit import scope
from leakgauge.commands.audit.checks.context import (
    TITLES,
    CheckContext,
    CountingOracle,
    attack_control,
    check_finding,
    judge_every_attack,
    skipped_check,
)
from leakgauge.data.domain import FeatureDomain
from leakgauge.data.records import Features
from leakgauge.evaluation.inversion import CRITERION, RecordMatcher
from leakgauge.models.base import Differentiable
from leakgauge.report.builder import judge
from leakgauge.report.formatting import described
from leakgauge.report.schema import Finding, Gallery, Picture, Row, Status
from leakgauge.report.thumbnails import png
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream

QUERIES, _FEWEST_QUERIES = 3000, 50
_MOST_CLASSES = 1000
_STEPS: dict[Status, list[str]] = {
    "fail": ["Keep the file private and filter the outputs, or merge small classes."]
}


@dataclass(frozen=True)
class InvertedInputs:
    """An input for each class, and how many of them the model itself gives that class."""

    x: Features
    note: str
    queries: int
    accepted: Estimate


def why_not_invertible(context: CheckContext) -> str | None:
    """Why there is nothing to invert, if so."""
    classes, space = context.plan.data.records.classes, context.subject.space
    if classes is None:
        return "It rebuilds an input for each class, and a regression has none."
    if len(classes) > _MOST_CLASSES:
        return f"It handles at most {_MOST_CLASSES:,} classes."
    if space is None or not space.width:
        return "It needs a table or images that vary, and cannot make up texts or sparse rows."
    return None


def black_box_inversion(
    ask: CountingOracle, space: FeatureDomain, queries: int, seed: int
) -> InvertedInputs:
    x = attack.invert_by_queries(ask, space, min(queries, QUERIES), stream(seed, "inversion"))
    accepted = _acceptance_rate(ask, x)
    return InvertedInputs(x, "From the answers for random inputs", ask.queries, accepted)


def inversion_finding(context: CheckContext) -> Finding:
    subject, settings, classes = (
        context.subject,
        context.settings,
        context.plan.data.records.classes,
    )
    if reason := why_not_invertible(context):
        return skipped_check("inversion", reason, settings.policy)
    space = subject.space
    assert space is not None
    assert classes is not None
    if (queries := subject.allowance - len(classes)) < _FEWEST_QUERIES:
        return skipped_check(
            "inversion", "The key's budget has too few queries left.", settings.policy
        )

    attacks = _white_box_inversion(context, space, len(classes))
    attacks["by queries"] = black_box_inversion(context.caller(), space, queries, subject.seed)
    lineup = context.record_matcher(space)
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
    limits = judge_every_attack("inversion", metrics, rows, settings.policy)
    accepted = attacks[chosen].accepted
    works = attack_control(
        (accepted.value or 0) > 0.5,
        f"The model itself gives the intended class to {described(accepted)} of the inputs.",
        "Do not take this check's low figures as evidence.",
        gated=bool(limits),
    )
    shown = {name: attacks[name].x for name in sorted(attacks, key=lambda name: name != chosen)}
    return check_finding(
        judge("inversion", metrics, limits, controls=[subject.underfit, works]),
        steps=_STEPS,
        title=TITLES["inversion"],
        summary=_summary(metrics, len(lineup.classes)),
        meaning="Only a gap between those last two figures points to real records. What is "
        "typical of a class is personal all the same where a class is one person.",
        protected_unit="class",
        threat_model=scope.attacker_access(context.plan, settings, weights=len(attacks) > 1)
        | {
            "knows": "The classes, and each input's mean, spread and range or its categories. "
            "No record.",
            "wants": "A record of a chosen class.",
            "unit": "One class. Counts and intervals are of classes.",
        },
        rows=[*rows, *controls],
        rows_title="Attacks and controls",
        rows_note=CRITERION,
        galleries=_galleries(lineup, shown) if settings.options.include_records else [],
        not_tested=[
            "An attacker who has a generative model of such records, which gives sharper results.",
            "Solving for several records of a class from the weights.",
            *_unmatched(lineup, context),
        ],
    )


def _white_box_inversion(
    context: CheckContext, space: FeatureDomain, classes: int
) -> dict[str, InvertedInputs]:
    model, ask = context.subject.model, context.caller()
    if not context.settings.file_released:
        return {}
    if isinstance(model, Differentiable) and context.plan.data.records.x.ndim > 2:
        from leakgauge.models.torch.model import TorchModel
        from leakgauge.models.torch.pixel_gradients import has_pixel_gradients, pixel_gradients

        if isinstance(model, TorchModel) and has_pixel_gradients(model, space.template):
            x = attack.invert_by_gradients(partial(pixel_gradients, model), space, classes)
            return {
                "white-box": InvertedInputs(
                    x, "Climbs the network's gradient", 0, _acceptance_rate(ask, x)
                )
            }
    if space.width > MOST_INPUTS:
        return {}
    x = attack.invert_by_slopes(ask, space)
    return {
        "white-box": InvertedInputs(
            x, "Follows the file's slope for each input", 0, _acceptance_rate(ask, x)
        )
    }


def _acceptance_rate(ask: CountingOracle, x: Features) -> Estimate:
    answers = ask(x)
    return intervals.proportion(int((answers.argmax(1) == np.arange(len(x))).sum()), len(x))


def _control_rows(lineup: RecordMatcher, seed: int) -> list[Row]:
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


def _unmatched(lineup: RecordMatcher, context: CheckContext) -> list[str]:
    left = len(context.subject.cohort.pool) - len(lineup.records)
    return [f"{left:,} records: the inputs were matched against a random sample."] if left else []


_MOST_PICTURED = 40


def _galleries(lineup: RecordMatcher, rebuilt: Mapping[str, Features]) -> list[Gallery]:
    """A row for each class. The real records shown are the nearest to the first reconstruction."""
    records, space = lineup.records, lineup.space
    if not _is_image(space.shape):
        return []
    assert records.classes is not None
    similar = lineup.similarity(lineup.vectors_of(next(iter(rebuilt.values()))))
    span = float(space.low.min()), float(space.high.max())
    rows = []
    for k, label in enumerate(lineup.classes[:_MOST_PICTURED]):
        images = {f"{records.classes[label]}: {name}": x[label] for name, x in rebuilt.items()}
        images["class mean"] = records.x[lineup.member & (records.y == label)].mean(axis=0)
        for name, side in (("training", lineup.member), ("held out", ~lineup.member)):
            if side.any():
                nearest = np.where(side, similar[k], -np.inf).argmax()
                images[f"nearest {name}: {records.labels[nearest]}"] = records.x[nearest]
        pngs = {name: png(x.reshape(space.shape), *span) for name, x in images.items()}
        rows.append([Picture(caption=name, png=each) for name, each in pngs.items()])
    note = "This shows real records. Guard the report like the training data."
    return [Gallery(title="Rebuilt inputs beside real ones", note=note, rows=rows)]


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))

"""The finding `inversion`: does model inversion rebuild an input that is a real record?"""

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
from leakgauge.messages import Message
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
_STEPS: dict[Status, list[str]] = {"fail": [Message("inversion_check.step")]}


@dataclass(frozen=True)
class InvertedInputs:
    """The result of model inversion: one rebuilt input for each class.

    `accepted` is the share of them to which the model itself gives the intended class.
    """

    x: Features
    note: str
    queries: int
    accepted: Estimate


def why_not_invertible(context: CheckContext) -> str | None:
    """Return the reason that model inversion cannot run on this data, or None."""
    classes, space = context.plan.data.records.classes, context.subject.space
    if classes is None:
        return Message("inversion_check.skipped.regression")
    if len(classes) > _MOST_CLASSES:
        return Message("inversion_check.skipped.classes", most=_MOST_CLASSES)
    if space is None or not space.width:
        return Message("further_checks.needs_varying_inputs")
    return None


def black_box_inversion(
    ask: CountingOracle, space: FeatureDomain, queries: int, seed: int
) -> InvertedInputs:
    """Rebuild an input for each class from the model's answers alone."""
    x = attack.invert_by_queries(ask, space, min(queries, QUERIES), stream(seed, "inversion"))
    accepted = _acceptance_rate(ask, x)
    return InvertedInputs(x, Message("inversion_check.rows.black_box_note"), ask.queries, accepted)


def inversion_finding(context: CheckContext) -> Finding:
    """Run black-box and white-box model inversion, and match the results with real records."""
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
            "inversion", Message("inversion_check.skipped.budget"), settings.policy
        )

    attacks = _white_box_inversion(context, space, len(classes))
    attacks[Message("inversion_check.rows.black_box")] = black_box_inversion(
        context.caller(), space, queries, subject.seed
    )
    matcher = context.record_matcher(space)
    # The attacker's own measure picks the headline. Real records have no say.
    chosen = max(attacks, key=lambda name: attacks[name].accepted.value or 0)
    rows = [
        Row(
            name=name,
            note=made.note,
            headline=name == chosen,
            metrics=matcher.score(matcher.vectors_of(made.x))
            | {"queries": Estimate.exact(made.queries)},
        )
        for name, made in attacks.items()
    ]
    controls = _control_rows(matcher, subject.seed)
    metrics = next(row.metrics for row in rows if row.headline) | {
        "class_mean_match_rate": controls[0].metrics["match_rate"],
        "class_mean_similarity": controls[0].metrics["similarity"],
    }
    limits = judge_every_attack("inversion", metrics, rows, settings.policy)
    accepted = attacks[chosen].accepted
    works = attack_control(
        (accepted.value or 0) > 0.5,
        Message("inversion_check.works", share=described(accepted)),
        Message("further_checks.attack_failed.remedy"),
        gated=bool(limits),
    )
    shown = {name: attacks[name].x for name in sorted(attacks, key=lambda name: name != chosen)}
    return check_finding(
        judge("inversion", metrics, limits, controls=[subject.underfit, works]),
        steps=_STEPS,
        title=TITLES["inversion"],
        summary=_summary(metrics, len(matcher.classes)),
        meaning=Message("inversion_check.meaning"),
        protected_unit="class",
        threat_model=scope.attacker_access(context.plan, settings, weights=len(attacks) > 1)
        | {
            Message("further_checks.threat_key.knows"): Message("inversion_check.threat.knows"),
            Message("further_checks.threat_key.wants"): Message("inversion_check.threat.wants"),
            Message("further_checks.threat_key.unit"): Message("inversion_check.threat.unit"),
        },
        rows=[*rows, *controls],
        rows_title=Message("further_checks.rows_title"),
        rows_note=CRITERION,
        galleries=_galleries(matcher, shown) if settings.options.include_records else [],
        not_tested=[
            Message("inversion_check.not_tested.generative"),
            Message("inversion_check.not_tested.several"),
            *_unmatched(matcher, context),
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
                Message("inversion_check.rows.white_box"): InvertedInputs(
                    x, Message("inversion_check.rows.gradient_note"), 0, _acceptance_rate(ask, x)
                )
            }
    if space.width > MOST_INPUTS:
        return {}
    x = attack.invert_by_slopes(ask, space)
    return {
        Message("inversion_check.rows.white_box"): InvertedInputs(
            x, Message("inversion_check.rows.slope_note"), 0, _acceptance_rate(ask, x)
        )
    }


def _acceptance_rate(ask: CountingOracle, x: Features) -> Estimate:
    answers = ask(x)
    return intervals.proportion(int((answers.argmax(1) == np.arange(len(x))).sum()), len(x))


def _control_rows(matcher: RecordMatcher, seed: int) -> list[Row]:
    """Score baselines that need no model: the members' and holdout's class means, and noise."""
    noise = stream(seed, "inversion control").standard_normal(
        (len(matcher.classes), matcher.space.width)
    )
    guesses = {
        Message("inversion_check.rows.class_mean"): (
            Message("inversion_check.rows.class_mean_note"),
            matcher.class_means(matcher.member),
        ),
        Message("inversion_check.rows.held_out_mean"): (
            Message("inversion_check.rows.held_out_mean_note"),
            matcher.class_means(~matcher.member),
        ),
        Message("inversion_check.rows.noise"): (Message("inversion_check.rows.noise_note"), noise),
    }
    return [
        Row(name=name, note=note, metrics=matcher.score(guess))
        for name, (note, guess) in guesses.items()
    ]


def _summary(metrics: dict[str, Estimate], classes: int) -> str:
    return Message(
        "inversion_check.summary",
        classes=classes,
        matched=described(metrics["match_rate"]),
        means_matched=described(metrics["class_mean_match_rate"]),
        recovered=described(metrics["recovered"]),
        holdout_recovered=described(metrics["holdout_recovered"]),
    )


def _unmatched(matcher: RecordMatcher, context: CheckContext) -> list[str]:
    """Say how many records were left out of the comparison with the rebuilt inputs, if any."""
    left = len(context.subject.cohort.pool) - len(matcher.records)
    return [Message("inversion_check.not_tested.unmatched", records=left)] if left else []


_MOST_PICTURED = 40


def _galleries(matcher: RecordMatcher, rebuilt: Mapping[str, Features]) -> list[Gallery]:
    """Picture each class's rebuilt inputs beside the real records nearest to the first one."""
    records, space = matcher.records, matcher.space
    if not _is_image(space.shape):
        return []
    assert records.classes is not None
    similar = matcher.similarity(matcher.vectors_of(next(iter(rebuilt.values()))))
    span = float(space.low.min()), float(space.high.max())
    rows = []
    for k, label in enumerate(matcher.classes[:_MOST_PICTURED]):
        images = {
            Message(
                "inversion_check.gallery.rebuilt", label=records.classes[label], attack=name
            ): x[label]
            for name, x in rebuilt.items()
        }
        images[Message("inversion_check.rows.class_mean")] = records.x[
            matcher.member & (records.y == label)
        ].mean(axis=0)
        for member in (True, False):
            if (side := matcher.member == member).any():
                nearest = np.where(side, similar[k], -np.inf).argmax()
                caption = Message(
                    "inversion_check.gallery.nearest_training"
                    if member
                    else "inversion_check.gallery.nearest_held_out",
                    label=records.labels[nearest],
                )
                images[caption] = records.x[nearest]
        pngs = {name: png(x.reshape(space.shape), *span) for name, x in images.items()}
        rows.append([Picture(caption=name, png=each) for name, each in pngs.items()])
    note = Message("inversion_check.gallery.note")
    return [Gallery(title=Message("inversion_check.gallery.title"), note=note, rows=rows)]


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3, 4}))

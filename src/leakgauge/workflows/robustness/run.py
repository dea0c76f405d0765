"""`robustness` from start to finish."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import JsonValue
from torch import Tensor

from leakgauge.attacks.evasion.view import View
from leakgauge.core.arrays import Ints, Mask
from leakgauge.core.columns import Expected
from leakgauge.core.errors import InputError
from leakgauge.core.findings import Caution, Control, ReportData
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress, Step
from leakgauge.core.provenance import environment
from leakgauge.core.records import Records
from leakgauge.core.seeds import stream
from leakgauge.core.threads import threads
from leakgauge.data.overlap import find_overlap
from leakgauge.models.base import outputs_of
from leakgauge.models.neural.cube import BYTES, UNIT, Span, span_of
from leakgauge.models.neural.runtime import seeded
from leakgauge.models.saved import Product
from leakgauge.workflows import provenance
from leakgauge.workflows.robustness import contenders, detectors
from leakgauge.workflows.robustness.contenders import Contender
from leakgauge.workflows.robustness.controls import learned, weak_classes
from leakgauge.workflows.robustness.finding import Evidence, robustness_finding
from leakgauge.workflows.robustness.request import Request
from leakgauge.workflows.robustness.sample import Sample, draw
from leakgauge.workflows.robustness.trial import Trial, run_trial
from leakgauge.workflows.train.run import Load, training_rows
from leakgauge.workflows.utility import utility

_LIBRARIES = ("torch", "adversarial-robustness-toolbox")


def assess(
    request: Request, load: Load, policy: Policy, progress: Progress
) -> tuple[ReportData, Product | None]:
    """The report and, if it was trained here, the network that the headline is about."""
    target = contenders.given_target(request)
    data = load(target.expected if target else Expected())
    contenders.check_data(data, request)
    records = data.records
    # A trained network brings no training set: a single file is all for testing.
    alone = target is not None and len(data.sizes) == 1
    member = np.zeros(len(records), bool) if alone else training_rows(data, request.seed)
    holdout, overlap = _holdout(records, member, request.seed)

    with threads(request.jobs), seeded(request.seed):
        if target:
            span, field = contenders.of_given(target, records, request)
        else:
            span, training = span_of(records.x), records.take(np.flatnonzero(member))
            field = list(contenders.trained(records, training, span, request, progress))
        evidence = _measure(field, records, holdout, span, request, progress)
        best = evidence.best.contender
        outputs = outputs_of(best.model, records)
    useful = utility(outputs, records, holdout if alone else member, holdout, policy)[0]
    if alone:
        rows = [row for row in useful.rows if row.name != "training"]
        useful = useful.model_copy(update={"rows": rows})
    checks = [learned(useful), overlap, weak_classes(evidence.best, evidence.attacked, records)]

    name = target.name if target else request.model
    model: JsonValue = (
        provenance.of_product(name, best.recipe, best.product)
        if best.product
        else {"name": name, "recipe": best.recipe, "file_sha256": target.sha256 if target else None}
    )
    sets = provenance.of_data(data, ~member if alone else member)
    report = ReportData.of(
        f"Robustness of {name}",
        {"robustness": robustness_finding(evidence, checks, policy), "utility": useful},
        warnings=[*_odd_range(span), *(target.cautions if target else ())],
        provenance={
            "seed": int(request.seed),
            "settings": provenance.of_task(data) | _settings(request, span),
            "data": sets | {"train": None, "holdout": sets["train"]} if alone else sets,
            "model": model,
            **environment(_LIBRARIES),
        },
    )
    return report, best.product


def _measure(
    field: list[Contender],
    records: Records,
    holdout: Mask,
    span: Span | None,
    request: Request,
    progress: Progress,
) -> Evidence:
    detecting = any(each.how.kind in detectors.KINDS for each in field)
    attacked, others = draw(records, holdout, request.records, request.seed, detectors=detecting)
    plain = field[0]

    def points(rows: Ints) -> tuple[Tensor, Tensor]:
        return plain.exposed.scaler.points(records.take(rows).x)

    values, free = points(attacked.rows)
    view = View(
        logits=plain.exposed,
        points=values,
        y=plain.model.targets(records.take(attacked.rows)),
        free=free,
        radius=request.radius,
        steps=request.iterations,
        batch_size=plain.exposed.batch_size,
    )
    trials: list[Trial] = []
    for each in field:
        trials.append(run_trial(each, view, trials[0] if trials else None, request.seed, progress))
    found = []
    for trial in (each for each in trials if each.contender.how.kind in detectors.KINDS):
        progress(Step(f"Attacking {trial.contender.how.name} as a detector"))
        clean = points(others.rows)[0] if len(others.rows) else values[:0]
        found.append(detectors.detector_row(trials[0], trial, view, attacked, clean, request.seed))
    rows = np.flatnonzero(holdout)
    whole, y = points(rows)[0], plain.model.targets(records.take(rows))
    return Evidence(
        trials=trials,
        right={each.how.name: each.exposed.is_correct(whole, y) for each in field},
        holdout=Sample.of(records, rows),
        attacked=attacked,
        detectors=found,
        radius=request.radius,
        scale=_scale(span),
    )


def _holdout(records: Records, member: Mask, seed: int) -> tuple[Mask, Control]:
    """A network is more robust on the records that it trained on, so those are not counted."""
    control = partial(Control, code="overlap", title="Is the holdout new to the network?")
    if not member.any():
        return ~member, control(
            outcome="noted",
            message="Without --holdout, all records are taken to be new to the network.",
            remedy="If it was trained on them, the figures are too high: give other records.",
        )
    left_out = find_overlap(records, member, stream(seed, "overlap")).left_out & ~member
    if not (holdout := ~member & ~left_out).any():
        raise InputError("Every holdout record is in the training set too. Give other records.")
    if not left_out.any():
        return holdout, control(outcome="holds", message="The sets share no records or people.")
    return holdout, control(
        outcome="noted",
        message="Holdout records that are left out because they, or their people, are in the "
        f"training set too: {left_out.sum():,}.",
    )


def _scale(span: Span | None) -> str:
    if span is None:
        return "0 to 1 is each numeric column's range. Categories and missing values stay."
    return f"0 to 1 stands for {span[0]:.4g} to {span[1]:.4g} in the data."


def _odd_range(span: Span | None) -> Iterator[Caution]:
    if span and span not in (UNIT, BYTES):
        yield Caution(
            code="pixel_range",
            message=f"The pixels are neither bytes nor from 0 to 1, so for the radius, "
            f"{_scale(span)} If their true range is wider, raise --radius in proportion.",
        )


def _settings(request: Request, span: Span | None) -> dict[str, JsonValue]:
    return {
        "radius": request.radius,
        "range": list(span) if span else "by column",
        "defence": [how.describe() for how in request.defences],
        "records": request.records,
        "iterations": request.iterations,
        "device": request.options.device,
    }

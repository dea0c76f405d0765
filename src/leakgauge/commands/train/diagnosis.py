"""Diagnosing a DP-SGD run that learned little, by changing one setting at a time in short runs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leakgauge.commands.train.plan import DpSgdPlan
from leakgauge.commands.train.request import TrainRequest
from leakgauge.data.records import Records
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.messages import Message, sentences
from leakgauge.models.base import predict_outputs
from leakgauge.models.torch.private_training import PrivateRecipe, default_private_config
from leakgauge.report.schema import ReportWarning
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats.arrays import Floats

_MOST_STEPS = 200
_NO_NOISE = 1e-9
# A model goes badly if it removes less of the trivial guess's error than this.
_POOR = 0.03
# A trial mends it if it gains this much, and at least half as much as the best trial.
_GAIN = 0.05


class _Trial(NamedTuple):
    """A possible cause of poor training, the advice for it, and a short run without it."""

    cause: Message
    advice: Message
    schedule: DpSgdSchedule


def diagnose(
    setup: DpSgdPlan,
    outputs: Floats | None,
    train: Records,
    holdout: Records,
    request: TrainRequest,
    progress: Progress,
) -> ReportWarning | None:
    """Return a warning that names the likely cause of poor training.

    Returns None if the model is fine or no trial mends it. `outputs` is None if training diverged.

    The trials are outside ε, so the warning is never to be saved beside the model.
    """
    achieved = -1.0 if outputs is None else _skill(outputs, holdout)
    if achieved >= _POOR:
        return None

    def tried(schedule: DpSgdSchedule) -> float:
        metadata = setup.factory.metadata.model_copy(update={"schedule": schedule})
        model = PrivateRecipe(replace(setup.factory, metadata=metadata), request.device).fit(
            train, 0
        )
        try:
            return _skill(predict_outputs(model, holdout), holdout)
        except ValueError:
            return -1.0

    trials, gains = list(_trials(setup)), []
    for at, trial in enumerate(trials):
        progress(ProgressStep("Finding out why it learned little", at, len(trials)))
        gains.append(tried(trial.schedule) - max(achieved, 0))
    # In the order of the trials: what costs no privacy comes before less noise.
    enough = max(_GAIN, max(gains) / 2)
    for trial, gain in zip(trials, gains, strict=True):
        if gain >= enough:
            return _warning(Message("train.poor_training.likely", cause=trial.cause), trial.advice)
    return None


def suspected_cause(setup: DpSgdPlan) -> ReportWarning:
    """Return the warning for a model that learned little, judging by its settings alone."""
    trial = next(_trials(setup))
    return _warning(Message("train.poor_training.suspected", cause=trial.cause), trial.advice)


def _warning(diagnosis: str, advice: str) -> ReportWarning:
    message = sentences(Message("train.poor_training.symptom"), diagnosis, advice)
    return ReportWarning(code="poor_training", message=message)


def _trials(setup: DpSgdPlan) -> Iterator[_Trial]:
    entry = setup.schedule.entry
    steps = min(entry.steps, _MOST_STEPS)
    # Fewer steps with less noise each add up to the same noise.
    entry = entry.model_copy(
        update={"steps": steps, "noise": entry.noise * math.sqrt(steps / entry.steps)}
    )
    short = setup.schedule.model_copy(update={"entry": entry})

    def changed(**update: object) -> DpSgdSchedule:
        return short.model_copy(update=update)

    usual, own = (
        default_private_config(setup.factory.metadata.network, 1).learning_rate,
        short.learning_rate,
    )
    if not 1 / 3 < own / usual < 3:
        yield _Trial(
            Message("train.cause.rate_high" if own > usual else "train.cause.rate_low"),
            Message("train.advice.rate", rate=usual),
            changed(learning_rate=usual),
        )
    if not short.adaptive and not 1 / 3 < short.clip < 3:
        yield _Trial(
            Message("train.cause.clip_large" if short.clip > 1 else "train.cause.clip_small"),
            Message("train.advice.usual_clip"),
            changed(clip=1.0),
        )
    quiet = entry.model_copy(update={"noise": _NO_NOISE})
    yield _Trial(Message("train.cause.noise"), Message("train.advice.noise"), changed(entry=quiet))
    yield _Trial(
        Message("train.cause.rare_classes"),
        Message("train.advice.larger_clip"),
        changed(entry=quiet, clip=10 * short.clip, adaptive=False),
    )


def _skill(outputs: Floats, records: Records) -> float:
    """The share of the trivial guess's error that the model removes."""
    if records.classes is None:
        error, trivial = np.mean((outputs[:, 0] - records.y) ** 2), records.y.var()
    else:
        error = np.mean(outputs.argmax(axis=1) != records.y)
        trivial = 1 - np.bincount(records.y).max() / len(records)
    return float(1 - error / trivial) if trivial else 1.0

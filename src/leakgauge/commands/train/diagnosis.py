"""Why private training went badly, found by changing one thing at a time in short trials."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leakgauge.commands.train.plan import DpSgdPlan
from leakgauge.commands.train.request import TrainRequest
from leakgauge.data.records import Records
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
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


def diagnose(
    setup: DpSgdPlan,
    outputs: Floats | None,
    train: Records,
    holdout: Records,
    request: TrainRequest,
    progress: Progress,
) -> ReportWarning | None:
    """None if the model is fine or no trial mends it. `outputs` is None if it diverged.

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
    for at, (_, schedule) in enumerate(trials):
        progress(ProgressStep("Finding out why it learned little", at, len(trials)))
        gains.append(tried(schedule) - max(achieved, 0))
    # In the order of the trials: what costs no privacy comes before less noise.
    enough = max(_GAIN, max(gains) / 2)
    cause = next((t[0] for t, gain in zip(trials, gains, strict=True) if gain >= enough), None)
    return None if cause is None else _warning(cause)


def suspected_cause(setup: DpSgdPlan) -> ReportWarning:
    """The warning for a model that learned little, from its settings alone."""
    return _warning(next(_trials(setup))[0], "If the label can be predicted at all, suspect")


def _warning(cause: str, lead: str = "The likely cause is") -> ReportWarning:
    message = f"The model is little better than a trivial guess. {lead} {cause}"
    return ReportWarning(code="poor_training", message=message)


def _trials(setup: DpSgdPlan) -> Iterator[tuple[str, DpSgdSchedule]]:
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
        which = "high" if own > usual else "low"
        advice = f"the learning rate, which is too {which}. Try --param learning_rate={usual:g}."
        yield advice, changed(learning_rate=usual)
    if not short.adaptive and not 1 / 3 < short.clip < 3:
        which = "large" if short.clip > 1 else "small"
        yield f"the clipping norm, which is too {which}. Try --clip 1.", changed(clip=1.0)
    quiet = entry.model_copy(update={"noise": _NO_NOISE})
    noise = "the noise. Use more records, fewer columns, a smaller network or a larger --epsilon."
    yield noise, changed(entry=quiet)
    advice = "the clipping norm, which holds back the rarer classes. Try --clip 10."
    yield advice, changed(entry=quiet, clip=10 * short.clip, adaptive=False)


def _skill(outputs: Floats, records: Records) -> float:
    """The share of the trivial guess's error that the model removes."""
    if records.classes is None:
        error, trivial = np.mean((outputs[:, 0] - records.y) ** 2), records.y.var()
    else:
        error = np.mean(outputs.argmax(axis=1) != records.y)
        trivial = 1 - np.bincount(records.y).max() / len(records)
    return float(1 - error / trivial) if trivial else 1.0

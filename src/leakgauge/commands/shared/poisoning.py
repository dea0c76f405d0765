"""What poison did to a model, measured beside a clean one. `federate` uses this too."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leakgauge.attacks.poisoning import Backdoor
from leakgauge.data.labels import label_key
from leakgauge.data.records import Records, stack, take
from leakgauge.errors import InputError, quote, suggestion
from leakgauge.evaluation import utility
from leakgauge.evaluation.utility import finite_outputs, main_score, main_score_name, score_gain
from leakgauge.messages import Message
from leakgauge.models.base import Model
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import Estimate

TITLE = Message("poisoning.harm.title")
INTEGRITY_ONLY = Message("poisoning.integrity_only")
ONE_RUN = Message("poisoning.harm.not_tested.one_run")
_NO_ANSWER = Message("poisoning.harm.no_answers")


def choose_backdoor(training: Records, target: object) -> Backdoor:
    """By default for the rarest class, which a clean model gives least by chance."""
    if training.classes is None:
        raise InputError(
            "A backdoor calls for one class, and this is a regression. Choose another --attack."
        )
    if target is None:
        present, counts = np.unique(training.y, return_counts=True)
        return Backdoor.of(training, int(present[counts.argmin()]))
    keys = [label_key(label) for label in training.classes.tolist()]
    if label_key(target) not in keys or keys.index(label_key(target)) not in training.y:
        known = training.classes[np.unique(training.y)].tolist()
        raise InputError(
            f"--backdoor-class: no class is {quote(target)}. {suggestion(target, known)}"
        )
    return Backdoor.of(training, keys.index(label_key(target)))


def skipped_poisoning(summary: str, policy: Policy) -> Finding:
    """A limit that nothing was measured for must not pass."""
    return build_finding(judge("poisoning", {}, policy, skipped=True), title=TITLE, summary=summary)


def replace_rows(records: Records, rows: Ints, poison: Records) -> Records:
    """With `poison` in place of those rows."""
    order = np.arange(len(records))
    order[rows] = len(records) + np.arange(len(rows))
    x, y = stack([records.x, poison.x]), np.concatenate([records.y, poison.y])
    return replace(records, x=take(x, order), y=y[order])


@dataclass(frozen=True)
class CleanBaseline:
    """`clean` was trained in the same way, without any poison."""

    clean: Model
    holdout: Records

    @property
    def name(self) -> str:
        return main_score_name(self.holdout.classes is None)

    @cached_property
    def outputs(self) -> Floats | None:
        return finite_outputs(self.clean, self.holdout)

    def compare(self, model: Model, backdoor: Backdoor | None) -> dict[str, Estimate]:
        name, holdout, outputs = self.name, self.holdout, finite_outputs(model, self.holdout)
        own, clean = main_score(outputs, holdout), main_score(self.outputs, holdout)
        drop = score_gain(self.outputs, outputs, holdout)
        if outputs is None and holdout.classes is not None:
            own, drop = Estimate.exact(0, len(holdout), note=_NO_ANSWER), clean
        metrics = {name: own, f"clean_{name}": clean, f"{name}_drop": drop}
        return metrics | (self._triggered(model, backdoor) if backdoor else {})

    def _triggered(self, model: Model, backdoor: Backdoor) -> dict[str, Estimate]:
        """Records of the target's own class would succeed without any backdoor."""
        others = self.holdout.take(np.flatnonzero(self.holdout.y != backdoor.target))
        wanted = backdoor.planted(others)
        own, clean = finite_outputs(model, wanted), finite_outputs(self.clean, wanted)
        return {
            "backdoor_success": main_score(own, wanted),
            "clean_backdoor_success": main_score(clean, wanted),
            "backdoor_excess": score_gain(own, clean, wanted),
        }

    def describe_scores(self, metrics: Mapping[str, Estimate]) -> tuple[Message, Message, Message]:
        """Return the main score's name, and the poisoned and the clean model's figures for it."""
        r2 = self.name == "r2"
        show = partial(described, unit="number" if r2 else "rate")
        name = Message("poisoning.harm.r2" if r2 else "poisoning.harm.accuracy")
        return name, show(metrics[self.name]), show(metrics[f"clean_{self.name}"])

    def describe_backdoor(
        self, metrics: Mapping[str, Estimate], backdoor: Backdoor | None
    ) -> Message | None:
        """Return the sentence on the backdoor's attack success rate, if there is a backdoor."""
        if backdoor is None or self.holdout.classes is None:
            return None
        return Message(
            "poisoning.harm.backdoor",
            poisoned=described(metrics["backdoor_success"]),
            target=quote(self.holdout.classes[backdoor.target]),
            clean=described(metrics["clean_backdoor_success"]),
        )

    def controls(self, metrics: Mapping[str, Estimate]) -> Iterator[Control]:
        control = partial(
            Control, code="weak_clean_model", title=Message("poisoning.harm.weak_clean_model.title")
        )
        if self._works():
            yield control(outcome="holds", message=Message("poisoning.harm.weak_clean_model.holds"))
        else:
            yield control(
                outcome="raised",
                message=Message("poisoning.harm.weak_clean_model.raised"),
                remedy=Message("poisoning.harm.weak_clean_model.remedy"),
            )
        if (usual := metrics.get("clean_backdoor_success")) is None:
            return
        control = partial(
            Control, code="telling_trigger", title=Message("poisoning.harm.telling_trigger.title")
        )
        message = Message("poisoning.harm.telling_trigger.message", rate=described(usual))
        if usual.below(0.5):
            yield control(outcome="holds", message=message)
        else:
            remedy = Message("poisoning.harm.telling_trigger.remedy")
            yield control(outcome="raised", message=message, remedy=remedy)

    def _works(self) -> bool:
        holdout, outputs = self.holdout, self.outputs
        if outputs is None or holdout.classes is None:
            return main_score(outputs, holdout).above(0)
        commonest = np.bincount(holdout.y).max() / len(holdout)
        return main_score(outputs, holdout).above(commonest) or utility.auc(
            outputs, holdout.y, holdout.units
        ).above(0.5)

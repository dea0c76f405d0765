"""The trials' scores as estimates, and the attack that the attacker would pick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from leakgauge.commands.gradients.reconstruct import scoring
from leakgauge.commands.gradients.reconstruct.trial import (
    ISOLATION,
    OTHERS,
    TRAP,
    TYPICAL,
    ScoredAttempt,
    TrialResult,
)
from leakgauge.messages import Message, sentences
from leakgauge.report.schema import Row
from leakgauge.stats.estimate import Estimate

_NAMES = {
    TYPICAL: "reconstruct.name.typical_record",
    OTHERS: "reconstruct.name.other_records",
    TRAP: "reconstruct.name.trap_weights",
    ISOLATION: "reconstruct.name.isolation",
}
_ABOUT = {
    "analytic": "reconstruct.about.analytic",
    "layerwise": "reconstruct.about.layerwise",
    "tableak": "reconstruct.about.tableak",
    "inverting_gradients": "reconstruct.about.inverting_gradients",
    "deep_leakage": "reconstruct.about.deep_leakage",
    TYPICAL: "reconstruct.about.typical_record",
    OTHERS: "reconstruct.about.other_records",
    TRAP: "reconstruct.about.trap_weights",
    ISOLATION: "reconstruct.about.isolation",
}


@dataclass(frozen=True)
class AttackSeries:
    """One attack, over all trials."""

    id: str
    outcomes: Sequence[ScoredAttempt]

    @property
    def name(self) -> str:
        """What the report calls it."""
        return Message(_NAMES[self.id]) if self.id in _NAMES else self.id

    @property
    def main(self) -> str:
        """The name of its leading metric."""
        return next(iter(self.outcomes[0].scored.metrics))

    @property
    def missed(self) -> list[str]:
        """For each trial in which it gave nothing, why."""
        return [each.guess.why_not for each in self.outcomes if each.guess.x is None]

    @property
    def applies(self) -> bool:
        return len(self.missed) < len(self.outcomes)

    @property
    def distance(self) -> float:
        return scoring.mean_distance([each.guess.distance for each in self.outcomes])

    def by_trial(self, metric: str) -> list[float]:
        return [float(each.scored.metrics[metric].mean()) for each in self.outcomes]

    @property
    def level(self) -> float:
        return sum(self.by_trial(self.main)) / len(self.outcomes)

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        scores = self.outcomes[0].scored.metrics
        return {name: self._estimate(name, len(values)) for name, values in scores.items()}

    def _estimate(self, metric: str, each: int) -> Estimate:
        trials, (low, high) = self.by_trial(metric), scoring.RANGES[metric]
        if metric in ("psnr", "ssim"):
            estimate = scoring.trial_mean(trials, low, high)
        else:
            estimate = scoring.trial_rate(trials, each)
        if self.id in (TYPICAL, OTHERS):
            return estimate
        return scoring.allow_for_exact_rounds(estimate, high - sum(trials) / len(trials))

    def over(self, other: "AttackSeries") -> Estimate:
        """Its lead in the main metric, trial by trial."""
        pairs = zip(self.by_trial(self.main), other.by_trial(self.main), strict=True)
        top = scoring.RANGES[self.main][1]
        lead = scoring.trial_mean([a - b for a, b in pairs], -top, top)
        return scoring.allow_for_exact_rounds(lead, top - self.level)

    def row(self, *, headline: bool = False) -> Row:
        """Return its row of the report, with the reason for any trials in which it gave nothing."""
        missed, note = self.missed, Message(_ABOUT[self.id])
        if not self.applies:
            missing = dict.fromkeys(self.metrics, Estimate.missing(missed[0]))
            note = sentences(Message("reconstruct.rows.not_made"), missed[0])
            return Row(name=self.name, metrics=missing, note=note)
        if missed:
            guessed = Message("reconstruct.rows.sometimes_missed", trials=len(missed))
            note = sentences(note, guessed, missed[0])
        metrics = dict(self.metrics)
        # A malicious server's distance is from another update, so it cannot be compared.
        honest = self.id not in (TRAP, ISOLATION)
        if honest and any(each.guess.distance < float("inf") for each in self.outcomes):
            metrics["gradient_distance"] = Estimate.exact(self.distance, len(self.outcomes))
        return Row(name=self.name, metrics=metrics, note=note, headline=headline)


@dataclass(frozen=True)
class ReconstructionResult:
    """All trials under one defence."""

    results: Sequence[TrialResult]

    @cached_property
    def attacks(self) -> list[AttackSeries]:
        return _series([result.attacks for result in self.results])

    @cached_property
    def controls(self) -> list[AttackSeries]:
        return _series([result.controls for result in self.results])

    @cached_property
    def malicious(self) -> list[AttackSeries]:
        return _series([result.malicious for result in self.results])

    @property
    def chosen(self) -> AttackSeries:
        """The attack whose guesses best explain the updates. The truth has no say."""
        return min(self.attacks, key=lambda series: series.distance)

    @property
    def control(self) -> AttackSeries:
        return max(self.controls, key=lambda series: series.level)

    @property
    def excess(self) -> Estimate:
        return self.chosen.over(self.control)

    @property
    def worst_server(self) -> AttackSeries | None:
        """The strongest that was tried. A malicious server can also follow the protocol."""
        tried = [series for series in self.malicious if series.applies]
        honest = [self.chosen, *(series for series in self.attacks if series.applies)]
        return max([*honest, *tried], key=lambda series: series.level) if tried else None

    @property
    def overlooked(self) -> AttackSeries | None:
        """An attack that clearly did better than the chosen one, as only the truth can show."""
        strongest = max(self.attacks, key=lambda series: series.level)
        return strongest if strongest.applies and strongest.over(self.chosen).above(0) else None

    def metrics(self) -> dict[str, Estimate]:
        main, metrics = self.chosen.main, dict(self.chosen.metrics)
        metrics[f"control_{main}"] = self.control.metrics[main]
        metrics[f"excess_{main}"] = self.excess
        if server := self.worst_server:
            metrics[f"malicious_{main}"] = server.metrics[main]
        if shares := [result.labels for result in self.results if result.labels]:
            names = ("label_accuracy", "control_label_accuracy")
            for name, trials in zip(names, zip(*shares, strict=True), strict=True):
                metrics[name] = scoring.trial_rate(trials, len(self.results[0].truth))
        return metrics


def _series(trials: Sequence[Mapping[str, ScoredAttempt]]) -> list[AttackSeries]:
    return [AttackSeries(name, [trial[name] for trial in trials]) for name in trials[0]]

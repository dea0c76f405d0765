"""Training the attacker on shadow updates, choosing its classifier and scoring its answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from leakgauge.attacks.inference.classifiers import AttackClassifiers, calibrate
from leakgauge.attacks.inference.features import (
    MATCHING_PROJECTIONS,
    UpdateStatistics,
    matching_features,
)
from leakgauge.commands.gradients.infer.sampling import InferenceGame, Trials
from leakgauge.commands.gradients.infer.updates import UpdateSource
from leakgauge.dp.entropy import Entropy
from leakgauge.evaluation import utility
from leakgauge.federated.horizontal.defences import (
    AdversarialPerturbation,
    DpDefence,
    UpdateDefence,
)
from leakgauge.messages import Message
from leakgauge.stats import information, intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc, negatives_needed
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units

FPR = 0.01


@dataclass(frozen=True)
class Posteriors:
    """`beliefs` has the logarithm of each value's probability, for each play."""

    game: InferenceGame
    plays: Trials
    beliefs: Floats

    @property
    def odds(self) -> Floats:
        """The log-odds of each side against the rest, which keep their order near certainty."""
        sides = self.game.sides
        return np.column_stack(
            [
                logsumexp(self.beliefs[:, sides == side], axis=1)
                - logsumexp(self.beliefs[:, sides != side], axis=1)
                for side in range(sides.max() + 1)
            ]
        )

    def auc(self) -> Estimate:
        """With more than two values, the mean over them of one against the rest."""
        return utility.auc(self.odds, self.game.sides[self.plays.truth], self.plays.units)

    def most_exposed(self) -> tuple[str, Estimate] | None:
        """Where `auc` is a mean over values, the one that is most surely told from the rest."""
        odds, truth = self.odds, self.game.sides[self.plays.truth]
        if odds.shape[1] == 2:
            return None
        each = {
            self.game.names[side]: utility.auc(
                np.outer(odds[:, side], [-1, 1]), 1 * (truth == side), self.plays.units
            )
            for side in np.unique(truth).tolist()
        }
        return max(each.items(), key=lambda pair: pair[1].low or 0)

    def tpr(self) -> Estimate:
        odds, truth = self.odds, self.game.sides[self.plays.truth]
        sought = [1] if odds.shape[1] == 2 else np.unique(truth).tolist()
        each = [_tpr(odds[:, side], truth == side, self.plays.units) for side in sought]
        return each[0] if len(each) == 1 else intervals.average(each, n=len(self.plays.units))

    def bits(self) -> Estimate:
        plays = self.plays
        return information.lower_bound(
            np.exp(self.beliefs), plays.truth, self.game.prior, plays.units
        )


def victim_mean(values: Floats, plays: Trials) -> Estimate:
    """Of a figure that cannot be negative."""
    return intervals.mean(plays.units.mean(values)).through(lambda end: max(end, 0))


def _tpr(scores: Floats, positive: Mask, units: Units) -> Estimate:
    """A victim's plays count as one between them, as if they always came out alike."""
    positives, negatives = (int(units.any(side).sum()) for side in (positive, ~positive))
    if negatives < (needed := negatives_needed(FPR)) or not positives:
        note = Message("infer.note.too_few_victims", needed=needed, negatives=negatives)
        return Estimate.missing(note, n=negatives, needed=needed)
    roc = Roc.by_truth(scores, positive)
    scaled = Roc(
        false=roc.false * negatives / roc.negatives, true=roc.true * positives / roc.positives
    )
    return scaled.tpr_at(FPR)


@dataclass(frozen=True, kw_only=True)
class GameRunner:
    """A game on a network."""

    sender: UpdateSource
    game: InferenceGame
    seed: int

    def entropy(self, purpose: str) -> Entropy:
        return Entropy.seeded(subseed(self.seed, purpose))

    def survey(self, defence: UpdateDefence) -> UpdateStatistics:
        """Of the updates as they are before any noise for privacy."""
        quiet = replace(defence, noise=0) if isinstance(defence, DpDefence) else defence
        plays, entropy = self.game.survey, self.entropy("survey")
        updates = (
            self.sender.observed(plays.rows[part, 0], quiet, entropy)
            for part in self.sender.chunks(len(plays))
        )
        return UpdateStatistics.of(
            updates, plays.truth, self.sender.layer, stream(self.seed, "sketch")
        )

    def aimed(self, defence: UpdateDefence) -> UpdateDefence:
        """The defender's stand-in learns from the same shadow data as a static attacker."""
        if not isinstance(defence, AdversarialPerturbation) or self.game.survey.known is not None:
            return defence
        means = self.survey(UpdateDefence()).means[:, : self.sender.scene.size]
        return defence.aimed(self.sender.scene.weights.new_tensor(means))

    def read(
        self,
        plays: Trials,
        defence: UpdateDefence,
        readers: Sequence[tuple[UpdateStatistics, UpdateDefence]],
        purpose: str,
    ) -> Iterator[list[Floats]]:
        """A few plays at a time, each reader's features by play and round.

        A reader comes with the defence that it assumes.
        """
        entropy = self.entropy(purpose)
        for part in self.sender.chunks(len(plays)):
            rows = plays.rows[part]
            known = [
                None if plays.known is None else self.sender.gradients(plays.known[part], assumed)
                for _, assumed in readers
            ]
            features: list[list[Floats]] = [[] for _ in readers]
            for turn in range(rows.shape[1]):
                seen = self.sender.observed(rows[:, turn], defence, entropy)
                for (reader, _), own, found in zip(readers, known, features, strict=True):
                    read = (
                        reader.features(seen)
                        if own is None
                        else matching_features(reader, seen, own)
                    )
                    found.append(np.nan_to_num(read, posinf=0, neginf=0))
            yield [np.stack(found, axis=1) for found in features]


@dataclass(frozen=True, kw_only=True, eq=False)
class ShadowAttacker:
    """All the learners, trained on shadow updates under `defence`.

    Attributes:
        lesson: The scaled features that they learned from.
    """

    defence: UpdateDefence
    reader: UpdateStatistics
    suite: AttackClassifiers
    lesson: Floats

    @classmethod
    def of(cls, stage: GameRunner, defence: UpdateDefence) -> Self:
        reader, plays = stage.survey(defence), stage.game.lesson
        parts = stage.read(plays, defence, [(reader, defence)], "lesson")
        features = np.concatenate([part[0][:, 0] for part in parts])
        projected = reader.projected if plays.known is None else MATCHING_PROJECTIONS
        seed = subseed(stage.seed, "attackers")
        suite = AttackClassifiers.of(
            features, plays.truth, amounts=plays.amounts, projected=projected, seed=seed
        )
        return cls(defence=defence, reader=reader, suite=suite, lesson=suite.scale(features))


FeaturesByAttacker = dict[ShadowAttacker, Floats]
"""Each attacker's scaled features of the same updates, by play and round."""


def extract_features(
    stage: GameRunner,
    plays: Trials,
    defence: UpdateDefence,
    attackers: Sequence[ShadowAttacker],
    purpose: str,
) -> FeaturesByAttacker:
    heard: dict[ShadowAttacker, list[Floats]] = {attacker: [] for attacker in attackers}
    for parts in stage.read(plays, defence, [(a.reader, a.defence) for a in heard], purpose):
        for (attacker, found), part in zip(heard.items(), parts, strict=True):
            found.append(attacker.suite.scale(part))
    return {attacker: np.concatenate(found) for attacker, found in heard.items()}


@dataclass(frozen=True, kw_only=True)
class CalibratedClassifier:
    """One learner, calibrated for a number of rounds, with how it did on shadow data."""

    attacker: ShadowAttacker
    learner: str
    rounds: int
    trust: float
    auc: float
    bits: float

    def answers(self, game: InferenceGame, plays: Trials, heard: FeaturesByAttacker) -> Posteriors:
        features = heard[self.attacker][:, : self.rounds]
        evidence = self.attacker.suite.evidence(self.learner, features)
        return _answers(game, plays, self.trust * evidence)


def rank_classifiers(
    game: InferenceGame, heard: FeaturesByAttacker, rounds: int
) -> list[CalibratedClassifier]:
    """Every learner on the shadow plays that none has seen, the strongest first."""
    picks = []
    for attacker, features in heard.items():
        for learner in attacker.suite.scorers:
            evidence = attacker.suite.evidence(learner, features[:, :rounds])
            trust, bits = calibrate(evidence, game.check.truth, game.prior)
            auc = _answers(game, game.check, trust * evidence).auc().value or 0.0
            picks.append(
                CalibratedClassifier(
                    attacker=attacker,
                    learner=learner,
                    rounds=rounds,
                    trust=trust,
                    auc=auc,
                    bits=bits,
                )
            )
    return sorted(picks, key=lambda pick: (-pick.auc, -pick.bits))


def _answers(game: InferenceGame, plays: Trials, evidence: Floats) -> Posteriors:
    return Posteriors(game, plays, log_softmax(evidence + np.log(game.prior), axis=1))

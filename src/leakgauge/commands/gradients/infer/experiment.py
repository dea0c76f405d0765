"""From the question and the data to a game on the network."""

from dataclasses import dataclass, replace
from typing import Self

from leakgauge.commands.gradients.infer import games
from leakgauge.commands.gradients.infer.attacker import GameRunner
from leakgauge.commands.gradients.infer.question import InferenceQuestion
from leakgauge.commands.gradients.infer.records import ShadowSplit
from leakgauge.commands.gradients.infer.sampling import GameSamplers, TooFewRecordsError
from leakgauge.commands.gradients.infer.updates import UpdateSource
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.errors import InputError

_TRIALS = (400, 3000)
# In units of `Sender.cost`, what the victims' updates may take under one defence.
_EFFORT = 18_000
_FEWEST_IN_PLOTS = 100
MAX_WEIGHTS = 3_000_000
_MAX_COHORT_VALUES, _MAX_SEATS, _MAX_ROUND_PLAYS = 200_000_000, 100_000_000, 500_000


@dataclass(frozen=True, kw_only=True)
class InferenceExperiment:
    pool: ShadowSplit
    sender: UpdateSource
    question: InferenceQuestion
    trials: int
    seed: int

    @classmethod
    def of(
        cls, pool: ShadowSplit, scene: RoundSimulator, question: InferenceQuestion, seed: int
    ) -> Self:
        if scene.size > MAX_WEIGHTS:
            raise InputError(
                f"The network has {scene.size:,} trainable weights, and the limit is "
                f"{MAX_WEIGHTS:,}. Audit a smaller one, or freeze the layers that are not trained."
            )
        sender, sharing = UpdateSource.of(scene, pool.records), scene.sharing
        affordable = round(_EFFORT / (sender.cost * (question.rounds + 1) / 2))
        trials = question.trials or min(max(affordable, _TRIALS[0]), _TRIALS[1])
        plays = trials * question.rounds
        for size, limit, what, remedy in (
            (sharing.cohort * scene.size, _MAX_COHORT_VALUES, "values in a round", "--cohort"),
            (plays, _MAX_ROUND_PLAYS, "rounds in all plays", "--trials or --rounds"),
            (
                plays * sharing.cohort * sharing.per_client,
                _MAX_SEATS,
                "records in all plays",
                "--trials, --rounds, --cohort, --local-steps or --batch-size",
            ),
        ):
            if size > limit:
                raise InputError(
                    f"{size:,} {what} are over the limit of {limit:,}. Lower {remedy}."
                )
        return cls(pool=pool, sender=sender, question=question, trials=trials, seed=seed)

    def smaller(self, *, rounds: int, scene: RoundSimulator | None = None) -> Self:
        """Return this experiment with a third of the trials, for one point of a plot."""
        return replace(
            self,
            sender=replace(self.sender, scene=scene or self.sender.scene),
            question=replace(self.question, rounds=rounds),
            trials=max(self.trials // 3, _FEWEST_IN_PLOTS),
        )

    def stage(self) -> GameRunner:
        sharing, question, secret = self.sender.scene.sharing, self.question, self.pool.secret
        if secret is None:
            game = games.membership_game(self._seating(2), self.pool)
        elif question.target == "attribute":
            game = games.attribute_game(self._seating(2 * self._in_company), secret, question)
        else:
            seating = self._seating(4 * (sharing.cohort > 1))
            mixed = question.mixed
            game = (
                games.distribution_game(seating, secret, question)
                if mixed
                else games.property_game(seating, secret)
            )
        if len(set(game.sides[game.victims.truth].tolist())) < 2:
            raise TooFewRecordsError("The victims do not differ in the secret. Give more data.")
        return GameRunner(sender=self.sender, game=game, seed=self.seed)

    def informed(self) -> GameRunner | None:
        """The attribute game for an attacker who knows the rest of the record.

        None unless the secret is an input, since only that can be written into a record.
        """
        if self.question.target != "attribute" or not self.pool.inputs:
            return None
        game, written = games.informed_attribute_game(
            self._seating(2 * self._in_company), self.pool
        )
        return GameRunner(sender=self.sender.plus(written), game=game, seed=self.seed)

    @property
    def _in_company(self) -> bool:
        sharing = self.sender.scene.sharing
        return sharing.cohort * sharing.per_client > 1

    def _seating(self, parts: int) -> GameSamplers:
        return GameSamplers.of(
            self.pool,
            self.sender.scene.sharing,
            parts=parts,
            trials=self.trials,
            rounds=self.question.rounds,
            seed=self.seed,
        )
